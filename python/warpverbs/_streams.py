"""CUDA streams of PyTorch, CuPy and anything else with `__cuda_stream__`."""

import sys
from typing import Any

Stream = tuple[int, int, object]
"""Its address, its GPU, and what keeps it alive."""


def current(gpu: int) -> Stream:
    """PyTorch's current stream, or where that is the default one, CuPy's."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        # The public call builds a Stream object, which takes over a microsecond.
        raw = getattr(torch._C, "_cuda_getCurrentRawStream", None)
        address = raw(gpu) if raw else torch.cuda.current_stream(gpu).cuda_stream
        if address:
            return address, gpu, None
    cupy = sys.modules.get("cupy")
    if cupy is not None:
        stream = cupy.cuda.get_current_stream(gpu)
        return stream.ptr, gpu, stream
    return 0, gpu, None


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
