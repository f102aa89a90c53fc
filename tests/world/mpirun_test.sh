#!/usr/bin/env bash
# Usage: mpirun_test.sh open_mpi|mpich RANK_PROGRAM
# Runs two jobs at once under a real mpirun, on loopback, with no WARPVERBS variable.
set -euo pipefail

launcher=$1
program=$2

# Ranks call on ports that they derive, so they get a loopback of their own where that is allowed.
private=(unshare --map-root-user --net)
if [[ ${3:-} != private ]] && "${private[@]}" ip link set lo up 2>/dev/null; then
  exec "${private[@]}" "$0" "$launcher" "$program" private
fi
if [[ ${3:-} == private ]]; then ip link set lo up; fi

case $launcher in
  open_mpi)
    version='Open MPI|OpenRTE'
    names=(mpirun.openmpi mpirun)
    flags=(--allow-run-as-root --oversubscribe --bind-to none --host localhost)
    export OMPI_MCA_oob_tcp_if_include=lo PRTE_MCA_oob_tcp_if_include=lo
    ;;
  mpich)
    version=HYDRA
    names=(mpiexec.hydra)
    flags=(-launcher fork -hosts 127.0.0.1 -iface lo)
    ;;
  *) exit 2 ;;
esac

mpirun=
for name in "${names[@]}"; do
  if [[ $("$name" --version 2>&1 || true) =~ $version ]]; then
    mpirun=$name
    break
  fi
done
if [[ -z $mpirun ]]; then
  echo "skipped: $launcher is not installed"
  exit 77
fi

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

# The shell in between stands for the wrapper scripts that users have.
run_job() {
  local ranks=$1 output passed
  mkdir "$folder/$ranks"
  # shellcheck disable=SC2016
  output=$(TMPDIR=$folder/$ranks timeout 100 "$mpirun" "${flags[@]}" -n "$ranks" \
    sh -c '"$0" 100000; exit $?' "$program" </dev/null)
  echo "$output"
  passed=$(grep -c "size=$ranks ip=127.0.0.1 .*local_ranks=$ranks " <<<"$output")
  [[ $passed == "$ranks" ]]
}

run_job 2 &
first=$!
run_job 3 &
second=$!
status=0
wait "$first" || status=1
wait "$second" || status=1
exit "$status"
