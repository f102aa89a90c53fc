"""What a kernel of the application's needs to use the device API."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _core

if TYPE_CHECKING:
    import numpy

DeviceHandle: TypeAlias = "numpy.ndarray[Any, numpy.dtype[numpy.void]]"
"""One opaque element, which CuPy passes to a kernel by value. `tobytes()` gives its bytes."""


def get_include() -> str:
    """The folder that holds warpverbs/device.hpp and the other headers."""
    return str(Path(__file__).with_name("include"))


def get_library_dir() -> str:
    """The folder of libwarpverbs.so, for extensions that call the host API."""
    return str(Path(__file__).with_name("lib"))


def nvcc_options() -> tuple[str, ...]:
    """For `cupy.RawKernel(..., backend="nvcc")`. NVRTC cannot compile the headers."""
    return "-std=c++17", f"-I{get_include()}"


class _Bytes(bytes):
    claim: _core.GpuClaim | None


def device_handle(data: bytes, owner: _core.Resource | None) -> DeviceHandle:
    import numpy

    base = _Bytes(data)
    base.claim = None if owner is None else _core.GpuClaim(owner)
    return numpy.frombuffer(base, dtype=f"V{len(data)}")
