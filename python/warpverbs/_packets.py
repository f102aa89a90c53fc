"""Packet queues."""

from __future__ import annotations  # A build without libpcap has no `_core.PacketPort`.

import math
import os
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from . import _core
from ._arrays import Array, bytes_of
from ._closing import Closable
from ._kernels import DeviceHandle, device_handle
from ._settings import Setting, Time, as_text, choose, path_bytes


class Packet(NamedTuple):
    data: bytes
    wire_length: int
    time_ns: int
    """Since 1970, by the host's clock or the file's."""
    rule: int


class PacketPortInfo(NamedTuple):
    name: str
    source: str
    detail: str
    link: str
    receive_queues: int
    send_queues: int
    send_size: int
    state: str
    problem: str


class PacketPort(Closable):
    """A source of packets, the rules that steer them, and their queues. It receives at once.

    Each queue is used either from Python or by kernels.
    """

    def __init__(
        self,
        *,
        interface: str = "",
        udp: str = "",
        file: str | os.PathLike[str] = "",
        rules: Iterable[str] = (),
        runs_on: Literal["cpu", "gpu"] = "cpu",
        source: Literal["auto", "xdp", "packet-socket"] = "auto",
        promiscuous: bool = False,
        outgoing: bool = False,
        output_file: str | os.PathLike[str] = "",
        packet_limit: int = 0,
        receive_depth: int = 32768,
        receive_buffer: int = 16 << 20,
        source_buffer: int = 32 << 20,
        send_queues: int = 1,
        send_depth: int = 1024,
        send_size: int = 0,
        **settings: Setting,
    ) -> None:
        """Give one of `interface`, `udp` and `file`. Kernels need `runs_on="gpu"`.

        A rule is a tcpdump filter, optionally followed by "=> queue 2", "=> queues 0-3" or
        "=> drop". The other keywords are those of the C++ `PacketPortOptions`, and of `Nic`.
        """
        texts = {"interface": interface, "udp": udp, "file": file, "output_file": output_file}
        options: dict[str, object] = {
            **{name: path_bytes(text) for name, text in texts.items()},
            "rules": [path_bytes(rule) for rule in ([rules] if isinstance(rules, str) else rules)],
            "runs_on": choose("runs_on", runs_on, ("cpu", "gpu")),
            "source": choose("source", source, ("auto", "xdp", "packet-socket")),
            "promiscuous": bool(promiscuous),
            "outgoing": bool(outgoing),
            "packet_limit": packet_limit,
            "receive_depth": receive_depth,
            "receive_buffer": receive_buffer,
            "source_buffer": source_buffer,
            "send_queues": send_queues,
            "send_depth": send_depth,
            "send_size": send_size,
        }
        self._core = _core.open_port(options, as_text(settings))

    def receiver(self, queue: int = 0) -> PacketReceiver:
        return PacketReceiver(self._core, _existing(queue, self.info().receive_queues))

    def sender(self, queue: int = 0) -> PacketSender:
        return PacketSender(self._core, _existing(queue, self.info().send_queues))

    def create_ring(self, depth: int) -> DeviceHandle:
        """A `wv::BatchRing` between two kernels, as their argument."""
        return device_handle(self._core.ring(depth), self._core)

    def stop(self) -> None:
        """Stops the source and sends the frames that are due. Receivers get what is left."""
        self._core.stop()

    def info(self) -> PacketPortInfo:
        name, *rest = self._core.info()
        return PacketPortInfo(os.fsdecode(name), *rest)

    def counters(self) -> dict[str, int]:
        return self._core.counters()

    def _resources(self) -> tuple[_core.Resource, ...]:
        return (self._core,)


class PacketReceiver:
    """A receive queue. Iterating gives its packets until the source ends, with no deadline."""

    def __init__(self, port: _core.PacketPort, queue: int) -> None:
        self._port = port
        self._queue = queue

    def receive(self, count: int = 1024, timeout: Time | None = None) -> list[Packet]:
        """Copies of up to `count` packets, as soon as there are any.

        There are none once the source has ended, and it raises if that was a failure.
        """
        packets = list(map(Packet._make, self._port.receive(self._queue, count, timeout)))
        if not packets and (problem := self._port.info()[-1]):
            raise _core.Error(problem)
        return packets

    def __iter__(self) -> Iterator[Packet]:
        while packets := self.receive(timeout=math.inf):
            yield from packets

    def device_handle(self) -> DeviceHandle:
        """A `wv::PacketReceiver`, as a kernel's argument."""
        return device_handle(self._port.receiver(self._queue), self._port)


class PacketSender:
    """A transmit queue."""

    def __init__(self, port: _core.PacketPort, queue: int) -> None:
        self._port = port
        self._queue = queue

    def send(self, frame: Array, *, time_ns: int = 0, timeout: Time | None = None) -> None:
        """Copies a frame from host memory. It leaves at `time_ns`, since 1970, or else at once."""
        self._port.send(self._queue, bytes_of(frame), time_ns, timeout)

    def flush(self, timeout: Time | None = None) -> None:
        """Waits until the operating system has taken, or refused, the frames so far."""
        self._port.send(self._queue, None, 0, timeout)

    def device_handle(self) -> DeviceHandle:
        """A `wv::PacketSender`, as a kernel's argument."""
        return device_handle(self._port.sender(self._queue), self._port)


def _existing(queue: int, count: int) -> int:
    if not 0 <= queue < count:
        raise IndexError(f"there is no queue {queue}; this port has {count} of that kind")
    return queue
