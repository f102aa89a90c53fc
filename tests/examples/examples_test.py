"""Runs the examples on CPU threads. Each fails unless its result equals a serial one.

usage: examples_test.py BIN_DIR MPIRUN [TEST...]
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BIN = Path(sys.argv[1])
MPIRUN = sys.argv[2] if len(sys.argv) > 2 else ""
ON_LOOPBACK = [
    *["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--host", "localhost"],
    *["--mca", "oob_tcp_if_include", "lo", "--mca", "btl_tcp_if_include", "lo"],
    *["--mca", "pml", "ob1", "--mca", "btl", "tcp,self", "--mca", "osc", "^ucx"],
    *["--mca", "mpi_yield_when_idle", "1"],
]


def run(ranks: int, command: str, *, succeeds: bool = True) -> str:
    program, *arguments = command.split()
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            [MPIRUN, *ON_LOOPBACK, "--timeout", "100", "-n", str(ranks), BIN / program, *arguments],
            env={**os.environ, "CUDA_VISIBLE_DEVICES": "", "TMPDIR": folder},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
    output = result.stdout + result.stderr
    if (result.returncode == 0) != succeeds:
        raise AssertionError(f"{command} on {ranks} ranks: exit {result.returncode}\n{output}")
    return output


class Jacobi(unittest.TestCase):
    def endings(self, output: str) -> set[str]:
        rows = re.findall(r"(?m)^(\w+) +[\d.]+ us a step; (.*); equals the serial", output)
        self.assertEqual([form for form, _ in rows], ["host", "stream", "kernel"], output)
        return {ending for _, ending in rows}

    def test_every_form_converges_in_the_same_round(self) -> None:
        output = run(2, "jacobi --size 5")
        self.assertIn("CPU threads will do it", output)
        (ending,) = self.endings(output)
        self.assertRegex(ending, r"converged after 1\d0 steps")

    def test_any_number_of_ranks_with_and_without_walls(self) -> None:
        for ranks, flags in [(1, "--size 1"), (3, "--size 24"), (8, "--size 3 --walls")]:
            with self.subTest(ranks=ranks):
                output = run(ranks, f"jacobi --steps 7 {flags}")
                self.assertEqual(self.endings(output), {"stopped after 10 steps"})

    def test_the_comparison_has_a_row_for_each_size(self) -> None:
        output = run(2, "jacobi --compare --size 8 --steps 10")
        rows = re.findall(r"(?m)^ +(\d+) +(\d+)(?: +[\d.]+){3}$", output)
        self.assertEqual(rows, [("4", "128"), ("8", "512")], output)
        self.assertIn("Every result was right", output)

    def test_a_bad_option_is_named(self) -> None:
        self.assertIn("--size takes a whole number", run(1, "jacobi --size 0", succeeds=False))


class MixtureOfExperts(unittest.TestCase):
    def loads(self, ranks: int, flags: str) -> tuple[int, int]:
        output = run(ranks, f"moe --layers 5 {flags}")
        found = re.search(r"(\d+) were empty and (\d+) overfull. The result equals", output)
        assert found, output
        return int(found[1]), int(found[2])

    def test_empty_and_overfull_experts(self) -> None:
        for ranks, flags in [(1, ""), (3, ""), (4, "--tokens 7 --experts 3 --capacity 1")]:
            with self.subTest(ranks=ranks):
                self.assertGreater(min(self.loads(ranks, flags)), 0)

    def test_no_token_is_dropped_if_there_is_room(self) -> None:
        self.assertEqual(self.loads(2, "--tokens 300 --capacity 300")[1], 0)


def have_open_mpi() -> bool:
    if not shutil.which(MPIRUN):
        return False
    banner = subprocess.run([MPIRUN, "--version"], capture_output=True, text=True, check=False)
    return re.search("Open MPI|OpenRTE", banner.stdout) is not None


if __name__ == "__main__":
    if not have_open_mpi():
        print("skipped: the examples were not built with Open MPI, or its mpirun is missing")
        sys.exit(77)
    unittest.main(argv=[sys.argv[0], *sys.argv[3:]])
