"""Operations in stream order and in graphs, on a real GPU or the emulated driver."""

import gc
import sys
import types
import weakref

import numpy as np
import pytest

import warpverbs as wv
from gpus import EmulatedGpu
from support import (
    HERE,
    HOUR,
    Pair,
    ends_by_ctrl_c,
    in_threads,
    make_worlds,
    random_bytes,
    released,
    run_script,
    soon,
    words,
)


@pytest.fixture(params=["roce", "local"])
def pair(request, gpu):
    with Pair(path=request.param) as made:
        made.out.on(), made.back.on()
        yield made


def regions(gpu, nic, *values):
    return [nic.register(gpu.array(each)) for each in values]


def test_every_operation(pair, gpu):
    data, blank = random_bytes(300_000), np.zeros(300_000, np.uint8)
    source, copied, old = regions(gpu, pair.a, data, blank, words(2))
    target, inbox, word, ready, ticket, result = regions(
        gpu, pair.b, blank, blank, words(2), words(), words(2), words(2)
    )
    out, back = pair.out.on(gpu.stream()), pair.back.on(gpu.stream())
    back.receive(inbox, ticket=ticket)
    out.write(target.remote(), source.array)
    out.read(copied, target.remote())
    out.send(source.span(5, 1000), immediate=77)
    out.fetch_add(word.remote(), 4, out=old)
    out.compare_swap(word.remote(), 4, -9, out=old.span(8))
    out.write(word.remote().span(8), np.array([123]))
    out.signal(then_add=(ready.remote(), 3))
    out.wait_all()
    back.wait_signal(ready, 3)
    back.consume(ready, 2)
    back.wait_receive(ticket, out=result)
    back.wait_receives()
    out.synchronize()
    back.synchronize()
    assert np.array_equal(gpu.read(target.array), data)
    assert np.array_equal(gpu.read(copied.array), data)
    assert np.array_equal(gpu.read(inbox.array)[:1001], [*data[5:1005], 0])
    small = [list(gpu.read(each.array)) for each in (word, old, ready)]
    assert small == [[-9, 123], [0, 4], [1]]
    assert list(gpu.read(result.array) >> [32, 0]) == [77, 1000]


@pytest.mark.parametrize("place", ["stream", "host", "pages"])
def test_it_follows_the_current_stream(pair, gpu, place):
    (source,), there = regions(gpu, pair.a, np.zeros(5000, np.uint8)), np.zeros(5000, np.uint8)
    target, stream, on = pair.b.register(there), gpu.stream(), pair.out.on()
    gpu.upload(source.array, random_bytes(5000), stream, delay_ms=100)
    with gpu.current(stream):
        if place == "stream":
            on.write(target.remote(), source)
            on.wait_all()
            on.synchronize()
        elif place == "host":
            pair.out.write(target.remote(), source).wait()
        else:
            wv.QueueGroup([pair.out]).write_pages(
                target.remote(), [0], source, [0], page_bytes=5000
            )
    assert np.array_equal(there, random_bytes(5000))


def test_pytorchs_stream_comes_before_cupys_unless_it_is_the_default(monkeypatch):
    def fake(**fields):
        return types.SimpleNamespace(**fields)

    torch = types.ModuleType("torch")
    torch.cuda, torch._C = fake(is_initialized=lambda: True), fake()
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(
        sys.modules, "cupy", fake(cuda=fake(get_current_stream=lambda _: fake(ptr=9)))
    )
    torch._C._cuda_getCurrentRawStream = lambda gpu: 100 * gpu
    assert [wv._streams.current(gpu)[0] for gpu in (0, 1)] == [9, 100]


def test_a_graph_replays_a_sequence(pair, gpu):
    source, acknowledged = regions(gpu, pair.a, words(100), words())
    target, ready = regions(gpu, pair.b, words(100), words())
    first, second = gpu.stream(), gpu.stream()
    exchange = wv.Sequence(pair.a)
    exchange.on(pair.out).write(target.remote(), source, then_add=(ready.remote(), 1))
    exchange.wait_sources()
    exchange.on(pair.out).consume(acknowledged)
    replay = gpu.capture(first, exchange.enqueue)
    back = pair.back.on(second)
    for step in range(1, 4):
        gpu.upload(source.array, words(100) + step, first)
        replay()
        back.consume(ready)
        back.synchronize()
        assert np.array_equal(gpu.read(target.array), words(100) + step)
        back.signal(then_add=(acknowledged.remote(), 1))
        pair.out.on(first).synchronize()


