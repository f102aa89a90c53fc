"""Worlds, and the ways in which their ranks find each other."""

import shutil
import sys

import numpy as np
import pytest

import warpverbs as wv
from support import HERE, in_threads, make_worlds, run, torchrun

MPIRUN = [
    *["mpirun", "--allow-run-as-root", "--oversubscribe", "--host", "localhost", "-n", "2"],
    *["--mca", "oob_tcp_if_include", "lo", "--mca", "btl", "tcp,self", "--mca", "pml", "ob1"],
    *["--mca", "btl_tcp_if_include", "lo", "--bind-to", "none"],
]


def on_every_rank(size, body):
    worlds = make_worlds(size)

    def rank(number):
        with worlds[number] as world:
            return body(world)

    return in_threads(size, rank)


def test_every_rank_writes_its_row_to_every_other():
    def body(world):
        table = np.zeros((world.size, 100))
        table[world.rank] = world.rank + 1
        window = world.expose(table)
        for rank, queue in enumerate(world.connect_all()):
            queue.write(window.remote(rank, like=table[world.rank]), table[world.rank]).wait()
        assert world.all_gather(b"x" * world.rank) == [b"", b"x", b"xx"]
        return table.sum(axis=1).tolist()

    assert on_every_rank(3, body) == [[100, 200, 300]] * 3


@pytest.mark.parametrize("call", ["expose", "all_gather"])
def test_an_argument_that_one_rank_refuses_fails_the_call_on_all(call):
    def body(world):
        good, bad = np.zeros(world.rank + 1), np.array([None])
        with pytest.raises(ValueError if world.rank else wv.Error, match="Python objects"):
            getattr(world, call)(bad if world.rank else good)
        return world.expose(good).remote(1).nbytes

    assert on_every_rank(2, body) == [16, 16]


@pytest.mark.parametrize("dtype", ["int32", "uint32", "float32", "int64", "uint64", "float64"])
def test_the_hosts_all_reduce(dtype):
    def body(world):
        collectives, results = wv.Collectives(world, "host"), []
        for op in ("sum", "min", "max"):
            values = np.array([world.rank + 1, 5 - 4 * world.rank]).astype(dtype)
            collectives.all_reduce(values, op)
            results.append(values)
        collectives.barrier()
        return np.array(results)

    inputs = np.array([[1, 5], [2, 1], [3, -3]]).astype(dtype)
    wanted = [inputs.sum(0, dtype), inputs.min(0), inputs.max(0)]
    assert all(np.array_equal(results, wanted) for results in on_every_rank(3, body))


def test_a_bad_all_reduce_is_refused_and_fails_nothing():
    with wv.World() as world:
        collectives = wv.Collectives(world, "host")
        for array, op, cause in [
            (np.zeros(513), "sum", "at most 4096"),
            (np.zeros(2, np.float16), "sum", "not float16"),
            (np.zeros(2, ">i4"), "sum", ">i4"),
            (np.zeros(2), "mean", "not 'mean'"),
            (np.frombuffer(bytes(8)), "sum", "read-only"),
        ]:
            with pytest.raises((ValueError, TypeError), match=cause):
                collectives.all_reduce(array, op)
        collectives.check()


def test_calls_that_do_not_match_raise_on_every_rank():
    def body(world):
        with pytest.raises(wv.Error, match="rank 0 called barrier while rank 1 called expose"):
            world.expose(bytearray(1)) if world.rank else world.barrier()

    on_every_rank(2, body)


def test_mpirun_starts_a_world():
    if shutil.which("mpirun") is None:
        pytest.skip("there is no mpirun")
    assert run(*MPIRUN, sys.executable, HERE / "rank.py", "launcher").count("of 2 is right") == 2


def test_an_mpi4py_communicator_gives_a_world():
    pytest.importorskip("mpi4py")
    if shutil.which("mpirun") is None:
        pytest.skip("there is no mpirun")
    output = run(*MPIRUN, sys.executable, HERE / "rank.py", "mpi4py")
    assert (output.count("of 2 is right"), output.count("of 1 is right")) == (4, 2)


def test_torchrun_and_process_groups_give_worlds(torch):
    output = torchrun(HERE / "rank.py", "torch")
    assert (output.count("of 2 is right"), output.count("of 1 is right")) == (4, 1)
