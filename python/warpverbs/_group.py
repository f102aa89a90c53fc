"""A long transfer, or many scattered pages, in one call."""

import array as standard
import collections.abc as abc
from collections.abc import Callable, Iterable

from . import _core, _streams
from ._arrays import Array
from ._closing import Closable, require
from ._core import RemoteSpan
from ._memory import Memory
from ._operations import READ, WRITE, Signal
from ._queue import Queue, QueueOptions, address_bytes
from ._settings import Time

DEFAULT_SIZE = 4
MAX_SIZE = 16
MAX_PAGES = 1 << 24
# What a kernel stages much further ahead has left the CPU's cache when it is sent.
DEPTH = 256

Indices = Array | abc.Sequence[int]
"""Page numbers: a list, or an array of int32 or int64 on the host or the GPU."""


class _Pages:
    _core: _core.Group

    def write_pages(
        self,
        to: RemoteSpan,
        to_pages: Indices,
        source: Memory,
        source_pages: Indices,
        *,
        page_bytes: int | None = None,
        then_add: Signal | None = None,
        then_set: Signal | None = None,
    ) -> None:
        """Pushes pages: `to[to_pages] = source[source_pages]`. The signal follows them all.

        A page is `source[0]`, unless `page_bytes` says otherwise.
        """
        self._core.transfer_pages(
            WRITE, source, to, source_pages, to_pages, page_bytes, then_add, then_set
        )

    def read_pages(
        self,
        to: Memory,
        to_pages: Indices,
        source: RemoteSpan,
        source_pages: Indices,
        *,
        page_bytes: int | None = None,
        then_add: Signal | None = None,
        then_set: Signal | None = None,
    ) -> None:
        """Pulls pages, likewise. A page is `to[0]`, unless `page_bytes` says otherwise."""
        self._core.transfer_pages(
            READ, to, source, to_pages, source_pages, page_bytes, then_add, then_set
        )

    def write(
        self,
        to: RemoteSpan,
        source: Memory,
        *,
        then_add: Signal | None = None,
        then_set: Signal | None = None,
    ) -> None:
        """One registered write of any length, of which each queue takes a share."""
        self._core.transfer(WRITE, source, to, then_add, then_set)

    def read(
        self,
        to: Memory,
        source: RemoteSpan,
        *,
        then_add: Signal | None = None,
        then_set: Signal | None = None,
    ) -> None:
        """One read, likewise."""
        self._core.transfer(READ, to, source, then_add, then_set)


class QueueGroup(_Pages, Closable):
    """Queues to one peer, which share the pages of a transfer and so use several lanes.

    Its own methods block until the pages have landed, and with GPU memory they first wait for the
    current stream. Closing it closes its queues.
    """

    queues: tuple[Queue, ...]

    def __init__(self, queues: Iterable[Queue]) -> None:
        """`Nic.create_group` and `World.connect_group` also make the queues."""
        self.queues = tuple(require("a member of a group", queue, Queue) for queue in queues)
        _check_size(len(self.queues))
        if any(queue._nic is not self.queues[0]._nic for queue in self.queues):
            raise ValueError("the queues of a group must belong to one Nic")
        self._core = _core.Group(self._resources())

    @property
    def address(self) -> bytes:
        """What the peer gives to its `connect`."""
        return b" ".join(queue.address for queue in self.queues)

    def connect(self, peer: bytes | str) -> None:
        addresses = address_bytes(peer).split()
        if len(addresses) != len(self.queues):
            raise ValueError(
                f"the peer's address names {len(addresses)} queues, and this group has "
                f"{len(self.queues)}"
            )
        for queue, address in zip(self.queues, addresses, strict=True):
            queue.connect(address)

    def wait_signal(self, signal: Memory, value: int, timeout: Time | None = None) -> None:
        """As on a `Queue`."""
        self.queues[0].wait_signal(signal, value, timeout)

    def on(self, stream: object = None) -> "StreamQueueGroup":
        """This group in the order of a CUDA stream, as with `Queue.on`."""
        return StreamQueueGroup(self, stream)

    def wait_all(self, timeout: Time | None = None) -> None:
        """As on each queue. After Ctrl-C, it waits for the pages that were on their way."""
        for queue in self.queues:
            queue.wait_all(timeout)

    @property
    def status(self) -> str:
        """It is "ok", "not_connected", or the failure that caused any others."""
        return self._core.status()

    def check(self) -> None:
        """Raises unless the status is "ok"."""
        self._core.check()

    def _resources(self) -> tuple[_core.Resource, ...]:
        return tuple(queue._core for queue in self.queues)


class StreamQueueGroup(_Pages):
    """A group on a stream, from `QueueGroup.on`. Its calls may be captured.

    A transfer holds the stream until its pages have landed. Indices on the GPU are read when the
    stream gets there, so a graph moves other pages when they have changed. One that is out of
    bounds then fails the group's queues, and no signal is sent.
    """

    def __init__(self, group: QueueGroup, stream: object) -> None:
        self._first = group.queues[0]._core
        self._gpu = max(queue._bind() for queue in group.queues)
        self._stream = None if stream is None else _streams.given(stream, self._gpu)
        self._core = group._core.on(self._stream, self._gpu)

    def wait_signal(self, signal: Memory, value: int, timeout: Time | None = None) -> None:
        """As on a `StreamQueue`. It places the pages that arrive on all the group's lanes."""
        self._core.wait(False, signal, value, timeout)

    def consume(self, signal: Memory, count: int = 1, timeout: Time | None = None) -> None:
        """As on a `StreamQueue`, likewise."""
        self._core.wait(True, signal, count, timeout)

    def synchronize(self) -> None:
        """Blocks until the stream has done its work so far, and raises if a queue has failed."""
        _core.synchronize(self._stream or _streams.current(self._gpu), self._first)
        self._core.check()


def make_group(make_queue: Callable[..., Queue], size: int, options: QueueOptions) -> QueueGroup:
    _check_size(size)
    return QueueGroup(make_queue(**{"depth": DEPTH, **options}) for _ in range(size))


def _check_size(size: int) -> None:
    if not 1 <= size <= MAX_SIZE:
        raise ValueError(f"a group has from 1 to {MAX_SIZE} queues, not {size}")


def packed(pages: abc.Sequence[int]) -> bytes:
    """The binding calls this for a list, a tuple or a range."""
    if len(pages) > MAX_PAGES:
        raise ValueError(f"one call moves at most {MAX_PAGES} pages, not {len(pages)}")
    try:
        return standard.array("q", pages).tobytes()
    except OverflowError:
        raise IndexError("out of bounds: a page's number has over 64 bits") from None
