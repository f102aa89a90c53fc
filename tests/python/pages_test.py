"""Thousands of scattered pages in one call."""

import numpy as np
import pytest

import warpverbs as wv
from support import Pair, random_bytes, released, words

PAGES, MOVED = 3000, 2000


def some_pages(seed, dtype=np.int64):
    return np.random.default_rng(seed).permutation(PAGES)[:MOVED].astype(dtype)


def expected(data, to, source):
    cache = np.zeros_like(data)
    cache[to] = data[source]
    return cache


@pytest.fixture(params=["roce", "local"])
def pair(request):
    with Pair(path=request.param) as made:
        yield made


@pytest.fixture
def data():
    return random_bytes(PAGES * 5000).reshape(PAGES, 2, 2500)


def test_the_host_pushes_and_pulls_over_every_queue(pair, data):
    (out, back), to, source = pair.groups(), some_pages(1), some_pages(2, np.int32)
    _data, pulled = pair.a.register(data), pair.a.register(np.zeros_like(data))
    pushed, ready = pair.b.register(np.zeros_like(data)), pair.b.register(words())
    out.write_pages(pushed.remote(), to, data, source, then_add=(ready.remote(), 1))
    back.wait_signal(ready, 1, timeout=0)
    assert np.array_equal(pushed.array, expected(data, to, source))
    out.read_pages(pulled, source.tolist(), pushed.remote(), to, then_set=(ready.remote(), 7))
    assert np.array_equal(pulled.array, expected(data, source, source))
    out.write_pages(pushed.remote(), [], data, range(0), then_add=(ready.remote(), 1))
    assert ready.array[0] == 8
    assert all(queue.counters()["bytes_sent"] > MOVED * 1000 for queue in out.queues)
    assert {queue.info().lane for queue in out.queues} == {0, 1}


def test_a_whole_write_and_a_whole_read_are_shared_out(pair, data):
    out, _back = pair.groups()
    _data, pulled = pair.a.register(data), pair.a.register(np.zeros_like(data))
    pushed, ready = pair.b.register(np.zeros_like(data)), pair.b.register(words())
    out.write(pushed.remote(), data, then_add=(ready.remote(), 1))
    out.read(pulled, pushed.remote(), then_add=(ready.remote(), 1))
    assert np.array_equal(pulled.array, data) and ready.array[0] == 2
    assert all(queue.counters()["bytes_sent"] > data.nbytes // 8 for queue in out.queues)
    with pytest.raises(ValueError, match="do not fit in a target of 5000"):
        out.read(pulled.array[0], pushed.remote())


def test_a_whole_write_may_be_longer_than_one_operation():
    size = (2 << 30) + 5000
    source, marks = np.zeros(size, np.uint8), [0, 1 << 30, (2 << 30) - 1, 2 << 30, size - 1]
    source[marks] = range(1, 6)
    with Pair() as pair:
        out, _back = pair.groups()
        target, ready = pair.b.register(np.zeros(size, np.uint8)), pair.b.register(words())
        with pair.a.register(source):
            out.write(target.remote(), source, then_add=(ready.remote(), 1))
        assert (target.array[marks].tolist(), ready.array[0]) == ([1, 2, 3, 4, 5], 1)


def test_so_may_a_whole_read_on_a_stream(pair, cuda_torch):
    (out, _back), size = pair.groups(), (2 << 30) + 5000
    there = cuda_torch.arange(size // 8, device="cuda")
    source, target = pair.b.register(there), pair.a.register(cuda_torch.zeros_like(there))
    on = out.on(cuda_torch.cuda.Stream())
    on.read(target, source.remote())
    on.synchronize()
    assert cuda_torch.equal(target.array, there)


@pytest.mark.parametrize("indices_on", ["host", "gpu"])
@pytest.mark.parametrize("caller", ["host", "stream"])
def test_gpu_pages_by_push_and_pull(pair, gpu, data, caller, indices_on):
    (out, back), to, source = pair.groups(), some_pages(1), some_pages(2, np.int32)
    cache, pulled = (pair.a.register(gpu.array(each)) for each in (data, np.zeros_like(data)))
    pushed, ready = (pair.b.register(gpu.array(each)) for each in (np.zeros_like(data), words()))
    first, second = (gpu.array(each) if indices_on == "gpu" else each for each in (to, source))
    sender, receiver = out.on(gpu.stream()), back.on(gpu.stream())
    poster = sender if caller == "stream" else out
    poster.write_pages(pushed.remote(), first, cache, second, then_add=(ready.remote(), 1))
    receiver.consume(ready)
    receiver.synchronize()
    assert np.array_equal(gpu.read(pushed.array), expected(data, to, source))
    poster.read_pages(pulled, second, pushed.remote(), first, then_add=(ready.remote(), 1))
    receiver.wait_signal(ready, 1)
    receiver.synchronize()
    sender.synchronize()
    assert np.array_equal(gpu.read(pulled.array), expected(data, source, source))


def test_a_graph_moves_the_pages_that_its_indices_name_at_each_replay(pair, gpu, data):
    (out, _back), stream = pair.groups(), gpu.stream()
    cache, target = (
        pair.a.register(gpu.array(data)),
        pair.b.register(gpu.array(np.zeros_like(data))),
    )
    source, on = gpu.array(some_pages(0)), out.on()
    replay = gpu.capture(
        stream, lambda: on.write_pages(target.remote(), some_pages(9).tolist(), cache, source)
    )
    for seed in (1, 2):
        gpu.upload(source, some_pages(seed), stream)
        replay()
        out.on(stream).synchronize()
        assert np.array_equal(
            gpu.read(target.array), expected(data, some_pages(9), some_pages(seed))
        )


def test_a_bad_index_on_the_gpu_fails_the_group_and_sends_no_signal(pair, gpu, data):
    (out, _back), pages = pair.groups(), some_pages(1)
    cache, target = pair.a.register(gpu.array(data)), pair.b.register(gpu.array(data))
    ready, on = pair.b.register(words()), out.on(gpu.stream())
    pages[MOVED // 2] = PAGES
    arguments = target.remote(), gpu.array(pages), cache, some_pages(2)
    with pytest.raises(IndexError, match="3000 of the remote"):
        out.write_pages(*arguments)
    with pytest.raises(IndexError, match="3000 of the local"):
        on.write_pages(target.remote(), some_pages(2), cache, pages)
    on.write_pages(*arguments, then_add=(ready.remote(), 1))
    with pytest.raises(wv.Error, match="out_of_range"):
        on.synchronize()
    assert (ready.array[0], out.status) == (0, "out_of_range")


def test_a_stream_keeps_its_latest_indices_and_lets_go_of_earlier_ones(pair, gpu, data):
    (out, _back), stream = pair.groups(), gpu.stream()
    cache, target = pair.a.register(gpu.array(data)), pair.b.register(gpu.array(0 * data))
    on, alive, scratch = out.on(stream), [], gpu.array(words())
    indices = [gpu.array(np.array([page])) for page in range(3)]
    gpu.upload(scratch, words(), stream, delay_ms=100)
    while indices:
        alive.append(gpu.watch(indices[-1]))
        on.write_pages(target.remote(), indices[-1], cache, indices.pop())
    on.synchronize()
    assert np.array_equal(gpu.read(target.array), expected(data, [0, 1, 2], [0, 1, 2]))
    assert released(pair.a, lambda: alive[0]() or alive[1]())
    del on
    assert released(pair.a, alive[2])
