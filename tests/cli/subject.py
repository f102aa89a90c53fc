"""Drives tests/stat/subject.cpp, a program that uses the library."""

import json
import os
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from support import TIME_LIMIT, ProgramTest, Row


def sockets_of(pid: int) -> list[str]:
    """The names that `warpverbs stat` would connect to."""
    table = Path("/proc/net/unix").read_text("latin-1")
    return sorted(set(re.findall(rf"(?m) 00010000 .* @(warpverbs/stat/1/{pid}/.*)$", table)))


def queues_of(report: Row) -> list[Row]:
    return [queue for nic in report["nics"] for queue in nic["queues"]]


class Subject:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        self.pid = process.pid

    def answer(self) -> str:
        assert self.process.stdout is not None and self.process.stderr is not None
        line: str = self.process.stdout.readline()
        if not line:
            raise AssertionError(f"the subject ended: {self.process.stderr.read()}")
        return line.strip()

    def tell(self, command: str) -> str:
        assert self.process.stdin is not None
        print(command, file=self.process.stdin, flush=True)
        return self.answer()

    def end(self) -> str:
        """Returns its standard error."""
        return self.process.communicate(timeout=TIME_LIMIT)[1]


class SubjectTest(ProgramTest):
    def subject(self, name: bytes = b"left", user: str | None = None, **changes: str) -> Subject:
        process = subprocess.Popen(
            [os.fsencode(self.bin_dir / "stat_subject"), name],
            env=self.environment(**changes),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            user=user,
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        subject = Subject(process)
        self.assertEqual(subject.answer(), "ready")
        return subject

    def stat(self, pid: int, *flags: str) -> str:
        return self.output_of(self.warpverbs("stat", str(pid), "--timeout", "1 min", *flags))

    def report(self, pid: int) -> Row:
        report: Row = json.loads(self.stat(pid, "--json", "--interval", "10ms", "--count", "1"))
        return report

    def eventually(self, look: Callable[[], Any]) -> Any:
        deadline = time.monotonic() + TIME_LIMIT
        while not (found := look()):
            self.assertLess(time.monotonic(), deadline, "it never came true")
            time.sleep(0.01)
        return found
