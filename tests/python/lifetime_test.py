"""Objects end safely in any order, on any thread, at exit and after a fork."""

import gc
import itertools
import random
import signal
import sys
import threading
import weakref

import numpy as np
import pytest

import warpverbs as wv
from support import connect, eventually, in_threads, random_bytes, run_script, soon, words


def test_a_span_keeps_its_array_alive_and_no_longer(nic):
    values = np.zeros(8)
    alive = weakref.ref(values)
    span = nic.register(values).span(8)
    del values
    gc.collect()
    assert alive() is not None
    del span
    assert alive() is None


def test_a_queue_keeps_a_dropped_region_until_its_operation_completes(pair):
    data, there = random_bytes(100_000), np.zeros(100_000, np.uint8)
    alive = weakref.ref(data)
    pair.out.send(pair.a.register(data))
    del data
    pair.back.receive(pair.b.register(there))
    pair.out.wait_all()
    assert np.array_equal(there, random_bytes(100_000))
    assert alive() is None


def test_a_queue_that_is_never_waited_on_keeps_at_most_its_depth(pair):
    out, _back = pair.connect(depth=4)
    target, alive = pair.b.register(words()), []
    for _ in range(50):
        values = words()
        alive.append(weakref.ref(values))
        out.write(target.remote(), pair.a.register(values))
    assert sum(reference() is not None for reference in alive) == 4


def test_closing_finishes_what_was_posted(pair):
    data, there = random_bytes(8 << 20), np.zeros(8 << 20, np.uint8)
    target = pair.b.register(there)
    pair.out.write(target.remote(), pair.a.register(data))
    pair.a.close()
    assert np.array_equal(there, data)


def test_closing_a_region_finishes_what_was_posted_from_it(pair):
    target = pair.b.register(np.zeros(5000, np.uint8))
    pair.out.send(b"")  # It holds up the queue, until it is received.
    with soon(pair.back.receive), pair.a.register(random_bytes(5000)) as source:
        ticket = pair.out.write(target.remote(), source, fenced=True)
    ticket.wait()
    assert np.array_equal(target.array, random_bytes(5000))


def test_peers_cannot_touch_a_closed_region(pair):
    values = words()
    with pair.b.register(values) as region:
        remote, _part = region.remote(), region.span()
    with pytest.raises(wv.Error, match="remote_access_error"):
        pair.out.fetch_add(remote, 1).wait()
    assert (values[0], region.array) == (0, None)


def port_is_free(port):
    with wv.Nic(ports=f"{port}-{port + 500}") as nic:
        return nic.info().port == port


def test_closing_a_nic_frees_its_port_while_its_objects_are_still_held():
    nic = wv.Nic(ports="30000-31000")
    port = nic.info().port
    _held = nic.create_queue(), nic.register(words()), nic.create_counter()
    assert not port_is_free(port)
    nic.close()
    assert eventually(lambda: port_is_free(port))


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_objects_may_be_dropped_in_any_order(order):
    world, values = wv.World(ports="30000-31000"), words(2)
    port, alive = world.nic.info().port, weakref.ref(values)
    window, queue = world.expose(values), world.connect(0)
    held = [world, window, queue, queue.write(window.remote(0).span(8), window.span(0, 8))]
    del world, window, queue, values
    for index in order:
        if held[3] is not None:
            held[3].wait()
        held[index] = None
    assert eventually(lambda: port_is_free(port) and alive() is None)


def test_threads_that_use_and_close_at_random_get_only_exceptions():
    def one_round(seed):
        nic = wv.Nic(timeout=0.05, log="off")
        out, back = connect(nic.create_queue(depth=2), nic.create_queue(depth=2))
        region, counter = nic.register(words(1000)), nic.create_counter()
        remote = region.remote()
        calls = [
            lambda: out.write(remote, region).wait(),
            lambda: out.send(region),
            lambda: back.receive(nic.register(words(1000))),
            lambda: back.wait_signal(region, 1, 0.002),
            lambda: out.after(counter, 1).send(region),
            nic.create_queue,
            counter.add,
        ] * 4 + [out.close, back.close, region.close, counter.close, nic.close]

        def work(thread):
            for call in random.Random(4 * seed + thread).sample(calls, len(calls)):
                try:
                    call()
                except wv.Error as error:
                    yield error.status

        return set().union(*in_threads(4, lambda thread: set(work(thread))))

    assert all("closed" in one_round(seed) for seed in range(5))


