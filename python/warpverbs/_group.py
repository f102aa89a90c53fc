"""A long transfer, or many scattered pages, in one call."""

import array as standard
import collections.abc as abc
from collections.abc import Callable, Iterable

from . import _arrays, _core, _streams
from ._arrays import Array
from ._closing import Closable
from ._core import RemoteSpan, Span
from ._memory import Memory, Region, span_of
from ._operations import CONSUME, READ, WAIT_SIGNAL, WRITE, Signal, Step
from ._queue import Queue, QueueOptions, address_bytes
from ._settings import Time

DEFAULT_SIZE = 4
MAX_SIZE = 16
MAX_PAGES = 1 << 24
QUEUES_IN_LAUNCH = 12
# What a kernel stages much further ahead has left the CPU's cache when it is sent.
DEPTH = 256

Indices = Array | abc.Sequence[int]
"""Page numbers: a list, or an array of int32 or int64 on the host or the GPU."""

_Head = tuple[int, Span, RemoteSpan]


class _Pages:
    _nic: _core.Nic
    _cores: tuple[_core.Queue, ...]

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
        local = span_of(self._nic, source)
        size = _page_bytes(source, local, page_bytes)
        self._transfer((WRITE, local, to), source_pages, to_pages, (size, then_add, then_set))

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
        local = span_of(self._nic, to, writable=True)
        size = _page_bytes(to, local, page_bytes)
        self._transfer((READ, local, source), to_pages, source_pages, (size, then_add, then_set))

    def write(
        self,
        to: RemoteSpan,
        source: Memory,
        *,
        then_add: Signal | None = None,
        then_set: Signal | None = None,
    ) -> None:
        """One registered write, of which each queue takes a share."""
        local = span_of(self._nic, source)
        self._transfer_whole((WRITE, local, to), local.nbytes, (then_add, then_set))

    def read(
        self,
        to: Memory,
        source: RemoteSpan,
        *,
        then_add: Signal | None = None,
        then_set: Signal | None = None,
    ) -> None:
        """One read, likewise."""
        local = span_of(self._nic, to, writable=True)
        self._transfer_whole((READ, local, source), source.nbytes, (then_add, then_set))

    def _transfer_whole(self, head: _Head, nbytes: int, signals: Step) -> None:
        room = min(head[1].nbytes, head[2].nbytes)
        if room < nbytes:
            raise IndexError(f"out of bounds: {nbytes} bytes do not fit a target of {room}")
        page = range(1 if nbytes else 0)
        self._transfer(head, page, page, (nbytes or 1, *signals))

    def _transfer(self, head: _Head, own: Indices, theirs: Indices, tail: Step) -> None:
        raise NotImplementedError


class QueueGroup(_Pages, Closable):
    """Queues to one peer, which share the pages of a transfer and so use several lanes.

    Its own methods block until the pages have landed, and with GPU memory they first wait for the
    current stream. Closing it closes its queues.
    """

    queues: tuple[Queue, ...]

    def __init__(self, queues: Iterable[Queue]) -> None:
        """`Nic.create_group` and `World.connect_group` also make the queues."""
        self.queues = tuple(queues)
        _check_size(len(self.queues))
        self._nic = self.queues[0]._nic
        self._cores = tuple(queue._core for queue in self.queues)
        if any(queue._nic is not self._nic for queue in self.queues):
            raise ValueError("the queues of a group must belong to one Nic")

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

    def check(self) -> None:
        """Raises if a queue has failed, with the failure that caused the others."""
        for queue in sorted(self.queues, key=lambda queue: queue.status == "stream_aborted"):
            queue.check()

    def _transfer(self, head: _Head, own: Indices, theirs: Indices, tail: Step) -> None:
        pages, used = _both(own, theirs)
        if head[1].memory == "gpu":
            used.add(self._nic.gpu())
        if len(used) > 1:
            raise ValueError(f"wrong device: the pages and indices are on GPUs {sorted(used)}")
        stream = _streams.current(*used) if used else None
        _core.transfer_pages(self._cores, (*head, *pages, *tail), stream, False)

    def _resources(self) -> tuple[_core.Resource, ...]:
        return self._cores


