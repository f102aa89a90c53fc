"""Programs that run with a time limit and never outlive the suite. No shell is involved."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from typing import IO

from model import FailedError

GRACE_SECONDS = 3


def text_of(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), 1 << 24, 0).decode(errors="replace")


class Process(contextlib.ExitStack):
    """Output goes to files, since a daemon or a stray child would hold a pipe open."""

    def __init__(
        self, command: Sequence[str], variables: Mapping[str, str], timeout: float, log: IO[str]
    ) -> None:
        super().__init__()
        self._command = shlex.join(command)
        self._timeout, self._start, self._log = timeout, time.monotonic(), log
        self._output = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._errors = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                command,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._errors,
                start_new_session=True,
            )
        except OSError as error:
            self.close()
            raise FailedError(f"{self._command} did not start: {error.strerror}") from None
        self.pid = self._process.pid
        self.callback(self._end)

    def is_running(self) -> bool:
        """Raises once it has failed or run out of time."""
        status = self._process.poll()
        if status is None and time.monotonic() - self._start > self._timeout:
            raise self.failure(f"took over {self._timeout:g} s")
        if status:
            raise self.failure(f"ended with status {status}")
        return status is None

    def finish(self) -> str:
        """Its standard output, once it has succeeded."""
        while self.is_running():
            time.sleep(0.02)
        return text_of(self._output)

    def failure(self, what: str) -> FailedError:
        lines = (text_of(self._output) + "\n" + text_of(self._errors)).splitlines()
        last = [line[:240] for line in lines if line.strip("- ")][-12:]
        return FailedError("\n".join([f"{self._command} {what}", *last]))

    def _end(self) -> None:
        # mpirun needs the first signal to end its ranks, which have process groups of their own.
        for number in (signal.SIGTERM, signal.SIGKILL):
            if self._process.poll() is None:
                os.killpg(self.pid, number)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(GRACE_SECONDS)
        seconds = time.monotonic() - self._start
        self._log.write(f"$ {self._command}\n{text_of(self._output)}{text_of(self._errors)}")
        self._log.write(f"[status {self._process.returncode} after {seconds:.1f} s]\n\n")
        self._log.flush()
