"""Runs stock programs on the drop-in. Each script is `python3 SCRIPT BIN_DIR [unittest arguments]`.

They run without privileges, and in a network namespace of the script's own if it can make one.
"""

import contextlib
import ctypes
import fcntl
import itertools
import os
import pwd
import re
import shlex
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NoReturn

TIME_LIMIT = 120
SKIPPED = 77
OWN_ADDRESS = "10.77.9.1"  # In the namespace, it stands for the address of the host's network card.
OWN_IPV6 = "fd77::1"
CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, SIOCSIFADDR, IFF_UP = 0x8914, 0x8916, 1
UDADDY_PORT = 7174
PORT_SPACES = (0x106, 0x111)

# Scripts that run at once without namespaces must not meet. The kernel picks no port this low.
scripts = sorted(path.name for path in Path(__file__).parent.glob("*.py"))
ports = itertools.count(20000 + 100 * scripts.index(Path(sys.argv[0]).name))


def skip(why: str) -> NoReturn:
    print(f"SKIPPED: {why}")
    sys.exit(SKIPPED)


def isolate() -> bool:
    """Moves this process to a new network namespace, if the system lets it."""
    user, group = os.getuid(), os.getgid()
    unshare = ["unshare", "--net", *([] if user == 0 else ["--map-root-user"])]
    # Some systems grant the namespace and no rights in it, and there is no way back.
    trial = subprocess.run(
        [*unshare, "ip", "link", "set", "lo", "up"], capture_output=True, check=False
    )
    if trial.returncode != 0 or ctypes.CDLL(None).unshare(
        CLONE_NEWNET | CLONE_NEWUSER * (user != 0)
    ):
        return False
    if user != 0:
        Path("/proc/self/setgroups").write_text("deny")
        # Not as `nobody`, who in here could not be told from the users that are not mapped.
        Path("/proc/self/uid_map").write_text(f"1000 {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket(type=socket.SOCK_DGRAM) as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        address = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton(OWN_ADDRESS))
        fcntl.ioctl(control, SIOCSIFADDR, address)
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET6) as control:
        ip = socket.inet_pton(socket.AF_INET6, OWN_IPV6)
        fcntl.ioctl(control, SIOCSIFADDR, struct.pack("16sIi", ip, 64, socket.if_nametoindex("lo")))
    return True


def is_listening(port: int) -> bool:
    """On TCP, or with the drop-in's connection manager."""
    tables = [path.read_text() for path in Path("/proc/net").glob("tcp*")]
    services = "|".join(str(space << 16 | port) for space in PORT_SPACES)
    return any(re.search(rf":{port:04X} 0+:0000 0A", table) for table in tables) or bool(
        re.search(rf"(?m)/listener/.*/({services})$", Path("/proc/net/unix").read_text("latin-1"))
    )


def free_port() -> int:
    return next(port for port in ports if not is_listening(port))


class Program:
    def __init__(self, command: list[str], settings: dict[str, str], user: str | None) -> None:
        self.command = shlex.join(command)
        self.log = tempfile.TemporaryFile()  # noqa: SIM115  `end` closes it.
        account = pwd.getpwnam(user) if user else None
        self.process = subprocess.Popen(
            command,
            env=settings,
            cwd=settings["HOME"],
            stdin=subprocess.DEVNULL,
            stdout=self.log,
            stderr=self.log,
            start_new_session=True,
            user=account.pw_uid if account else None,
            group=account.pw_gid if account else None,
            extra_groups=[] if account else None,
        )

    def output(self) -> str:
        return os.pread(self.log.fileno(), 1 << 24, 0).decode(errors="replace")

    def failure(self, what: str) -> AssertionError:
        return AssertionError(f"{self.command} {what}:\n{self.output()[-3000:]}")

    def wait_until(self, holds: Callable[[], bool]) -> None:
        deadline = time.monotonic() + TIME_LIMIT
        while True:
            is_over = self.process.poll() is not None or time.monotonic() > deadline
            if holds():
                return
            if is_over:
                raise self.failure("never got ready")
            time.sleep(0.01)

    def status(self) -> int:
        try:
            return self.process.wait(TIME_LIMIT)
        except subprocess.TimeoutExpired:
            raise self.failure("hung") from None

    def finish(self) -> str:
        """Its output, once it has succeeded."""
        if (status := self.status()) != 0:
            raise self.failure(f"ended with status {status}")
        return self.output()

    def end(self) -> None:
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self.log.close()


class StockTest(unittest.TestCase):
    tool = Path()
    user: str | None = None
    isolated = False

    def setUp(self) -> None:
        self.home = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.home)
        if self.user:
            shutil.chown(self.home, self.user)

    def start_plain(self, command: list[str], **settings: str) -> Program:
        # A loaded machine must not make a peer look dead.
        fixed = {"PATH": os.defpath, "HOME": str(self.home), "WARPVERBS_PEER_TIMEOUT": "30s"}
        program = Program(command, fixed | {"TMPDIR": str(self.home)} | settings, self.user)
        self.addCleanup(program.end)
        return program

    def start(self, command: str, **settings: str) -> Program:
        return self.start_plain([str(self.tool), "run", "--", *shlex.split(command)], **settings)

    def serve(self, command: str, port: int, **settings: str) -> Program:
        server = self.start(command.format(port=port), **settings)
        server.wait_until(lambda: is_listening(port))
        return server

    def pair(self, server: str, client: str, **settings: str) -> str:
        """Each under a `run` of its own, with `{port}` filled in. Returns the client's output."""
        port = free_port()
        first = self.serve(server, port, **settings)
        try:
            output = self.start(client.format(port=port), **settings).finish()
        except AssertionError as error:
            raise first.failure(f"was the server of {error}\nand said") from None
        first.finish()
        return output

    def check_all(self, check: Callable[[str], None], cases: Iterable[str], at_once: int) -> None:
        with ThreadPoolExecutor(at_once) as pool:
            for case, outcome in [(case, pool.submit(check, case)) for case in cases]:
                with self.subTest(case):
                    outcome.result()


def main(
    programs: dict[str, str], *, namespace: Literal["wanted", "needed", "given"] = "wanted"
) -> None:
    """`programs` has a program of each package that the script needs, and the package."""
    if len(sys.argv) < 2 or not Path(sys.argv[1]).is_dir():
        sys.exit(f"usage: {sys.argv[0]} BIN_DIR [unittest arguments]")
    for program, package in programs.items():
        if not shutil.which(program, path=os.defpath):
            skip(f"{program} is missing; install {package}")
    StockTest.tool = Path(sys.argv.pop(1)).resolve() / "warpverbs"
    with contextlib.suppress(OSError, KeyError):  # It may be that only root can read the build.
        if os.getuid() == 0:
            subprocess.run(
                [StockTest.tool, "--version"], user="nobody", capture_output=True, check=False
            )
            StockTest.user = "nobody"
    with contextlib.suppress(FileNotFoundError):
        StockTest.isolated = namespace == "given" or isolate()
    if namespace == "needed" and not StockTest.isolated:
        skip("this system does not let us make a network namespace")
    unittest.main(module="__main__", verbosity=2)
