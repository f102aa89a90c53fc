"""Ctrl-C, and closing from another thread, end every wait."""

import contextlib
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import warpverbs as wv
from support import HOUR, Pair, ends_by_ctrl_c, free_port, in_threads, make_worlds, soon, words

ENDLESS = {"timeout": HOUR, "peer_timeout": HOUR, "connect_timeout": HOUR}


@pytest.fixture
def pair():
    with Pair(**ENDLESS) as made:
        yield made


@pytest.fixture
def worlds():
    made = make_worlds(2, collective_timeout=HOUR, **ENDLESS)
    yield made
    for world in made:
        world.close(0)


def full_queue(pair):
    queue, pair.kept = pair.connect(depth=1, receive_depth=1)
    queue.send(b"nobody receives this")
    queue.receive()
    return queue


def on_full_queue(call):
    def prepare(pair):
        queue = full_queue(pair)
        return queue, lambda: call(queue, pair)

    return prepare


def connecting(pair):
    queue, address = pair.a.create_queue(), pair.b.create_queue().address
    return queue, lambda: queue.connect(address)


def counting(pair):
    counter = pair.a.create_counter()
    return counter, lambda: counter.wait(1)


def signalled(pair):
    region = pair.a.register(words())
    return region, lambda: pair.out.wait_signal(region, 1)


def paging(queue, pair):
    local, remote = pair.a.register(words()), pair.b.register(words())
    wv.QueueGroup([queue]).write_pages(remote.remote(), [0], local, [0], page_bytes=8)


# Each gives an object, and a call that waits on it for an hour.
WAITS = {
    "ticket": lambda pair: (pair.out, pair.out.send(b"").wait),
    "receive": lambda pair: (pair.a, pair.out.receive().wait),
    "wait_all": on_full_queue(lambda queue, _: queue.wait_all()),
    "post": on_full_queue(lambda queue, _: queue.send(b"")),
    "post_receive": on_full_queue(lambda queue, _: queue.receive()),
    "pages": on_full_queue(paging),
    "signal": signalled,
    "connect": connecting,
    "counter": counting,
}


@pytest.mark.parametrize("name", WAITS)
def test_ctrl_c_ends_it(pair, name):
    _, wait = WAITS[name](pair)
    with ends_by_ctrl_c():
        wait()
    assert pair.out.status == "ok"


@pytest.mark.parametrize("name", WAITS)
def test_closing_from_another_thread_ends_it(pair, name):
    closable, wait = WAITS[name](pair)
    with soon(lambda: closable.close(0)), pytest.raises(wv.ClosedError):
        wait()


def test_an_interrupted_post_sent_nothing_even_behind_another_thread(pair):
    queue = full_queue(pair)
    other = threading.Thread(target=queue.send, args=(b"second",))
    other.start()
    with ends_by_ctrl_c():
        queue.send(b"interrupted")
    inbox = pair.b.register(bytearray(64))
    assert [pair.kept.receive(inbox).wait().nbytes for _ in range(2)] == [20, 6]
    other.join()
    queue.wait_all()


def test_the_pages_of_an_interrupted_transfer_land_before_the_next_ones(pair):
    (out, back), pages = pair.groups(2), np.zeros((2, 8), np.int64)
    _pages, source = pair.a.register(pages), pair.b.register(np.arange(3).repeat(8))
    out.queues[0].send(b"")  # It holds up the first queue, until it is received.
    with ends_by_ctrl_c():
        out.read_pages(pages, [0], source.remote(), [1])
    with soon(back.queues[0].receive):
        out.read_pages(pages, [1, 0], source.remote(), [2, 2])
    out.wait_all()
    assert (pages == 2).all()


@pytest.mark.parametrize("closes", [True, False])
def test_the_pages_of_an_interrupted_transfer_keep_their_region(pair, closes):
    (out, back), pages = pair.groups(1), words(8)
    region, source = pair.a.register(pages), pair.b.register(np.arange(8))
    out.queues[0].send(b"")
    with ends_by_ctrl_c():
        out.read(pages, source.remote())
    with soon(back.queues[0].receive):
        if closes:
            region.close()
        del region
        out.wait_all()
    assert pages.tolist() == list(range(8))


def test_indices_that_change_during_a_transfer_change_nothing(pair):
    (out, back), pages, numbers = pair.groups(1), np.zeros((2000, 1), np.int64), np.arange(2000)
    _pages, source = pair.a.register(pages), pair.b.register(np.arange(2000))
    out.queues[0].send(b"")

    def spoil():
        numbers[:] = -1
        back.queues[0].receive()

    with soon(spoil):
        out.read_pages(pages, numbers, source.remote(), numbers)
    assert pages.ravel().tolist() == list(range(2000))


@contextlib.contextmanager
def handler(action):
    before = signal.signal(signal.SIGUSR1, lambda *_: action())
    with soon(lambda: signal.raise_signal(signal.SIGUSR1)):
        yield
    signal.signal(signal.SIGUSR1, before)


def test_a_handler_that_returns_may_use_the_queue_and_the_wait_goes_on(pair):
    region = pair.a.register(words())
    with handler(lambda: pair.back.signal(then_set=(region.remote(), 5)).wait()):
        pair.out.wait_signal(region, 5)
    assert region.array[0] == 5


def test_a_handler_may_close_what_is_waited_on(pair):
    queue = full_queue(pair)
    with handler(pair.a.close), pytest.raises(wv.ClosedError):
        queue.send(b"")


def test_ctrl_c_hurries_a_close(pair):
    queue = full_queue(pair)
    with ends_by_ctrl_c():
        queue.close()
    assert queue.closed


@pytest.mark.parametrize("rank", [0, 1])
def test_ctrl_c_ends_joining(rank):
    with ends_by_ctrl_c():
        wv.World(rank=rank, size=2, root=f"127.0.0.1:{free_port()}", join_timeout=HOUR)


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("call", ["barrier()", "all_gather(b'')", "expose(bytearray(8))"])
def test_ctrl_c_ends_a_collective_call_and_then_there_are_no_more(worlds, rank, call):
    with ends_by_ctrl_c():
        eval(f"world.{call}", {"world": worlds[rank]})
    with pytest.raises(wv.Error, match="was interrupted"):
        worlds[rank].barrier()


def test_ctrl_c_ends_a_close_that_waits_for_another_rank():
    place = {"size": 2, "root": f"127.0.0.1:{free_port()}", **ENDLESS}
    script = f"import warpverbs; world = warpverbs.World(rank=1, **{place}); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as other:
        world = wv.World(rank=0, **place)
        with ends_by_ctrl_c():
            world.close()
        other.communicate(b"\n")
    assert (world.closed, other.returncode) == (True, 0)


def test_ctrl_c_ends_a_connect_that_waits_for_its_match(worlds):
    with ends_by_ctrl_c():
        worlds[0].connect(1, domain=worlds[0].nic.create_domain())
    assert worlds[0].connect(0).status == "ok"


def test_ctrl_c_ends_an_all_reduce_and_the_other_rank_hears(worlds):
    first, second = in_threads(2, lambda rank: wv.Collectives(worlds[rank], "host"))
    with ends_by_ctrl_c():
        first.all_reduce(words())
    with pytest.raises(wv.Error, match="collective_aborted"):
        for _ in range(2):
            second.all_reduce(words())


def test_closing_a_world_ends_its_barrier_and_tells_the_other_rank(worlds):
    with soon(lambda: worlds[1].close(0)), pytest.raises(wv.ClosedError):
        worlds[1].barrier()
    with pytest.raises(wv.Error, match="rank 1"):
        for _ in range(2):
            worlds[0].barrier()