def test_a_stream_triggers_deferred_work(pair, gpu):
    go, done = pair.a.create_counter("pinned"), pair.a.create_counter("pinned")
    (flag,), target = regions(gpu, pair.a, words()), pair.b.register(bytearray(2))
    pair.out.after(go, 2, completion=done).write(target.remote(), b"go")
    sequence, stream = wv.Sequence(pair.a), gpu.stream()
    sequence.add(go, 2)
    sequence.on(pair.out).wait_signal(pair.out.watch(done), 1)
    sequence.set(flag, 8)
    sequence.enqueue(stream)
    stream.synchronize()
    assert (target.array, gpu.read(flag.array)[0]) == (b"go", 8)


def test_collectives_replay_in_a_graph(gpu):
    worlds = make_worlds(2)
    everyone = in_threads(2, lambda rank: wv.Collectives(worlds[rank]))
    arrays, streams = (
        [gpu.array(np.float32([rank, 5])) for rank in (0, 1)],
        [gpu.stream() for _ in worlds],
    )

    def capture(rank):
        return gpu.capture(streams[rank], lambda: everyone[rank].all_reduce(arrays[rank]))

    replays = [capture(0), capture(1)]
    for replay in replays * 3:
        replay()
    for collectives, stream in zip(everyone, streams, strict=True):
        collectives.barrier(stream=stream)
    for collectives, stream, array in zip(everyone, streams, arrays, strict=True):
        stream.synchronize()
        collectives.check()
        assert list(gpu.read(array)) == [4, 40]
    with pytest.raises(ValueError, match="wrong device"):
        everyone[0].all_reduce(words())
    in_threads(2, lambda rank: worlds[rank].close())


def test_bad_steps_raise_and_a_timeout_fails_the_queue(pair, gpu):
    (on_gpu,), on_host = regions(gpu, pair.a, words()), pair.a.register(words())
    stream = gpu.stream()
    on = pair.out.on(stream)
    with pytest.raises(ValueError, match="ordinary host memory"):
        on.wait_signal(on_host, 1)
    with pytest.raises(ValueError, match="not a list"):
        on.send([on_gpu, on_gpu])
    with pytest.raises(ValueError, match="another Nic"):
        wv.Sequence(pair.b).on(pair.out).wait_all()
    with pytest.raises(TypeError, match="int is none of these"):
        pair.out.on(12345)
    with pytest.raises(ValueError, match="wrong device"):
        pair.out.on(types.SimpleNamespace(cuda_stream=0, device_index=1))

    def post_from_the_host():
        on.wait_all()
        with pytest.raises(wv.Error, match=r"being captured.*queue\.on"):
            pair.out.send(on_gpu)

    gpu.capture(stream, post_from_the_host)
    on.wait_signal(on_gpu, 1, timeout="5ms")
    for call in (on.synchronize, on.wait_all):
        with pytest.raises(wv.Error, match="stream_timeout"):
            call()


def test_ctrl_c_ends_the_hosts_waits_and_closing_ends_the_streams(pair, gpu):
    (signal,), stream = regions(gpu, pair.a, words()), gpu.stream()
    on = pair.out.on(stream)
    on.wait_signal(signal, 1, HOUR)
    with ends_by_ctrl_c():
        on.synchronize()
    with ends_by_ctrl_c(), gpu.current(stream):
        pair.out.send(signal)
    with ends_by_ctrl_c():
        pair.out.wait_signal(signal, 1, HOUR)
    with soon(lambda: pair.out.close(0)), pytest.raises(wv.ClosedError):
        on.synchronize()
    stream.synchronize()


def test_a_queue_can_post_gpu_memory_without_waiting_for_the_stream(pair, gpu):
    data = random_bytes(64)
    (source, signal), stream = regions(gpu, pair.a, data, words()), gpu.stream()
    target = pair.b.register(np.zeros(64, np.uint8))
    assert pair.out.waits_for_stream
    with pytest.raises(TypeError, match="True or False"):
        pair.out.waits_for_stream = "no"
    pair.out.waits_for_stream = False
    pair.out.on(stream).wait_signal(signal, 1, HOUR)
    with gpu.current(stream):
        pair.out.write(target.remote(), source).wait()
    assert np.array_equal(target.array, data)
    pair.back.fetch_add(signal.remote(), 1).wait()
    stream.synchronize()


