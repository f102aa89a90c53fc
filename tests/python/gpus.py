"""What tests need of a GPU, real or emulated."""

import contextlib
import ctypes
import functools
import os
import shutil
import sys
import types
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import warpverbs as wv
from support import HERE, ROOT, run


def skip(why):
    if os.environ.get("WARPVERBS_TEST_REQUIRE_GPU") == "1":
        pytest.fail(why)
    pytest.skip(why)


@functools.cache
def has_real_gpu():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return not hasattr(driver, "begin_capture") and driver.cuInit(0) == 0


def nvcc():
    found = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if found is None:
        pytest.skip("there is no nvcc")
    return found


def open_any(folder):
    if has_real_gpu():
        return RealGpu(pytest.importorskip("torch"))
    if os.environ.get("WARPVERBS_TEST_REQUIRE_GPU") == "1":
        pytest.fail("there is no GPU")
    includes = [wv.get_include(), ROOT / "src", ROOT / "tests", cuda_include()]
    library = folder / "libcuda.so.1"
    run(
        *["c++", "-std=c++20", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"],
        *[f"-I{path}" for path in includes],
        *[HERE / "emulated_driver.cpp", "-o", library],
    )
    return EmulatedGpu(library)


def cuda_include():
    for home in (Path(nvcc()).resolve().parents[1], Path("/usr/local/cuda"), Path("/usr")):
        if (home / "include/cuda.h").exists():
            return home / "include"
    pytest.skip("there is no cuda.h")


class RealGpu:
    """It launches no kernel but that of `delay`, since loading one waits for those that run."""

    def __init__(self, torch):
        self.torch = torch
        self.uploads = []
        torch.cuda._sleep(1)

    def array(self, values):
        array = self.torch.from_numpy(values).cuda()
        self.torch.cuda.current_stream().synchronize()
        return array

    def read(self, array):
        return array.cpu().numpy()

    def stream(self):
        return self.torch.cuda.Stream()

    def current(self, stream):
        return self.torch.cuda.stream(stream)

    def upload(self, array, values, stream, delay_ms=0):
        self.uploads.append(self.torch.from_numpy(values).pin_memory())
        with self.current(stream):
            self.torch.cuda._sleep(delay_ms * 1_500_000)
            array.copy_(self.uploads[-1], non_blocking=True)

    def capture(self, stream, enqueue):
        """Returns what replays it."""
        graph = self.torch.cuda.CUDAGraph()
        with self.torch.cuda.graph(graph, stream=stream):
            enqueue()

        def replay():
            with self.current(stream):
                graph.replay()

        return replay

    def watch(self, array):
        """Returns what tells whether its memory is still allocated."""
        storage = self.torch.multiprocessing.reductions.StorageWeakRef(array.untyped_storage())
        return lambda: not storage.expired()


class EmulatedArray:
    def __init__(self, driver, values):
        address = ctypes.c_void_p()
        driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(max(values.nbytes, 1)))
        weakref.finalize(self, driver.cuMemFree_v2, address).atexit = False
        memory = (ctypes.c_char * values.nbytes).from_address(address.value)
        self.contents = np.frombuffer(memory, values.dtype).reshape(values.shape)
        self.contents[...] = values
        self.shape, self.dtype = values.shape, values.dtype

    @property
    def __cuda_array_interface__(self):
        return self.contents.__array_interface__


class EmulatedStream:
    def __init__(self, driver):
        self.handle = ctypes.c_void_p()
        self.driver = driver
        driver.cuStreamCreateWithPriority(ctypes.byref(self.handle), 0, 0)
        self.ptr = self.handle.value
        weakref.finalize(self, driver.cuStreamDestroy_v2, self.handle).atexit = False

    def __cuda_stream__(self):
        return 0, self.ptr

    def synchronize(self):
        self.driver.cuStreamSynchronize(self.handle)


class EmulatedGpu:
    def __init__(self, library):
        self.library = library
        self.driver = ctypes.CDLL(str(library))
        self.driver.end_capture.restype = ctypes.c_void_p
        self.uploads = []

    def array(self, values):
        return EmulatedArray(self.driver, values)

    def read(self, array):
        return array.contents.copy()

    def stream(self):
        return EmulatedStream(self.driver)

    @contextlib.contextmanager
    def current(self, stream):
        """In the way of CuPy."""
        cupy = types.SimpleNamespace(cuda=mock.Mock(get_current_stream=lambda _: stream))
        sys.modules["cupy"] = cupy
        try:
            yield
        finally:
            del sys.modules["cupy"]

    def upload(self, array, values, stream, delay_ms=0):
        self.uploads.append(values)
        self.driver.delay(stream.handle, delay_ms)
        ends = (ctypes.c_void_p(each.ctypes.data) for each in (array.contents, values))
        self.driver.cuMemcpyHtoDAsync_v2(*ends, ctypes.c_size_t(values.nbytes), stream.handle)

    def capture(self, stream, enqueue):
        self.driver.begin_capture(stream.handle)
        try:
            with self.current(stream):
                enqueue()
        finally:
            graph = ctypes.c_void_p(self.driver.end_capture(stream.handle))

        def replay():
            self.driver.replay(graph, stream.handle)

        weakref.finalize(replay, self.driver.destroy_graph, graph).atexit = False
        return replay

    def watch(self, array):
        reference = weakref.ref(array)
        return lambda: reference() is not None
