"""Files and remote namespaces."""

import subprocess
import sys

import numpy as np
import pytest

import warpverbs as wv
from support import random_bytes

SIZE = 5_000_000


@pytest.fixture
def storage():
    with wv.Storage() as made:
        yield made


@pytest.fixture
def path(tmp_path):
    random_bytes(SIZE).tofile(made := tmp_path / "dätä \udcff.bin")
    return made


@pytest.mark.parametrize("size", [0, 1, 70_001, 3_000_001])
@pytest.mark.parametrize("direct", [False, True])
def test_reads_and_writes_at_any_offset(storage, path, size, direct):
    file, part = storage.open(path, "read_write", direct=direct), np.zeros(size, np.uint8)
    file.read(part, 13)
    assert np.array_equal(part, random_bytes(SIZE)[13 : 13 + size])
    file.write(part, SIZE)
    file.flush()
    assert (file.nbytes, file.info().name) == (SIZE + size, str(path))
    assert path.read_bytes()[SIZE:] == part.tobytes()


def test_a_batch_keeps_its_arrays_and_names_its_failure(storage, path):
    file, other = storage.open(path), storage.open(path.with_name("new"), "create")
    rows = np.zeros((100, 1000), np.uint8)
    reads = [(file, row, 1000 * number) for number, row in enumerate(rows)]
    batch = storage.submit(reads, writes=[(other, random_bytes(SIZE), 0)])
    batch.wait()
    assert batch.done()
    assert np.array_equal(rows.ravel(), random_bytes(SIZE)[:100_000])
    assert path.with_name("new").read_bytes() == path.read_bytes()
    with pytest.raises(wv.Error, match="request 1: end_of_file after 5 bytes"):
        storage.submit([reads[0], (file, rows[1], SIZE - 5)]).wait()


def test_bad_input_is_refused_by_name(storage, path):
    file = storage.open(path)
    for call, cause in [
        (lambda: file.read(b"constant"), "read-only"),
        (lambda: file.read(np.zeros((2, 2)).T), "not contiguous"),
        (lambda: file.read(bytearray(1), -1), "offset must be"),
        (lambda: file.read(bytearray(SIZE + 1)), "end_of_file"),
        (lambda: file.write(b"x"), "read_only"),
        (lambda: storage.open(path.with_name("missing")), "No such file"),
        (lambda: storage.open(path, "w"), "mode must be one of"),
        (lambda: wv.Storage().submit([(file, bytearray(1), 0)]), "another Storage"),
    ]:
        with pytest.raises((ValueError, wv.Error), match=cause):
            call()
    batch = storage.submit([(file, bytearray(SIZE), 0)] * 20)
    storage.close()
    for call in (batch.wait, file.flush, file.info, lambda: file.read(bytearray(1))):
        with pytest.raises(wv.ClosedError):
            call()


def test_a_remote_namespace(storage, tmp_path):
    random_bytes(1 << 20).tofile(path := tmp_path / "served")
    command = [sys.executable, "-m", "warpverbs", "serve", "--listen", "127.0.8.1", path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as target:
        try:
            assert any("serving" in line for line in target.stderr)
            storage.connect("127.0.8.1").read(part := np.zeros(5000, np.uint8), 7)
            storage.close()
        finally:
            target.terminate()
    assert np.array_equal(part, random_bytes(1 << 20)[7:5007])


def test_gpu_memory_from_the_host_and_in_a_graph(storage, path, cuda_torch, gpu):
    file, stream, data = storage.open(path, "read_write"), gpu.stream(), random_bytes(SIZE)
    whole, part = gpu.array(np.zeros(SIZE, np.uint8)), gpu.array(np.zeros(9001, np.uint8))
    file.read(whole)
    assert np.array_equal(gpu.read(whole), data)
    on, requests = file.on(stream), []
    replay = gpu.capture(stream, lambda: requests.append(on.read(part, 3)))
    replay()
    on.write(part, SIZE)
    on.flush()
    on.synchronize()
    assert (requests[0].status, path.read_bytes()[SIZE:]) == ("ok", data[3:9004].tobytes())
    on.read(whole, SIZE)
    with pytest.raises(wv.Error, match="end_of_file"):
        on.synchronize()
