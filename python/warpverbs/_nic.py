"""NICs."""

from typing import TYPE_CHECKING, Literal, NamedTuple

from . import _core, _memory
from ._arrays import Array
from ._closing import Closable
from ._counter import Counter
from ._group import DEFAULT_SIZE, QueueGroup, make_group
from ._memory import Access, Region
from ._queue import Queue, QueueOptions, option_fields
from ._settings import Setting, as_text, choose

if TYPE_CHECKING:
    from typing_extensions import Unpack


class NicInfo(NamedTuple):
    path: str
    path_reason: str
    ip: str
    interface: str
    rails: tuple[str, ...]
    port: int
    mtu: int
    lanes: int
    device: str
    gpu: int | None


class Nic(Closable):
    """An address and port with its progress threads. It serves one GPU.

    What is made from it keeps it running. Closing it closes all of that.
    """

    def __init__(self, **settings: Setting) -> None:
        """The keywords change the `WARPVERBS_*` settings: `Nic(address="eth0", timeout="2 s")`."""
        self._core = _core.open_nic(as_text(settings))

    def register(self, array: Array, access: Access = Access.ALL, *, domain: int = 0) -> Region:
        """Registers a contiguous array, without a copy, and keeps it alive while the region is.

        For GPU memory it first waits for the current stream.
        """
        span, _ = self._core.register(
            *_memory.registration(self._core, array, access, domain), False
        )
        return Region(span, array)

    def create_queue(self, **options: "Unpack[QueueOptions]") -> Queue:
        """A queue that is not connected yet."""
        return Queue(self._core, *self._core.make_queues(option_fields(options), None, False))

    def create_group(
        self, size: int = DEFAULT_SIZE, **options: "Unpack[QueueOptions]"
    ) -> QueueGroup:
        """That many queues for paged transfers, not connected yet."""
        return make_group(self.create_queue, size, options)

    def create_counter(
        self, memory: Literal["host", "pinned"] = "host", *, domain: int = 0
    ) -> Counter:
        """Streams and kernels can use only a pinned one."""
        pinned = choose("memory", memory, ("host", "pinned")) == 1
        return Counter(_core.make_counter(self._core, pinned, _memory.domain_number(domain)))

    def create_domain(self) -> int:
        """A protection domain. A queue reaches only the regions of its own; the default is 0."""
        return self._core.create_domain()

    def info(self) -> NicInfo:
        return NicInfo(*self._core.info())

    def counters(self) -> dict[str, int]:
        return self._core.counters()

    def wait_reports(self) -> list[str]:
        """A sentence for each queue's longest wait and last failed one, even if kernels hang."""
        return self._core.wait_reports()

    def _resources(self) -> tuple[_core.Resource, ...]:
        return (self._core,)
