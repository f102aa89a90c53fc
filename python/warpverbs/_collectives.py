"""A barrier and a small all-reduce over the data path."""

from typing import Literal

from . import _core, _streams
from ._arrays import Array
from ._closing import Closable, require
from ._kernels import DeviceHandle, device_handle
from ._settings import Time, choose
from ._world import World

_REDUCTIONS = ("sum", "min", "max")  # In the order of the library's enumeration.


class Collectives(Closable):
    """Making it is a collective call of the world. All ranks then make the same calls in order.

    With `memory="gpu"` they hold a stream, by default the current one, and may be captured; `check`
    after synchronising. With "host" they block. A failure sticks.
    """

    def __init__(
        self, world: World, memory: Literal["gpu", "host"] = "gpu", timeout: Time | None = None
    ) -> None:
        require("world", world, World)
        choose("memory", memory, ("gpu", "host"))
        self._core = _core.make_collectives(world._core, memory == "gpu", timeout)
        self._gpu = world._core.gpu() if memory == "gpu" else -1

    def barrier(self, *, stream: object = None, timeout: Time | None = None) -> None:
        self._core.barrier(timeout, None if stream is None else self._given(stream))

    def all_reduce(
        self,
        array: Array,
        op: Literal["sum", "min", "max"] = "sum",
        *,
        stream: object = None,
        timeout: Time | None = None,
    ) -> None:
        """In place, on up to 4,096 bytes of 32- or 64-bit numbers, which need not be registered."""
        place = None if stream is None else self._given(stream)
        self._core.all_reduce(array, choose("op", op, _REDUCTIONS), timeout, place)

    def check(self) -> None:
        """Raises if a call has failed."""
        self._core.check()

    def device_handle(self) -> DeviceHandle:
        """A `wv::DeviceCollectives`, as a kernel's argument."""
        return device_handle(self._core.device(), self._core)

    def _given(self, stream: object) -> _streams.Stream:
        if self._gpu < 0:
            raise ValueError('collectives with memory="host" take no stream')
        return _streams.given(stream, self._gpu)

    def _resources(self) -> tuple[_core.Resource, ...]:
        return (self._core,)
