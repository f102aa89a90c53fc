"""What a call from Python adds to the same call from C++.

usage: calls.py PYTHON_CALLS

PYTHON_CALLS is the program that a build with -DWARPVERBS_PYTHON=ON puts in bin. The two take turns
at batches of 64-byte operations on a queue to itself, and the table has the medians. Calls on GPU
memory and on a stream are measured if PyTorch has a GPU. A post of GPU memory from the host is
timed both ways: "at once", as C++ posts, and after the stream, where C++ has to ask CUDA itself.
"""

import importlib.util
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy

import warpverbs as wv

SIZE = 64
BATCH = 200  # It fills neither the queue nor CUDA's queue of launches.
ROUNDS = 101

Cases = dict[str, tuple[str, Callable[[], object]]]
"""For each label, the name of the C++ case and the Python call."""


def host_cases(nic: wv.Nic, queue: wv.Queue, torch: Any) -> Cases:
    region = nic.register(numpy.zeros(2 * SIZE, numpy.uint8))
    source, to, signal = region.span(0, SIZE), region.remote().span(SIZE), region.remote()
    array, inline, done = region.array[:SIZE], bytes(SIZE), queue.write(to, source)
    unregistered = array.copy()
    cases: Cases = {
        "write": ("write", lambda: queue.write(to, source)),
        "write with a signal": ("signalled", lambda: queue.write(to, source, then_add=(signal, 1))),
        "write of bytes": ("inline", lambda: queue.write(to, inline)),
        "write of a NumPy view": ("write", lambda: queue.write(to, array)),
        "write of a short array": ("inline", lambda: queue.write(to, unregistered)),
        "read": ("read", lambda: queue.read(source, to)),
        "fetch_add": ("fetch_add", lambda: queue.fetch_add(to, 1)),
        "done": ("poll", done.done),
        "wait": ("wait", done.wait),
        "wait_signal": ("wait_signal", lambda: queue.wait_signal(source, 0)),
    }
    if torch:
        tensor = torch.from_numpy(array)
        cases["write of a tensor"] = ("write", lambda: queue.write(to, tensor))
    return cases


def gpu_cases(nic: wv.Nic, queue: wv.Queue, torch: Any) -> Cases:
    region = nic.register(torch.zeros(2 * SIZE, dtype=torch.uint8, device="cuda"))
    source, to, tensor = region.span(0, SIZE), region.remote().span(SIZE), region.array[:SIZE]
    torch.cuda.set_stream(torch.cuda.Stream())
    current, given, sequence = queue.on(), queue.on(torch.cuda.current_stream()), wv.Sequence(nic)
    sequence.on(queue).write(to, source)
    return {
        "write of GPU memory at once": ("gpu_write", lambda: queue.write(to, source)),
        "write of a tensor at once": ("gpu_write", lambda: queue.write(to, tensor)),
        "write after the stream": ("query_write", lambda: queue.write(to, source)),
        "a tensor after the stream": ("query_write", lambda: queue.write(to, tensor)),
        "write on a given stream": ("stream_write", lambda: given.write(to, source)),
        "write on the current stream": ("stream_write", lambda: current.write(to, source)),
        "the same, of a tensor": ("stream_write", lambda: current.write(to, tensor)),
        "enqueue a sequence": ("enqueue", sequence.enqueue),
    }


def nanoseconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter_ns()
    for _ in range(BATCH):
        call()
    return (time.perf_counter_ns() - start) / BATCH


def main(program: str) -> None:
    torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None
    with_gpu = torch is not None and torch.cuda.is_available()
    command = [program, "--gpu"] if with_gpu else [program]
    with (
        wv.Nic(path="roce", lanes=1) as nic,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as cpp,
    ):
        assert cpp.stdin and cpp.stdout
        queue = nic.create_queue()
        queue.connect(queue.address)
        cases = host_cases(nic, queue, torch) | (gpu_cases(nic, queue, torch) if with_gpu else {})
        print(f"{'us a call':28}{'C++':>8}{'Python':>8}{'added':>8}")
        for label, (name, call) in cases.items():
            queue.waits_for_stream = name != "gpu_write"
            theirs, ours = [], []
            for _ in range(ROUNDS):
                cpp.stdin.write(f"{name} {BATCH}\n".encode())
                theirs.append(float(cpp.stdout.readline()) / 1000)
                ours.append(nanoseconds_of(call) / 1000)
                if with_gpu:
                    queue.on().wait_all()
                    queue.on().synchronize()
                queue.wait_all()
            base, own = statistics.median(theirs), statistics.median(ours)
            print(f"{label:28}{base:8.2f}{own:8.2f}{own - base:8.2f}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    main(sys.argv[1])
