"""Runs the built programs. Every script here is `python3 SCRIPT BIN_DIR [unittest arguments]`."""

import json
import os
import re
import subprocess
import sys
import unittest
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Done = subprocess.CompletedProcess[str]

BANDWIDTH_TESTS = ("write-bw", "read-bw", "send-bw")
LATENCY_TESTS = ("write-lat", "read-lat", "send-lat")
CONTRACT_FIELDS = [
    "test", "path", "size", "queues", "gb_per_s", "mops", "p50_us", "p99_us", "verified",
]  # fmt: skip
TIME_LIMIT = 100


class ProgramTest(unittest.TestCase):
    bin_dir = Path()
    # No GPU or RDMA device shows, so results are the same on every machine. Port 4791 is left to
    # other tests, and a loaded machine must not make a peer look dead.
    settings: tuple[tuple[str, str], ...] = (
        ("CUDA_VISIBLE_DEVICES", ""),
        ("WARPVERBS_DEVICE", "none"),
        ("WARPVERBS_PORTS", "24791-24990"),
        ("WARPVERBS_PEER_TIMEOUT", "30s"),
    )

    def environment(self, **changes: str) -> dict[str, str]:
        kept = {k: v for k, v in os.environ.items() if not k.startswith("WARPVERBS_")}
        return kept | dict(self.settings) | changes

    def start(self, command: list[str], **changes: str) -> subprocess.Popen[str]:
        """Starts a program of the build, or one given by its full path. It ends with the test."""
        process = subprocess.Popen(
            [str(self.bin_dir / command[0]), *command[1:]],
            env=self.environment(**changes),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def finish(self, process: subprocess.Popen[str]) -> Done:
        output, errors = process.communicate(timeout=TIME_LIMIT)
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def warpverbs(self, *arguments: str, **changes: str) -> Done:
        return self.finish(self.start(["warpverbs", *arguments], **changes))

    def output_of(self, done: Done) -> str:
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def results_of(self, done: Done) -> list[Row]:
        rows: list[Row] = json.loads(self.output_of(done))["results"]
        return rows

    def perf(self, flags: str, **changes: str) -> list[Row]:
        return self.results_of(self.warpverbs("perf", *flags.split(), "--json", **changes))

    def verified(self, flags: str, count: int, **changes: str) -> list[Row]:
        """The rows of a run that must make `count` measurements and verify each."""
        rows = self.perf(f"{flags} --verify", **changes)
        self.assertEqual([row["verified"] for row in rows], [True] * count)
        return rows

    def next_error_line(self, process: subprocess.Popen[str], pattern: str) -> re.Match[str]:
        assert process.stderr is not None
        for line in process.stderr:
            if match := re.search(pattern, line):
                return match
        self.fail(f"the program ended without printing {pattern!r}")

    def listen(self, *arguments: str, **changes: str) -> tuple[subprocess.Popen[str], str]:
        """A listener on a free port of loopback, and what to connect to."""
        listener = self.start(["warpverbs", "perf", "--listen", ":0", *arguments], **changes)
        return listener, "127.0.0.1:" + self.next_error_line(listener, r"TCP port (\d+)")[1]

    def assert_refused(self, done: Done, *words: str) -> None:
        """The program failed, and said why in one line that has all the words."""
        self.assertIn(done.returncode, (1, 2), done.stderr)
        self.assertEqual(done.stdout, "")
        self.assertEqual(len(done.stderr.splitlines()), 1, done.stderr)
        for word in words:
            self.assertIn(word, done.stderr)


def take_bin_dir() -> Path:
    if len(sys.argv) < 2 or not Path(sys.argv[1]).is_dir():
        sys.exit(f"usage: {sys.argv[0]} BIN_DIR [unittest arguments]")
    return Path(sys.argv.pop(1)).resolve()


def main(bin_dir: Path | None = None) -> None:
    ProgramTest.bin_dir = bin_dir or take_bin_dir()
    unittest.main(module="__main__", verbosity=2)