STUCK = """
        hour = dict(timeout=3600, peer_timeout=3600, connect_timeout=3600, log="off")
        world = wv.World(**hour)
        queue, window = world.connect(0, depth=1), world.expose(bytearray(8))
        queue.send(b"nobody receives this")
"""


def test_exit_ends_daemon_threads_without_a_word():
    output = run_script(
        STUCK
        + """
        def busy():
            with wv.World() as own:
                while True:
                    own.connect(0).write(own.expose(bytearray(8)).remote(), b"")
        def guarded():
            while True:
                try:
                    busy()
                except wv.Error:
                    pass
        waits = [
            queue.wait_all,
            lambda: queue.send(b""),
            lambda: queue.wait_signal(window, 1),
            lambda: wv.World(rank=1, size=2, root="127.0.0.1", job=f"lone-{os.getpid()}"),
            guarded,
        ]
        os.environ["WARPVERBS_LOG"] = "off"
        for wait in waits:
            threading.Thread(target=wait, daemon=True).start()
        time.sleep(0.2)
        print("leaving")
    """
    )
    assert output == "leaving\n"


def test_exit_ends_a_daemon_thread_that_is_in_its_arrays_own_code():
    output = run_script("""
        class Slow:
            def __getattr__(self, name):
                entered.set()
                while True:
                    time.sleep(0.0001)
        class Late:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)  # The thread wakes while the interpreter ends.
        entered, sys.late = threading.Event(), Late()
        threading.Thread(target=wv.Nic().register, args=(Slow(),), daemon=True).start()
        entered.wait()
    """)
    assert output == ""


def test_ctrl_c_in_a_with_block_ends_the_program():
    output = run_script(
        STUCK
        + """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        with world:
            queue.wait_all()
    """,
        status=-signal.SIGINT,
    )
    assert output.endswith("KeyboardInterrupt\n")


def test_a_successful_exit_from_a_with_block_lets_its_work_finish(pair):
    inbox = pair.b.register(bytearray(4))
    late = threading.Timer(0.3, pair.back.receive, [inbox])
    with pytest.raises(SystemExit), pair.out:
        pair.out.send(b"last")
        late.start()
        sys.exit(0)
    late.join()
    assert inbox.array == b"last"


def test_what_is_posted_just_before_exit_arrives(tmp_path):
    path = tmp_path / "target"
    run_script(f"""
        import mmap
        file = open({str(path)!r}, "w+b")
        file.truncate(32 << 20)
        world = wv.World()
        window, queue = world.expose(mmap.mmap(file.fileno(), 0)), world.connect(0)
        queue.write(window.remote(0), world.nic.register(bytearray(b"x" * window.nbytes)))
    """)
    assert path.read_bytes().count(b"x") == 32 << 20


def test_the_child_of_a_fork_is_refused_its_parents_objects_and_can_make_its_own():
    output = run_script("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        world = wv.World()
        queue, window = world.connect(0), world.expose(bytearray(2))
        remote = window.remote(0)
        if os.fork() == 0:
            try:
                queue.write(remote, b"no")
            except wv.ClosedError as error:
                print(error)
            world.close()
            del window
            with wv.World() as own:
                mine = own.expose(bytearray(2))
                own.connect(0).write(mine.remote(0), b"ok").wait()
                print(mine.array.decode())
            sys.exit(0)
        assert os.wait()[1] == 0
        queue.write(remote, b"up").wait()
        print(window.array.decode())
    """)
    refusal = "this Queue is closed in the child of a fork; make a new one"
    assert output.splitlines() == [refusal, "ok", "up"]
