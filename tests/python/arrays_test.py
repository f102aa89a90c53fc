"""Arrays are used in place, by every protocol, and cannot move while they are registered."""

import array
import gc
import mmap
import weakref

import numpy as np
import pytest

import warpverbs as wv
from support import random_bytes, run_script


class OnlyDlpack:
    def __init__(self, values, device=1):
        self.values, self.device = values, device

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device, 0


class OldDlpack(OnlyDlpack):
    def __dlpack__(self, stream=None):
        return self.values.__dlpack__()


class OnlyCudaInterface:
    def __init__(self, owner, **changes):
        self.owner = owner
        self.__cuda_array_interface__ = owner.__cuda_array_interface__ | changes


def fill(pair, target, data):
    with pair.b.register(target) as region:
        assert region.nbytes == len(data)
        pair.out.write(region.remote(), pair.a.register(data)).wait()


@pytest.mark.parametrize("dtype", ["u1", "f2", ">i4", "c16", "M8[s]", "i4,f4", "?"])
@pytest.mark.parametrize("shape", [(), (0,), (3, 1, 5)])
def test_numpy_of_any_type_and_shape(pair, dtype, shape):
    target = np.zeros(shape, dtype)
    data = random_bytes(target.nbytes)
    fill(pair, target, data)
    assert target.tobytes() == data.tobytes()


@pytest.mark.parametrize("target", [bytearray(64), array.array("d", [0] * 8), mmap.mmap(-1, 64)])
def test_the_buffer_protocol(pair, target):
    fill(pair, target, random_bytes(64))
    assert bytes(target) == random_bytes(64).tobytes()


@pytest.mark.parametrize("wrapper", [OnlyDlpack, OldDlpack])
def test_dlpack(pair, wrapper):
    target = np.zeros((10, 10), np.uint8)
    fill(pair, wrapper(target[2:]), random_bytes(80))
    assert np.array_equal(target.ravel(), np.concatenate([np.zeros(20), random_bytes(80)]))


def test_dlpack_is_refused_when_strided_read_only_or_elsewhere(nic):
    with pytest.raises(ValueError, match="not contiguous"):
        nic.register(OnlyDlpack(np.zeros((4, 4)).T))
    with pytest.raises(ValueError, match="wrong device"):
        nic.register(OnlyDlpack(np.zeros(4), device=10))
    constant = OnlyDlpack(np.frombuffer(bytes(8)))
    with pytest.raises(ValueError, match="read-only"):
        nic.register(constant)
    assert nic.register(constant, wv.Access.REMOTE_READ).nbytes == 8


def test_dlpack_memory_lasts_exactly_as_long_as_its_region(nic):
    wrapper = OnlyDlpack(np.zeros(8))
    alive = weakref.ref(wrapper.values)
    region = nic.register(wrapper)
    del wrapper.values
    gc.collect()
    assert alive() is not None
    region.close()
    assert alive() is None


def test_a_registered_buffer_cannot_be_resized_or_unmapped(nic):
    growing, mapped, values = bytearray(8), mmap.mmap(-1, 8), np.zeros(8)
    regions = [nic.register(each) for each in (growing, mapped, values)]
    for move in (growing.clear, mapped.close, lambda: values.resize(10**6)):
        with pytest.raises((BufferError, ValueError)):
            move()
    regions[0].close()
    growing.clear()


def test_the_cuda_array_interface(pair, gpu):
    target = gpu.array(np.zeros((8, 1, 1000), np.uint8))
    wrapped = OnlyCudaInterface(target, strides=(1000, 5, 1), stream=1)
    assert pair.b.register(wrapped).memory == "gpu"
    fill(pair, wrapped, random_bytes(8000))
    assert np.array_equal(gpu.read(target).ravel(), random_bytes(8000))
    assert pair.b.info().gpu == 0


def test_a_bad_cuda_array_interface_is_refused(pair, gpu):
    target, on_host = gpu.array(np.zeros((4, 4), np.float32)), np.zeros(16, np.float32)
    address = target.__cuda_array_interface__["data"][0]
    for changes, cause in [
        ({"strides": (4, 16)}, "not contiguous"),
        ({"data": (address, True)}, "read-only"),
        ({"data": (on_host.ctypes.data, False)}, "wrong device"),
        ({"mask": target}, "mask"),
        ({"shape": (2**40,)}, "runs past"),
    ]:
        with pytest.raises((ValueError, wv.Error), match=cause):
            pair.a.register(OnlyCudaInterface(target, **changes))
    with pytest.raises(ValueError, match="not registered"):
        pair.out.send(target)


def test_gpu_calls_say_why_there_is_no_gpu():
    output = run_script("""
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        class Array:
            __cuda_array_interface__ = {"shape": (1,), "typestr": "<f4", "data": (4096, False)}
        nic = wv.Nic()
        for call in (lambda: nic.register(Array()), nic.create_queue().on):
            try:
                call()
            except (wv.Error, ValueError) as error:
                print(error)
    """)
    lines = output.splitlines()
    assert len(lines) == 2
    assert all("CUDA" in line or "driver" in line for line in lines)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "int64"])
def test_tensors_and_parameters(pair, torch, dtype):
    target = torch.zeros(6, 8, dtype=getattr(torch, dtype))
    if dtype == "bfloat16":
        target = torch.nn.Parameter(target)
    data = random_bytes(target[1:].nbytes)
    fill(pair, target[1:], data)
    assert target.detach()[1:].view(torch.uint8).numpy().tobytes() == data.tobytes()
    fill(pair, OnlyDlpack(target.detach()[:5]), data)
    assert target.detach()[:5].view(torch.uint8).numpy().tobytes() == data.tobytes()


def test_a_registered_tensor_keeps_its_memory(pair, torch):
    tensor, copied = torch.arange(1 << 20), torch.zeros(1 << 20, dtype=torch.int64)
    region = pair.b.register(tensor)
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.resize_(1 << 22)
    tensor.set_()
    pair.out.read(pair.a.register(copied), region.remote()).wait()
    assert torch.equal(copied, torch.arange(1 << 20))


def test_bad_tensors_are_refused(nic, torch):
    for tensor, cause in [
        (torch.zeros(4, 4).t(), "not contiguous"),
        (torch.zeros(1).expand(4), "not contiguous"),
        (torch.zeros(4).to_sparse(), "not contiguous"),
        (torch.zeros(4, device="meta"), "wrong device"),
        (torch.zeros(4, dtype=torch.complex64).conj(), "conjugated"),
    ]:
        with pytest.raises(ValueError, match=cause):
            nic.register(tensor)


def test_pinned_tensors_and_gpu_dlpack(pair, cuda_torch):
    assert pair.a.register(cuda_torch.zeros(8).pin_memory()).memory == "pinned"
    target = cuda_torch.zeros(5000, dtype=cuda_torch.uint8, device="cuda")
    fill(pair, OnlyDlpack(target, device=2), random_bytes(5000))
    assert np.array_equal(target.cpu().numpy(), random_bytes(5000))


def test_cupy(pair, cupy):
    target = cupy.zeros(5000, "u1")
    fill(pair, target[1000:], random_bytes(4000))
    fill(pair, OnlyDlpack(target[:1000], device=2), random_bytes(1000, 1))
    assert np.array_equal(target.get(), np.concatenate([random_bytes(1000, 1), random_bytes(4000)]))
    with pytest.raises(ValueError, match="not contiguous"):
        pair.a.register(target[::2])