class StreamQueueGroup(_Pages):
    """A group on a stream, from `QueueGroup.on`. Its calls may be captured.

    A transfer holds the stream until its pages have landed. Indices on the GPU are read when the
    stream gets there, so a graph moves other pages when they have changed. One that is out of
    bounds then fails the group's queues, and no signal is sent.
    """

    def __init__(self, group: QueueGroup, stream: object) -> None:
        self._group = group
        self._nic = group._nic
        self._cores = group._cores
        self._gpu = max(queue._bind() for queue in group.queues)
        _core.prepare_group(self._cores)
        self._stream = None if stream is None else _streams.given(stream, self._gpu)

    def wait_signal(self, signal: Memory, value: int, timeout: Time | None = None) -> None:
        """As on a `StreamQueue`. It places the pages that arrive on all the group's lanes."""
        self._wait((WAIT_SIGNAL, timeout, span_of(self._nic, signal), value))

    def consume(self, signal: Memory, count: int = 1, timeout: Time | None = None) -> None:
        """As on a `StreamQueue`, likewise."""
        self._wait((CONSUME, timeout, span_of(self._nic, signal, writable=True), count))

    def synchronize(self) -> None:
        """Blocks until the stream has done its work so far, and raises if a queue has failed."""
        _core.synchronize(self._stream or _streams.current(self._gpu), self._cores[0])
        self._group.check()

    def _wait(self, step: tuple[int, Time | None, Span, int]) -> None:
        self._check()
        sequence = _core.make_sequence(self._nic)
        # A launch polls the lanes of the queues that it names, as these waits for nothing do.
        for queue in self._cores[1:QUEUES_IN_LAUNCH]:
            sequence.record(queue, (WAIT_SIGNAL, None, step[2], 0))
        sequence.record(self._cores[0], step)
        sequence.enqueue(self._stream or _streams.current(self._gpu))

    def _transfer(self, head: _Head, own: Indices, theirs: Indices, tail: Step) -> None:
        self._check()
        pages, used = _both(own, theirs)
        if used - {self._gpu}:
            raise ValueError(f"wrong device: the page indices are not on GPU {self._gpu}")
        stream = self._stream or _streams.current(self._gpu)
        _core.transfer_pages(self._cores, (*head, *pages, *tail), stream, True)

    def _check(self) -> None:
        if any(core.status() != "ok" for core in self._cores):
            self._group.check()


def make_group(make_queue: Callable[..., Queue], size: int, options: QueueOptions) -> QueueGroup:
    _check_size(size)
    return QueueGroup(make_queue(**{"depth": DEPTH, **options}) for _ in range(size))


def _check_size(size: int) -> None:
    if not 1 <= size <= MAX_SIZE:
        raise ValueError(f"a group has from 1 to {MAX_SIZE} queues, not {size}")


def _page_bytes(memory: Memory, span: Span, given: int | None) -> int:
    if given is not None:
        return given
    shape: abc.Sequence[int] = getattr(
        memory.array if isinstance(memory, Region) else memory, "shape", ()
    )
    if len(shape) < 2 or not span.nbytes:
        span.span()  # Raises if it is closed.
        raise ValueError("give page_bytes, or an array whose first dimension counts its pages")
    return span.nbytes // int(shape[0])


def _both(own: Indices, theirs: Indices) -> tuple[Step, set[int]]:
    """Returns them as the binding takes them, and the GPUs that they are on."""
    (first, one), (second, other) = _indices(own), _indices(theirs)
    return (first, second), {one, other} - {-1}


def _indices(indices: Indices) -> tuple[tuple[Span, int, bool], int]:
    width = 8
    if isinstance(indices, (list, tuple, range)):
        if len(indices) > MAX_PAGES:
            raise ValueError(f"one call moves at most {MAX_PAGES} pages, not {len(indices)}")
        try:
            indices = standard.array("q", indices)
        except OverflowError:
            raise IndexError("out of bounds: a page's number has over 64 bits") from None
    elif (name := _arrays.type_name(indices)) == "int32":
        width = 4
    elif name != "int64":
        raise TypeError(f"page indices must be a list, or an array of int32 or int64, not {name}")
    view = _arrays.view_of(indices)
    if view.nbytes and view.address % width:
        raise ValueError("page indices must be aligned to their size")
    gpu = _arrays.gpu_of(view) if view.on_gpu and view.nbytes else -1
    return (_core.keep(view.address, view.nbytes, view.owner), width, view.on_gpu), gpu
