"""A server and a client on a link, and the CPU that they use while traffic flows."""

import contextlib
import functools
import re
import socket
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lab import Lab
from model import SkippedError
from processes import Process

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests" / "hosts"))
import network

READING_SECONDS = 0.04
why_no_namespaces = functools.cache(network.why_unavailable)


@dataclass(frozen=True)
class Link:
    """Each `enter` goes before a command, to run it at that end."""

    enter_server: Sequence[str] = ()
    enter_client: Sequence[str] = ()
    server_address: str = "127.0.0.1"
    interface: str = "lo"


@contextlib.contextmanager
def loopback() -> Iterator[Link]:
    """In a namespace if it can be, since stock servers listen on every address."""
    if why_no_namespaces():
        yield Link()
        return
    with network.Network() as net:
        host = net.host("alpha")
        yield Link(host.enter, host.enter)


@contextlib.contextmanager
def veth(lab: Lab, mtu: int, offload: bool) -> Iterator[Link]:
    """Without offload, the kernel cuts each batch of TCP or UDP into packets before the link."""
    if why := why_no_namespaces():
        raise SkippedError(why)
    with network.Network() as net:
        server, client = net.host("alpha"), net.host("beta")
        net.link(server, "10.77.0.1", client, "10.77.0.2", mtu, "wire")
        for host in (server, client):
            host.shell("mount -t sysfs sysfs /sys")  # Where UCX looks for interfaces.
            # The tests' limit of one segment would slow TCP far more than a card without offload.
            host.shell("ip link set wire gso_max_segs 65535")
            if not offload:
                features = ["tso", "off", "tx-udp-segmentation", "off"]
                lab.run([*host.enter, lab.tool("ethtool", "ethtool"), "-K", "wire", *features])
        yield Link(server.enter, client.enter, "10.77.0.1", "wire")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def await_listener(server: Process, port: int) -> None:
    while server.is_running():
        with contextlib.suppress(OSError):
            tables = [path.read_text() for path in Path(f"/proc/{server.pid}/net").glob("tcp*")]
            if re.search(rf":{port:04X} 0+:0000 0A", "".join(tables)):
                return
        time.sleep(0.02)
    raise server.failure("ended without listening")


@dataclass(frozen=True)
class Reading:
    time: float
    cpu_seconds: float
    sent_bytes: int


def read(client: Process, server: Process, interface: str) -> Reading:
    table = Path(f"/proc/{client.pid}/net/dev").read_text()
    counters = dict(line.strip().split(":", 1) for line in table.splitlines()[2:])
    # The clock that clock_getcpuclockid gives.
    cpu = sum(time.clock_gettime(~process.pid << 3 | 2) for process in (client, server))
    return Reading(time.monotonic(), cpu, int(counters[interface].split()[8]))


def busy_cores(readings: Sequence[Reading]) -> float | None:
    """Between 10% and 90% of the bytes sent, which leaves out start-up and clock calibration."""
    if not readings:
        return None
    first, sent = readings[0].sent_bytes, readings[-1].sent_bytes - readings[0].sent_bytes
    busy = [each for each in readings if 0.1 * sent < each.sent_bytes - first < 0.9 * sent]
    if len(busy) < 2:
        return None
    return (busy[-1].cpu_seconds - busy[0].cpu_seconds) / (busy[-1].time - busy[0].time)


@dataclass(frozen=True)
class Outcome:
    server_output: str
    client_output: str
    cores: float | None


def run_pair(
    lab: Lab,
    link: Link,
    port: int,
    commands: tuple[Sequence[str], Sequence[str]],
    variables: Mapping[str, str],
) -> Outcome:
    """The first command is the server's, and listens on the port."""
    with lab.start([*link.enter_server, *lab.pinned(), *commands[0]], variables) as server:
        await_listener(server, port)
        with lab.start([*link.enter_client, *lab.pinned(), *commands[1]], variables) as client:
            readings = []
            while client.is_running():
                time.sleep(READING_SECONDS)
                server.is_running()
                # Either may have just ended, or the client not yet have entered its namespace.
                with contextlib.suppress(OSError, KeyError):
                    readings.append(read(client, server, link.interface))
            return Outcome(server.finish(), client.finish(), busy_cores(readings))
