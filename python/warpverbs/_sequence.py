"""Operations in CUDA stream order."""

import functools
from typing import TYPE_CHECKING

from . import _core, _streams
from . import _operations as kinds
from ._closing import Closable, require
from ._counter import Counter
from ._memory import Memory, span_of, target_of
from ._operations import Operations, Step
from ._settings import Time

if TYPE_CHECKING:
    from ._nic import Nic
    from ._queue import Queue


class Steps(Operations[None]):
    """What a stream can do with one queue. A post does not hold the stream, and a wait does.

    A wait that fails, or passes its deadline, fails the queue, and the stream goes on.
    """

    _nic: _core.Nic

    def receive(self, to: Memory | None = None, *, ticket: Memory | None = None) -> None:
        """`ticket` is 16 bytes of GPU or pinned memory, which then name it for `wait_receive`."""
        self._post((kinds.RECEIVE, to, target_of(self._nic, ticket)))

    def wait_signal(self, signal: Memory, value: int, timeout: Time | None = None) -> None:
        """Waits until the signal, in GPU or pinned memory, holds `value` or more."""
        self._post((kinds.WAIT_SIGNAL, timeout, span_of(self._nic, signal), value))

    def consume(self, signal: Memory, count: int = 1, timeout: Time | None = None) -> None:
        """Waits until the signal, in GPU memory, holds `count` or more, and subtracts that.

        With `then_add` at the peer it is right in every round of a loop or replay of a graph.
        """
        self._post((kinds.CONSUME, timeout, span_of(self._nic, signal, writable=True), count))

    def wait_all(self, timeout: Time | None = None) -> None:
        """Waits for all the operations that streams and kernels have posted to the queue."""
        self._post((kinds.WAIT_ALL, timeout))

    def wait_receives(self, timeout: Time | None = None) -> None:
        """The same for their receives."""
        self._post((kinds.WAIT_RECEIVES, timeout))

    def wait_receive(
        self, ticket: Memory, timeout: Time | None = None, *, out: Memory | None = None
    ) -> None:
        """Waits for one receive. `out`, of two int64, gets the immediate in the upper half of the
        first, and the size in the second."""
        named = span_of(self._nic, ticket, writable=True)
        self._post((kinds.WAIT_RECEIVE, timeout, named, target_of(self._nic, out)))


class StreamQueue(Steps):
    """A queue on a stream, from `Queue.on`. Each call is one launch, and may be captured.

    A call raises if the queue is already known to have failed.
    """

    def __init__(self, nic: _core.Nic, queue: _core.Queue, stream: object, gpu: int) -> None:
        self._nic = nic
        self._queue = queue
        self._gpu = gpu
        self._stream = None if stream is None else _streams.given(stream, gpu)
        self._post = functools.partial(_core.enqueue, queue, self._stream, gpu)

    def synchronize(self) -> None:
        """Blocks until the stream has done its work so far, and raises if the queue has failed.

        Unlike CUDA's own, this wait answers Ctrl-C.
        """
        _core.synchronize(self._stream or _streams.current(self._gpu), self._queue)
        self._queue.check()


class _Recorder(Steps):
    def __init__(self, nic: _core.Nic, queue: _core.Queue, sequence: _core.Sequence) -> None:
        self._nic = nic
        self._queue = queue
        self._sequence = sequence

    def _post(self, step: Step) -> None:
        self._sequence.record(self._queue, step)


class Sequence(Closable):
    """Up to 65,536 steps, recorded once and enqueued any number of times, in one launch if few.

    It keeps its queues and regions alive. A failed wait fails all its queues.
    """

    def __init__(self, nic: "Nic") -> None:
        from ._nic import Nic  # It imports this module.

        self._nic = require("nic", nic, Nic)._core
        self._core = _core.make_sequence(self._nic)
        self._gpu = self._nic.gpu()

    def on(self, queue: "Queue") -> Steps:
        """Its calls record steps of that queue."""
        from ._queue import Queue  # Likewise.

        require("queue", queue, Queue)._bind()
        return _Recorder(self._nic, queue._core, self._core)

    def wait_sources(self, timeout: Time | None = None) -> None:
        """Waits until later work may change the sources of the writes and sends so far."""
        self._core.record(None, (kinds.WAIT_SOURCES, timeout))

    def set(self, signal: Memory, value: int) -> None:
        """Stores into a signal of this process, in GPU or pinned memory."""
        self._core.record(None, (kinds.SET, span_of(self._nic, signal, writable=True), value))

    def add(self, counter: Counter, count: int = 1) -> None:
        """Adds to a pinned counter."""
        self._core.record(None, (kinds.ADD, require("counter", counter, Counter)._core, count))

    def enqueue(self, stream: object = None) -> None:
        """Launches the steps on the stream, by default the current one, which may be capturing."""
        self._core.enqueue(_streams.resolve(stream, self._gpu))

    def _resources(self) -> tuple[_core.Resource, ...]:
        return (self._core,)
