"""Queues, from the host."""

from typing import NamedTuple, TypedDict

from . import _core
from ._closing import Closable, require
from ._core import ReceiveTicket, RemoteSpan, Span, Ticket
from ._counter import Counter
from ._kernels import DeviceHandle, device_handle
from ._memory import Memory, span_of
from ._operations import RECEIVE, Operations, Step
from ._sequence import StreamQueue
from ._settings import Time


class QueueOptions(TypedDict, total=False):
    """The keywords of the calls that make queues."""

    depth: int
    """Operations that may be unfinished, from 1 to 65,536. A post to a full queue waits."""
    receive_depth: int
    timeout: Time | None
    peer_timeout: Time | None
    name: str
    domain: int


_DEFAULTS: QueueOptions = {
    "depth": 1024,
    "receive_depth": 1024,
    "timeout": None,
    "peer_timeout": None,
    "name": "",
    "domain": 0,
}


def option_fields(options: QueueOptions) -> tuple[object, ...]:
    for name in options.keys() - _DEFAULTS.keys():
        raise TypeError(f"{name!r} is no option of a queue; they are {', '.join(_DEFAULTS)}")
    return tuple({**_DEFAULTS, **options}.values())


class QueueInfo(NamedTuple):
    name: str
    path: str
    path_reason: str
    peer: str
    mtu: int
    lane: int
    rails: int


class Queue(Operations[Ticket], Closable):
    """One end of a reliable connection, from `Nic.create_queue` or `World.connect`.

    Its own methods post from the host, and any number of threads may call them. The local side may
    be a list of up to 16 spans. With GPU memory they first wait for the current stream, unless
    `waits_for_stream` is off; `on` puts them in its order instead.
    """

    def __init__(self, nic: _core.Nic, core: _core.Queue) -> None:
        self._nic = nic
        self._core = core
        self._post = core.post
        self._gpu = -1

    @property
    def address(self) -> bytes:
        """What the peer gives to its `connect`. Whoever knows it can take the peer's place."""
        return self._core.address().encode()

    @property
    def waits_for_stream(self) -> bool:
        """Whether a post of GPU memory from the host first waits for the current stream.

        Asking CUDA is most of such a call. Set it to False where the memory is known to be ready.
        """
        return self._core.waits_for_stream

    @waits_for_stream.setter
    def waits_for_stream(self, waits: bool) -> None:
        if not isinstance(waits, bool):
            raise TypeError(f"waits_for_stream must be True or False, not {waits!r}")
        self._core.waits_for_stream = waits

    def connect(self, peer: bytes | str) -> None:
        """Connects to the peer's queue, which must connect to this one too."""
        self._core.connect(address_bytes(peer))

    def receive(self, to: Memory | None = None) -> ReceiveTicket:
        """Offers a buffer to the peer's next send, or write with an immediate."""
        return self._post((RECEIVE, to))  # type: ignore[return-value]

    def wait_signal(self, signal: Memory, value: int, timeout: Time | None = None) -> None:
        """Blocks until the first 8 bytes of `signal` hold `value` or more."""
        self._core.wait_signal(span_of(self._nic, signal), value, timeout)

    def wait_all(self, timeout: Time | None = None) -> None:
        """Blocks until all that the host has posted so far, receives apart, is complete."""
        self._core.wait_all(timeout)

    def on(self, stream: object = None) -> StreamQueue:
        """This queue in the order of a CUDA stream: by default, whichever is current at each call.

        The first call prepares the GPU, so make it before anything waits on a stream or captures.
        """
        return StreamQueue(self._nic, self._core, stream, self._bind())

    def after(
        self, counter: Counter | None, threshold: int = 0, *, completion: Counter | None = None
    ) -> "DeferredQueue":
        """Work that the NIC starts once `counter` reaches `threshold`, or with None at once.

        Each operation adds one to `completion` when it completes.
        """
        return DeferredQueue(self, counter, threshold, completion)

    def cancel(self, counter: Counter) -> int:
        """Takes back the work that still waits for `counter`, and returns how much there was."""
        return require("counter", counter, Counter)._core.cancel_on(self._core)

    def watch(self, counter: Counter) -> Span:
        """A signal that follows a pinned counter, for this queue's streams and kernels."""
        return require("counter", counter, Counter)._core.watch_from(self._core)

    def device_handle(self) -> DeviceHandle:
        """A `wv::DeviceQueue`, as a kernel's argument. Keep it for as long as kernels use it."""
        return device_handle(self._core.device(), self._core)

    @property
    def status(self) -> str:
        """It is "ok", "not_connected", or why the queue has failed. A failed queue stays failed."""
        return self._core.status()

    def check(self) -> None:
        """Raises unless `status` is "ok"."""
        self._core.check()

    def why_not_mapped(self, span: RemoteSpan) -> str:
        """Empty if kernels and streams reach that memory by themselves, on the local path."""
        return self._core.why_not_mapped(span)

    def info(self) -> QueueInfo:
        return QueueInfo(*self._core.info())

    def counters(self) -> dict[str, int]:
        return self._core.counters()

    def _bind(self) -> int:
        if self._gpu < 0:
            self._core.device()
            self._gpu = self._nic.gpu()
        return self._gpu

    def _resources(self) -> tuple[_core.Resource, ...]:
        return (self._core,)


class DeferredQueue(Operations[None]):
    """A queue behind a counter, from `Queue.after`."""

    def __init__(
        self, queue: Queue, counter: Counter | None, threshold: int, completion: Counter | None
    ) -> None:
        self._queue = queue._core
        self._trigger = (
            None if counter is None else require("counter", counter, Counter)._core,
            threshold,
            None if completion is None else require("completion", completion, Counter)._core,
        )

    def receive(self, to: Memory | None = None) -> None:
        self._post((RECEIVE, to))

    def _post(self, step: Step) -> None:
        _core.defer(self._queue, step, *self._trigger)


def address_bytes(address: bytes | str) -> bytes:
    return address.encode() if isinstance(address, str) else bytes(memoryview(address))