def test_a_stream_keeps_what_is_dropped_behind_it(pair, gpu):
    (source, scratch), stream = regions(gpu, pair.a, random_bytes(1 << 20), words()), gpu.stream()
    target = pair.b.register(np.zeros(1 << 20, np.uint8))
    alive, on = gpu.watch(source.array), pair.out.on(stream)
    gpu.upload(scratch.array, words(), stream, delay_ms=100)
    on.write(target.remote(), source)
    del source
    on.wait_all()
    on.synchronize()
    assert np.array_equal(target.array, random_bytes(1 << 20))
    assert released(pair.a, alive)


def test_many_arrays_that_wait_for_one_stream_all_go_once_it_is_done(pair, gpu):
    held, stream = regions(gpu, pair.a, *[words()] * 6), gpu.stream()
    alive, on = [gpu.watch(region.array) for region in held], pair.out.on(stream)
    gate = pair.a.register(gpu.array(words()))
    on.wait_signal(gate, 1)
    while held:
        on.wait_signal(held.pop(), 0)
    assert all(each() for each in alive)
    pair.back.signal(then_add=(gate.remote(), 1)).wait()
    on.synchronize()
    assert released(pair.a, lambda: any(each() for each in alive))


def test_a_queue_lets_go_of_streams_that_are_done(pair, gpu):
    class Stream:
        def __init__(self):
            self.real = gpu.stream()
            self.cuda_stream = wv._streams.given(self.real, 0)[0]

    alive = []
    for _ in range(100):
        alive.append(weakref.ref(stream := Stream()))
        pair.out.on(stream).wait_all()
        stream.real.synchronize()
    assert sum(reference() is not None for reference in alive) <= 64


def test_a_refused_step_leaves_a_sequence_as_it_was(pair, gpu):
    refused, flag = regions(gpu, pair.a, words(), words())
    sequence, stream = wv.Sequence(pair.a), gpu.stream()
    with pytest.raises(ValueError, match="needs 8 bytes"):
        sequence.set(refused.span(1), 1)
    refused.close()
    sequence.set(flag, 3)
    sequence.enqueue(stream)
    stream.synchronize()
    assert gpu.read(flag.array)[0] == 3


def test_a_graph_keeps_its_queue_and_array_until_it_goes(pair, gpu):
    out, _back = pair.connect()
    (source,), stream = regions(gpu, pair.a, random_bytes(5000)), gpu.stream()
    target = pair.b.register(np.zeros(5000, np.uint8))
    alive, sequence = gpu.watch(source.array), wv.Sequence(pair.a)
    sequence.on(out).write(target.remote(), source)
    sequence.on(out).wait_all()
    replay = gpu.capture(stream, sequence.enqueue)
    del out, source, sequence
    gc.collect()
    replay()
    stream.synchronize()
    assert np.array_equal(target.array, random_bytes(5000))
    del replay
    assert released(pair.a, alive)


def test_a_graph_or_sequence_that_outlives_its_nic_does_nothing(pair, gpu):
    source, signal = regions(gpu, pair.a, random_bytes(4000), words())
    target, stream = pair.b.register(np.zeros(4000, np.uint8)), gpu.stream()
    sequence, alive = wv.Sequence(pair.a), gpu.watch(source.array)
    sequence.on(pair.out).write(target.remote(), source)
    sequence.on(pair.out).consume(signal, timeout=HOUR)
    replay = gpu.capture(stream, sequence.enqueue)
    source.close()
    with pytest.raises(wv.ClosedError, match="Region"):
        sequence.enqueue(stream)
    pair.a.close()
    pair.b.close()
    del source, signal, sequence
    replay()
    stream.synchronize()
    assert alive()


def test_exit_does_not_wait_for_a_stream(gpu):
    opening = (
        f"EmulatedGpu({str(gpu.library)!r})" if isinstance(gpu, EmulatedGpu) else "open_any(0)"
    )
    output = run_script(f"""
        sys.path.insert(0, {str(HERE)!r})
        import gpus, numpy
        gpu, world = gpus.{opening}, wv.World()
        signal, on = world.expose(gpu.array(numpy.zeros(1))), world.connect(0).on(gpu.stream())
        on.wait_signal(signal, 1, 3600)
        threading.Thread(target=on.synchronize, daemon=True).start()
        print("leaving")
    """)
    assert output == "leaving\n"


def test_cupys_current_stream(pair, cupy):
    source, target = cupy.zeros(1 << 22), pair.b.register(np.zeros(1 << 22))
    _region, on = pair.a.register(source), pair.out.on()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for _ in range(200):
            source += 1
        on.write(target.remote(), source)
        pair.out.on(stream).wait_all()
        on.synchronize()
    assert (target.array == 200).all()
