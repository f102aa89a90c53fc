"""CUDA streams of PyTorch, CuPy and anything else with `__cuda_stream__`."""

from collections.abc import Callable
from typing import Any

from . import _core

Stream = tuple[int, int, object]
"""Its address, its GPU, and what keeps it alive."""

current: Callable[[int], Stream] = _core.current_stream
"""PyTorch's current stream on a GPU, or where that is the default one, CuPy's."""


def cupy_stream(cupy: Any, gpu: int) -> Stream:
    stream = cupy.cuda.get_current_stream(gpu)
    return stream.ptr, gpu, stream


def given(stream: Any, gpu: int) -> Stream:
    if hasattr(stream, "__cuda_stream__"):
        address = stream.__cuda_stream__()[1]
    elif hasattr(stream, "cuda_stream"):
        address = stream.cuda_stream
    elif type(stream).__module__.startswith("cupy") and hasattr(stream, "synchronize"):
        address = stream.ptr
    else:
        raise TypeError(
            "a stream must be PyTorch's or CuPy's, or have __cuda_stream__, and "
            f"{type(stream).__name__} is none of these"
        )
    device = getattr(stream, "device_index", getattr(stream, "device_id", gpu))
    if device not in (gpu, -1, None):
        raise ValueError(f"wrong device: the stream is on GPU {device}, and the NIC serves {gpu}")
    return int(address), gpu, stream


def resolve(stream: object, gpu: int) -> Stream:
    return current(gpu) if stream is None else given(stream, gpu)


def asker_for(torch: Any) -> Callable[[int], int] | None:
    """What gives PyTorch's current stream, once it uses CUDA."""
    if not torch.cuda.is_initialized():
        return None
    # The public call builds a Stream object, which takes over a microsecond.
    raw = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return raw or (lambda gpu: torch.cuda.current_stream(gpu).cuda_stream)
