"""What the package's tests share."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import warpverbs as wv

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
HOUR = 3600


class Pair:
    """Two NICs, `a` and `b`, with a connection from `out` on the first to `back` on the second."""

    def __init__(self, **settings):
        self.a, self.b = wv.Nic(**settings), wv.Nic(**settings)
        self.out, self.back = self.connect()

    def connect(self, **options):
        return connect(self.a.create_queue(**options), self.b.create_queue(**options))

    def groups(self, size=3):
        return connect(self.a.create_group(size), self.b.create_group(size))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.a.close(0)
        self.b.close(0)


def connect(one, other):
    one.connect(other.address)
    other.connect(one.address)
    return one, other


def random_bytes(count, seed=0):
    return np.random.default_rng(seed).integers(1, 256, count, np.uint8)


def words(count=1):
    return np.zeros(count, np.int64)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def in_threads(count, body):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(body, range(count)))


def make_worlds(size, **options):
    job = f"test-{os.getpid()}-{time.monotonic_ns()}"
    place = {"size": size, "root": "127.0.0.1", "job": job}
    return in_threads(size, lambda rank: wv.World(rank=rank, **place, **options))


def eventually(condition):
    """The watchdog ends it if that never comes."""
    while not condition():
        time.sleep(0.005)
    return True


def released(nic, alive):
    """What has waited for the GPU goes at the next set-up call."""
    return eventually(lambda: nic.create_counter() and not alive())


@contextlib.contextmanager
def soon(action):
    timer = threading.Timer(0.1, action)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


@contextlib.contextmanager
def ends_by_ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell may ignore it.
    try:
        with pytest.raises(KeyboardInterrupt), soon(lambda: os.kill(os.getpid(), signal.SIGINT)):
            yield
    finally:
        signal.signal(signal.SIGINT, before)


def run(*command, status=0, **options):
    """Returns both outputs. Whatever it started ends with it."""
    words = [str(word) for word in command]
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    ) as process:
        try:
            output = process.communicate(timeout=150)[0]
        finally:
            process.terminate()  # Launchers pass this on.
    assert process.returncode == status, output
    return output


def run_script(text, **options):
    imports = "import os, sys, threading, time\nimport warpverbs as wv\n"
    return run(sys.executable, "-c", imports + textwrap.dedent(text), **options)


def torchrun(script, *arguments, under=(), **options):
    """Two ranks, whose rendezvous is on loopback."""
    place = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    launcher = [sys.executable, "-m", "torch.distributed.run", *place]
    return run(*under, *launcher, script, *arguments, **options)
