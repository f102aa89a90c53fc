# shellcheck shell=bash
# NVMe over Fabrics between warpverbs and Linux, both ways. `run` calls these, in the host or in the
# guest, which sees the folder of files as it was at boot.

our_target=10.77.0.3 # An address of its own, since the other cases need port 4791 of the first.
our_name=nqn.2026-01.local.test:ours
linux_name=nqn.2026-01.local.test:linux
host_name=nqn.2026-01.local.test:host
host_id=8f3c1a52-0d4e-4b7a-9c11-5e2f6a7b8c9d

# In the host.

start_our_target() {
	rm -rf nvme
	mkdir nvme
	head -c 2M /dev/urandom >nvme/before
	head -c 2M /dev/urandom >nvme/after
	head -c 1000 /dev/urandom >nvme/short
	cp nvme/before nvme/served
	cp nvme/short nvme/served-short
	ip address add $our_target/24 dev rxe-tap
	"$1" serve --nqn $our_name --listen $our_target --writable --allow-host $host_name \
		nvme/served nvme/served-short &
	server=$!
}

use_linux_target() {
	WARPVERBS_PEER_TIMEOUT=60s WARPVERBS_TIMEOUT=120s WARPVERBS_CONNECT_TIMEOUT=60s \
		"$1" 10.77.0.2 $linux_name nvme/before nvme/after || fail "our initiator, with Linux's target"
	echo "ok: our initiator reads and writes Linux's target"
}

check_our_target() {
	kill -TERM "$server"
	wait "$server" || fail "warpverbs serve"
	cmp nvme/served nvme/after || fail "what Linux's host wrote is not in the file"
	cmp nvme/served-short nvme/short || fail "a file that ends inside a block has changed"
	echo "ok: Linux's host reads and writes our target"
}

# In the guest.

start_linux_target() {
	local top=/sys/kernel/config/nvmet
	local space=$top/subsystems/$linux_name/namespaces/1 port=$top/ports/1
	mount -t configfs none /sys/kernel/config
	mkdir -p /dev/shm
	mount -t tmpfs none /dev/shm
	cp "$1/before" /dev/shm/disk
	mkdir -p $space $port
	echo 1 >$top/subsystems/$linux_name/attr_allow_any_host
	echo -n /dev/shm/disk >$space/device_path
	echo 1 >$space/buffered_io
	echo 1 >$space/enable
	echo rdma >$port/addr_trtype
	echo ipv4 >$port/addr_adrfam
	echo 10.77.0.2 >$port/addr_traddr
	echo 4420 >$port/addr_trsvcid
	ln -s $top/subsystems/$linux_name $port/subsystems/
}

# The guest's own time limit ends this if the bytes never come.
check_linux_target() {
	until cmp -s /dev/shm/disk "$1/after"; do sleep 1; done
}

use_our_target() {
	local where=(-t rdma -a "$our_target" -s 4420 -I "$host_id") found disk disks=()
	if nvme connect "${where[@]}" -n $our_name -q $host_name-not 2>/dev/null; then
		fail "a host that is not allowed got in"
	fi
	[[ $(nvme discover "${where[@]}" -q $host_name) == *"$our_name"* ]] || fail "nvme discover"
	nvme connect "${where[@]}" -n $our_name -q $host_name || fail "nvme connect"
	until found=(/dev/nvme*n[12]) && ((${#found[@]} == 2)); do sleep 0.2; done
	# Linux scans namespaces in parallel, and numbers the devices as they come.
	for disk in "${found[@]}"; do
		until [[ -e /sys/block/${disk#/dev/}/nsid ]]; do sleep 0.2; done
		disks[$(<"/sys/block/${disk#/dev/}/nsid") - 1]=$disk
	done
	echo "namespaces 1 and 2 are ${disks[*]}"
	cmp "${disks[0]}" "$1/before" || fail "reading our target"
	dd if="$1/after" of="${disks[0]}" bs=1M oflag=direct conv=fsync status=none || fail "writing"
	dd if="${disks[0]}" bs=1M iflag=direct status=none | cmp - "$1/after" || fail "reading back"
	{ cat "$1/short" && head -c 24 /dev/zero; } | cmp - "${disks[1]}" || fail "a padded block"
	dd if="${disks[1]}" of="${disks[1]}" oflag=direct status=none || fail "writing a padded block"
	nvme disconnect -n $our_name || fail "nvme disconnect"
}
