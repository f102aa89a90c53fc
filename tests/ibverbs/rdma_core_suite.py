"""Runs rdma-core's own tests, unedited, on the drop-in, as an unprivileged user.

None may fail, enough must pass, and the manual must list each vendor-neutral one that skips.
"""

import argparse
import gzip
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SUITE = Path("/usr/share/doc/rdma-core/tests")
LEAST_PASSES = 110
SKIPPED = 77
NOBODY = 65534
# A test's line, perhaps the first of its docstring, and its outcome.
SKIP = re.compile(r"^(test\w+) \(tests\.(\w+)\.[^)]*\)(?:\n.*?)? \.\.\. skipped", re.MULTILINE)
VERDICT = re.compile(r"^Ran (\d+) tests .*\n\nOK \(skipped=(\d+)\)$", re.MULTILINE)


def unpack_suite(to: Path) -> None:
    to.mkdir()
    for file in SUITE.glob("*.py"):
        shutil.copy(file, to)
    for file in SUITE.glob("*.py.gz"):
        (to / file.stem).write_bytes(gzip.decompress(file.read_bytes()))


def run_suite(build: Path, folder: Path) -> subprocess.CompletedProcess[str]:
    """From a copy of the build, which another user may be unable to reach."""
    unpack_suite(folder / "tests")
    (folder / "bin").mkdir()
    shutil.copy(build / "bin/warpverbs", folder / "bin")
    shutil.copytree(build / "lib/warpverbs", folder / "lib/warpverbs")
    for path in [folder, *folder.rglob("*")]:
        path.chmod(0o755)
    nobody = NOBODY if os.geteuid() == 0 else None
    return subprocess.run(
        ["bin/warpverbs", "run", "--", sys.executable, "-B", "tests/run_tests.py", "-v"],
        cwd=folder,
        env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
        user=nobody,
        group=nobody,
        extra_groups=None if nobody is None else [],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("manual", type=Path)
    arguments = parser.parse_args()
    if not (SUITE / "run_tests.py").exists() or importlib.util.find_spec("pyverbs") is None:
        print("skipped: needs python3-pyverbs, with its documentation folder")
        return SKIPPED

    with tempfile.TemporaryDirectory() as folder:
        run = run_suite(arguments.build, Path(folder))
    verdict = VERDICT.search(run.stdout)
    if run.returncode != 0 or verdict is None:
        print(run.stdout)
        return 1
    passes = int(verdict[1]) - int(verdict[2])
    listed = set(re.findall(r"`(test_\w+)`", arguments.manual.read_text()))
    faults = [
        f"{module}.{name} skips, but {arguments.manual.name} does not list it"
        for name, module in SKIP.findall(run.stdout)
        if not module.startswith(("test_mlx5", "test_efa")) and not {name, module} & listed
    ]
    if passes < LEAST_PASSES:
        faults.append(f"that is fewer than {LEAST_PASSES}")
    print(f"{passes} passed and {verdict[2]} skipped", *faults, sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
