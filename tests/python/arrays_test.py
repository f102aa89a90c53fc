"""Arrays are used in place, by every protocol, and cannot move while they are registered."""

import array
import ctypes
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


@pytest.mark.parametrize("view", ["values[2:]", "values.data", "np.asarray(values.data)"])
def test_numpy_cannot_be_forced_to_resize_what_is_registered(nic, view):
    values = np.zeros(8)
    with nic.register(eval(view)), pytest.raises(ValueError, match="cannot resize"):
        values.resize(10**6, refcheck=False)
    values.resize(10**6, refcheck=False)


def test_nor_can_the_buffer_behind_a_registered_array_go(nic):
    growing, mapped = bytearray(8), mmap.mmap(-1, 8)
    for buffer, move in [(growing, growing.clear), (mapped, mapped.close)]:
        with nic.register(np.ndarray(8, "u1", buffer)), pytest.raises(BufferError):
            move()


def test_a_structure_that_holds_objects_is_refused(nic):
    def structure(kind):
        return type("Record", (ctypes.Structure,), {"_fields_": [("Offset", kind)]})()

    assert nic.register(structure(ctypes.c_int64)).nbytes == 8
    with pytest.raises(ValueError, match="Python objects"):
        nic.register(structure(ctypes.py_object))


@pytest.mark.parametrize("kind", ["numpy", "bytearray", "torch"])
def test_the_commonest_arrays_are_posted_without_the_slow_checks(pair, request, monkeypatch, kind):
    make = {"numpy": np.array, "bytearray": bytearray}.get(kind)
    source = (make or request.getfixturevalue("torch").from_numpy)(random_bytes(500))
    _region, target = pair.a.register(source), pair.b.register(np.zeros(500, np.uint8))
    monkeypatch.delattr(wv._arrays, "view_of")
    pair.out.write(target.remote(), source).wait()
    assert np.array_equal(target.array, random_bytes(500))


@pytest.mark.parametrize("kind", ["numpy", "torch"])
def test_they_are_also_reduced_and_stored_and_number_pages(request, monkeypatch, tmp_path, kind):
    make = np.asarray if kind == "numpy" else request.getfixturevalue("torch").from_numpy
    if kind == "torch" and not hasattr(make(np.zeros(1)), "__dlpack_c_exchange_api__"):
        pytest.skip("this PyTorch is older than 2.10")
    values = np.array([[1, 2], [3, 4]])
    array, numbers = make(values), make(np.array([0, 1], np.int32))
    monkeypatch.delattr(wv._arrays, "view_of")
    with wv.World() as world, wv.Storage() as storage:
        window, file = world.expose(array), storage.open(tmp_path / "row", "create")
        world.connect_group(0).write_pages(window.remote(), numbers[1:], array, numbers[:1])
        wv.Collectives(world, "host").all_reduce(array)
        file.write(array[1])
        file.read(array[0, :1], 8)
    assert values.tolist() == [[2, 2], [1, 2]]


@pytest.mark.parametrize("kind", ["ctypes", "torch"])
@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_a_read_only_mapping_that_claims_to_be_writable_is_no_target(request, tmp_path, kind):
    np.save(path := tmp_path / "constant.npy", np.zeros(8))
    mapped = np.load(path, mmap_mode="r")
    if kind == "torch":
        target = request.getfixturevalue("torch").from_numpy(mapped)
    else:
        target = (ctypes.c_double * 8).from_address(mapped.ctypes.data)
    with wv.World() as world, wv.Storage() as storage:
        for fill_it in (wv.Collectives(world, "host").all_reduce, storage.open(path).read):
            with pytest.raises(ValueError, match="read-only"):
                fill_it(target)


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float8_e4m3fn", "complex128"])
def test_a_view_of_a_tensor_is_posted_with_exactly_its_bytes(pair, torch, dtype):
    data, inbox = random_bytes(1024), pair.b.register(bytearray(1024))
    _region, tensor = pair.a.register(data), torch.from_numpy(data).view(getattr(torch, dtype))
    for view, start in [(tensor.view(4, 2, -1)[1:3], 256), (tensor[1], tensor.element_size())]:
        ticket = pair.back.receive(inbox)
        pair.out.send(view)
        assert inbox.array[: ticket.wait().nbytes] == data[start:][: view.nbytes].tobytes()


