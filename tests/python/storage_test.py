"""Files and remote namespaces."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import warpverbs as wv
from support import ends_by_ctrl_c, random_bytes, run_script, soon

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


@pytest.mark.parametrize(
    "ending",
    ["batch.close()", "file.close()", "storage.close()", "del batch; file.close()", "exit"],
)
def test_a_batch_finishes_its_writes_however_it_ends(tmp_path, ending):
    path, pieces = tmp_path / "written", 64
    output = run_script(f"""
        storage = wv.Storage(threads=1)
        file, piece = storage.open({str(path)!r}, "create"), b"x" * 300_000
        batch = storage.submit(writes=[(file, piece, len(piece) * at) for at in range({pieces})])
        {"sys.exit()" if ending == "exit" else ending}
        os._exit(0)
    """)
    assert (output, path.read_bytes().count(b"x")) == ("", pieces * 300_000)


def test_a_failed_write_that_nothing_waited_for_gives_a_warning(storage, path):
    file = storage.open(path)
    with pytest.warns(RuntimeWarning, match="1 of an IoBatch's 1 writes failed"):
        storage.submit([(file, bytearray(8), 0)], [(file, b"refused", 0)]).close()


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
            file, part = storage.connect("127.0.8.1"), np.zeros(5000, np.uint8)
            target.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, target.pid, os.WSTOPPED)
            with ends_by_ctrl_c():
                file.read(part)
            with soon(lambda: target.send_signal(signal.SIGCONT)):
                file.read(part, 7)
            storage.close()
        finally:
            target.send_signal(signal.SIGCONT)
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


def test_each_of_many_requests_on_a_stream_has_its_own_result(storage, path, cuda_torch, gpu):
    on, part = storage.open(path).on(gpu.stream()), gpu.array(np.zeros(8, np.uint8))
    requests = [on.read(part, SIZE if number == 300 else 0) for number in range(600)]
    with pytest.raises(wv.Error, match="end_of_file"):
        on.synchronize()
    assert [number for number, each in enumerate(requests) if each.status != "ok"] == [300]
    requests[301].check()
