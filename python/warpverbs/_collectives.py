"""A barrier and a small all-reduce over the data path."""

from typing import Literal

from . import _arrays, _core, _streams
from ._arrays import Array
from ._closing import Closable
from ._kernels import DeviceHandle, device_handle
from ._settings import Time
from ._world import World

MAX_BYTES = 4096
# Both are in the order of the library's enumerations.
_TYPES = ("int32", "uint32", "float32", "int64", "uint64", "float64")
_REDUCTIONS = ("sum", "min", "max")


class Collectives(Closable):
    """Making it is a collective call of the world. All ranks then make the same calls in order.

    With `memory="gpu"` they hold a stream, by default the current one, and may be captured; `check`
    after synchronising. With "host" they block. A failure sticks.
    """

    def __init__(
        self, world: World, memory: Literal["gpu", "host"] = "gpu", timeout: Time | None = None
    ) -> None:
        if memory not in ("gpu", "host"):
            raise ValueError(f'memory must be "gpu" or "host", not {memory!r}')
        self._core = _core.make_collectives(world._core, memory == "gpu", timeout)
        self._gpu = world._core.gpu() if memory == "gpu" else -1
        self._latest: tuple[Array, int, _core.Span] | None = None

    def barrier(self, *, stream: object = None, timeout: Time | None = None) -> None:
        self._core.reduce(None, 0, 0, timeout, self._place(stream))

    def all_reduce(
        self,
        array: Array,
        op: Literal["sum", "min", "max"] = "sum",
        *,
        stream: object = None,
        timeout: Time | None = None,
    ) -> None:
        """In place, on up to 4,096 bytes of 32- or 64-bit numbers, which need not be registered."""
        if op not in _REDUCTIONS:
            raise ValueError(f"op must be one of {', '.join(_REDUCTIONS)}, not {op!r}")
        if (name := _arrays.type_name(array)) not in _TYPES:
            raise TypeError(f"an all-reduce takes {', '.join(_TYPES)}, not {name}")
        view = _arrays.view_of(array)
        if view.readonly:
            raise ValueError("the array is read-only, and an all-reduce works in place")
        if view.nbytes > MAX_BYTES:
            raise ValueError(f"an all-reduce takes at most {MAX_BYTES} bytes, not {view.nbytes}")
        if view.address % (4 if name.endswith("32") else 8):
            raise ValueError("the array must be aligned to the size of its elements")
        place = self._place(stream)
        if view.nbytes and (_arrays.gpu_of(view) if view.on_gpu else -1) != self._gpu:
            where = f"GPU {self._gpu}" if place else "the host"
            raise ValueError(f"wrong device: these collectives take arrays on {where}")
        # A loop over one array then costs its stream no events.
        latest = self._latest
        if not latest or latest[0] is not array or (latest[1], latest[2].nbytes) != view[:2]:
            latest = array, view.address, _core.keep(view.address, view.nbytes, view.owner)
            self._latest = latest
        self._core.reduce(latest[2], _TYPES.index(name), _REDUCTIONS.index(op), timeout, place)

    def check(self) -> None:
        """Raises if a call has failed."""
        self._core.check()

    def device_handle(self) -> DeviceHandle:
        """A `wv::DeviceCollectives`, as a kernel's argument."""
        return device_handle(self._core.device(), self._core)

    def _place(self, stream: object) -> _streams.Stream | None:
        if self._gpu >= 0:
            return _streams.resolve(stream, self._gpu)
        if stream is not None:
            raise ValueError('collectives with memory="host" take no stream')
        return None

    def _resources(self) -> tuple[_core.Resource, ...]:
        return (self._core,)
