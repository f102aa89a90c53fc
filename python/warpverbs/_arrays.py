"""Where an array's bytes are. Nothing here copies, and no array library is imported."""

import math
import re
import sys
from typing import Any, NamedTuple

from . import _core, _streams

Array = Any
"""A PyTorch tensor, or anything with DLPack, the CUDA array interface or the buffer protocol."""

_DLPACK_HOST = {1, 3}
_DLPACK_GPU = {2, 13}
_LEGACY_STREAM = 1


class View(NamedTuple):
    address: int
    nbytes: int
    readonly: bool
    on_gpu: bool
    owner: object
    """Keeps the memory alive."""


def view_of(array: Array) -> View:
    """Raises unless the array is one block of plain bytes, in C order.

    If its library names the stream that prepares it, the current stream is put behind that.
    """
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return _of_tensor(array)
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is not None:
        return _of_cuda_interface(array, interface)
    buffer = _core.describe_buffer(array)
    if buffer is not None:
        address, nbytes, contiguous, readonly = buffer
        if not contiguous:
            raise _not_contiguous()
        return View(address, nbytes, readonly, False, array)
    if hasattr(array, "__dlpack__"):
        return _of_dlpack(array)
    raise TypeError(
        "expected an array with DLPack, the CUDA array interface or the buffer protocol, "
        f"not {type(array).__name__}"
    )


def describe(array: Array, holds: bool) -> tuple[int, int, bool, int, str, object]:
    """The binding calls this for the arrays that it does not know. The fourth field is the GPU."""
    view = _hold(array) if holds else view_of(array)
    gpu = _gpu_of(view) if view.on_gpu and view.nbytes else -1
    return view.address, view.nbytes, view.readonly, gpu, type_name(array), view.owner


def bytes_of(data: Array) -> bytes:
    if type(data) is bytes:
        return data
    refuse_objects(data)
    return bytes(memoryview(data))


def _hold(array: Array) -> View:
    """Like `view_of`, with an owner that also stops the memory from moving, where one can."""
    view = view_of(array)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        alias = array.detach()
        if not view.on_gpu and view.nbytes:
            # PyTorch refuses to resize memory that NumPy has seen.
            alias.as_strided((view.nbytes // alias.element_size(),), (1,)).view(torch.uint8).numpy()
        return view._replace(owner=alias)
    if view.on_gpu or id(view.owner) != id(array):
        return view
    refuse_objects(array)
    try:
        export = memoryview(array)
    except ValueError:  # NumPy has no format for some types, and guards its memory by itself.
        return view
    if "O" in re.sub(":[^:]*:", "", export.format):  # Without the names of fields.
        raise _holds_objects()
    return view._replace(owner=export)


def refuse_objects(array: Array) -> None:
    if getattr(getattr(array, "dtype", None), "hasobject", False):
        raise _holds_objects()


def _gpu_of(view: View) -> int:
    gpu = _core.gpu_of(view.address)
    if gpu < 0:
        raise ValueError(f"wrong device: CUDA does not know the memory at {view.address:#x}")
    return gpu


def type_name(array: Array) -> str:
    """Such as "float32", whatever the library."""
    dtype = getattr(array, "dtype", None)
    if dtype is None or not getattr(dtype, "isnative", True):
        return f"{type(array).__name__} of {dtype}"
    return str(dtype).removeprefix("torch.")


def _not_contiguous() -> ValueError:
    return ValueError("the array is not contiguous in C order; use a contiguous one")


def _holds_objects() -> ValueError:
    return ValueError("the array holds Python objects, which cannot be moved as bytes")


def _of_tensor(tensor: Any) -> View:
    """Its DLPack refuses parameters, and tensors on any GPU but the current one."""
    on_gpu = tensor.is_cuda
    if not on_gpu and not tensor.is_cpu:
        raise ValueError(f"wrong device: the tensor is on {tensor.device}, not on cpu or cuda")
    try:
        address, nbytes, contiguous = tensor.data_ptr(), tensor.nbytes, tensor.is_contiguous()
    except RuntimeError as error:
        raise ValueError(f"the tensor is not contiguous in plain memory: {error}") from None
    if not contiguous or tensor.is_nested:
        raise _not_contiguous()
    if nbytes and (not address or _end_of(tensor) > tensor.untyped_storage().nbytes()):
        raise ValueError("the tensor has no memory of its own, or its storage has been shrunk")
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError("the tensor is a conjugated or negated view; call resolve_conj or clone")
    return View(address, nbytes, False, on_gpu, tensor)


def _end_of(tensor: Any) -> int:
    return int(tensor.storage_offset() * tensor.element_size() + tensor.nbytes)


def _of_cuda_interface(array: Array, interface: dict[str, Any]) -> View:
    kind = re.match(r".([^OU])(\d+)", interface["typestr"])
    if kind is None or interface.get("mask") is not None:
        raise ValueError("the array has a mask, or a type that cannot be moved as bytes")
    shape, strides, step = interface["shape"], interface.get("strides"), int(kind[2])
    nbytes = step * math.prod(shape)
    if strides is not None and nbytes:
        for length, stride in zip(reversed(shape), reversed(strides), strict=True):
            if length != 1 and stride != step:
                raise _not_contiguous()
            step *= length
    address, readonly = interface["data"]
    view = View(int(address or 0), int(nbytes), bool(readonly), True, array)
    if nbytes and (preparing := interface.get("stream")) is not None:
        current = _streams.current(_gpu_of(view))
        if preparing != (current[0] or _LEGACY_STREAM):
            _core.order_after(current, (preparing, current[1], None))
    return view


def _of_dlpack(array: Array) -> View:
    device, number = map(int, array.__dlpack_device__())
    on_gpu = device in _DLPACK_GPU
    if not on_gpu and device not in _DLPACK_HOST:
        raise ValueError(f"wrong device: DLPack's type {device} is neither the CPU nor a CUDA GPU")
    stream = (_streams.current(number)[0] or _LEGACY_STREAM) if on_gpu else None
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
    except TypeError:  # From before DLPack 1.0.
        capsule = array.__dlpack__(stream=stream)
    address, nbytes, contiguous, readonly, owner = _core.describe_dlpack(capsule)
    if not contiguous:
        raise _not_contiguous()
    return View(address, nbytes, readonly, on_gpu, owner)
