"""One rank of a job that worlds_test.py starts. Usage: rank.py launcher|mpi4py|torch"""

import sys

import numpy as np

import warpverbs as wv


def exchange(world, rank):
    with world:
        values = np.zeros(2, np.int64)
        window, right = world.expose(values), (world.rank + 1) % world.size
        queue = world.connect(right)
        queue.write(
            window.remote(right, values[1:]),
            np.int64(world.rank),
            then_add=(window.remote(right), 1),
        )
        queue.wait_signal(window, 1)
        assert (world.rank, values[1]) == (rank, (rank - 1) % world.size)
        sys.stdout.write(f"rank {world.rank} of {world.size} is right\n")


def with_mpi4py():
    from mpi4py import MPI

    rank = MPI.COMM_WORLD.rank
    exchange(wv.World.from_mpi(), rank)
    exchange(wv.World.from_mpi(MPI.COMM_WORLD.Split(0, -rank), timeout="20 s"), 1 - rank)
    exchange(wv.World.from_mpi(MPI.COMM_SELF), 0)


def with_torch():
    from torch import distributed

    distributed.init_process_group("gloo")
    rank, second = distributed.get_rank(), distributed.new_group([1])
    exchange(wv.World(), rank)
    exchange(wv.World.from_process_group(), rank)
    if rank == 1:
        exchange(wv.World.from_process_group(second), 0)
    distributed.destroy_process_group()


def with_launcher():
    world = wv.World()
    exchange(world, world.rank)


{"launcher": with_launcher, "mpi4py": with_mpi4py, "torch": with_torch}[sys.argv[1]]()