def test_a_view_is_found_among_regions_of_any_size(pair):
    data, target = random_bytes(5000), pair.b.register(np.zeros(300, np.uint8))
    _regions = [pair.a.register(data[at : at + 4]) for at in range(0, 5000, 100)]
    with pair.a.register(data[:4095]):
        for at in (0, 2049, 3795):
            pair.out.write(target.remote(), data[at : at + 300]).wait()
            assert np.array_equal(target.array, data[at : at + 300])
        with pytest.raises(ValueError, match="not registered"):
            pair.out.write(target.remote(), data[3796:4096])


@pytest.mark.parametrize("place", ["host", "stream"])
def test_a_post_follows_the_stream_that_the_cuda_array_interface_names(pair, gpu, place):
    source, target = gpu.array(np.zeros(500, np.uint8)), pair.b.register(np.zeros(500, np.uint8))
    _region, on, stream = pair.a.register(source), pair.out.on(), gpu.stream()
    gpu.upload(source, random_bytes(500), stream, delay_ms=100)
    wrapped = OnlyCudaInterface(source, stream=wv._streams.given(stream, 0)[0])
    poster = on if place == "stream" else pair.out
    poster.write(target.remote(), wrapped)
    poster.wait_all()
    on.synchronize()
    assert np.array_equal(target.array, random_bytes(500))


def test_a_dlpack_producer_is_told_the_current_stream(nic, gpu):
    told, stream = [], gpu.stream()

    class Producer(OnlyDlpack):
        def __dlpack__(self, stream, **options):
            told.append(stream)
            return super().__dlpack__(**options)

    nic.register(Producer(np.zeros(0), device=2))
    with gpu.current(stream):
        nic.register(Producer(np.zeros(0), device=2))
    assert told == [1, wv._streams.given(stream, 0)[0]]


def test_the_cuda_array_interface(pair, gpu):
    target = gpu.array(np.zeros((8, 1, 1000), np.uint8))
    wrapped = OnlyCudaInterface(target, strides=(1000, 5, 1), stream=1)
    assert pair.b.register(wrapped).memory == "gpu"
    fill(pair, wrapped, random_bytes(8000))
    assert np.array_equal(gpu.read(target).ravel(), random_bytes(8000))
    assert pair.b.info().gpu == 0
    assert pair.b.register(OnlyCudaInterface(target, shape=(0,), data=(None, 0))).nbytes == 0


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


def test_views_of_a_registered_tensor_are_checked_at_each_post(pair, torch):
    whole, target = torch.ones(64, dtype=torch.complex64), pair.b.register(np.zeros(128, "f4"))
    _region = pair.a.register(whole)
    for view, cause in [
        (whole[::2], "not contiguous"),
        (whole.conj(), "conjugated"),
        (whole.conj().imag.as_strided((64,), (1,)), "negated"),
    ]:
        with pytest.raises(ValueError, match=cause):
            pair.out.write(target.remote(), view)
    with pytest.raises(ValueError, match="not contiguous"):
        pair.out.write(target.remote(), whole.to_sparse())
    pair.out.write(target.remote(), whole[:0]).wait()
    pair.out.write(target.remote(), whole.as_strided((1, 40), (7, 1), 24)).wait()
    assert target.array.tolist() == [1, 0] * 40 + [0] * 48


def test_a_tensor_whose_storage_was_freed_is_refused(pair, torch):
    part = torch.zeros(64)[8:]
    part.untyped_storage().resize_(0)
    for call in (pair.out.send, pair.a.register):
        with pytest.raises(ValueError, match="storage has been shrunk"):
            call(part)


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


def test_cupy_arrays_number_pages_and_go_to_files(pair, cupy, tmp_path):
    (out, _back), rows = pair.groups(), cupy.arange(300.0).reshape(3, 100)
    _rows, target = pair.a.register(rows), pair.b.register(cupy.zeros_like(rows))
    numbers = cupy.arange(3, dtype="i4")
    out.write_pages(target.remote(), numbers[:2], rows, cupy.array([2, 0]))
    with pytest.raises(TypeError, match="not uint32"):
        out.write_pages(target.remote(), numbers.view("u4"), rows, numbers)
    with wv.Storage() as storage:
        storage.open(tmp_path / "rows", "create").write(target.array[:2])
    assert np.fromfile(tmp_path / "rows").tolist() == [*range(200, 300), *range(100)]
