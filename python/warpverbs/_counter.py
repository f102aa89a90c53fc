"""Counters, which trigger deferred work."""

from . import _core
from ._closing import Closable
from ._core import RemoteSpan
from ._kernels import DeviceHandle, device_handle
from ._settings import Time


class Counter(Closable):
    """A count that starts at zero and only rises, from `Nic.create_counter`.

    It fails when work that should have added to it does, and then keeps its value for good.
    """

    def __init__(self, core: _core.Counter) -> None:
        self._core = core

    @property
    def value(self) -> int:
        return self._core.value()

    @property
    def status(self) -> str:
        """It is "ok", or why it has failed."""
        return self._core.status()

    def add(self, count: int = 1) -> None:
        self._core.add(count)

    def wait(self, threshold: int, timeout: Time | None = None) -> None:
        """Blocks until it holds `threshold` or more, and raises if it fails below that."""
        self._core.wait(threshold, timeout)

    def abort(self) -> None:
        """Fails it."""
        self._core.abort()

    def remote(self) -> RemoteSpan:
        """What peers give to `then_add`."""
        return self._core.remote()

    def device_handle(self) -> DeviceHandle:
        """A `wv::DeviceCounter`, as a kernel's argument. The counter must be pinned."""
        return device_handle(self._core.device(), self._core)

    def _resources(self) -> tuple[_core.Resource, ...]:
        return (self._core,)
