"""What a call from Python adds to the same call from C++.

usage: calls.py PYTHON_CALLS

PYTHON_CALLS is the program that a build with -DWARPVERBS_PYTHON=ON puts in bin. The two take turns
at batches of 64-byte operations on a queue to itself, a cached file and a capture, and the table
has the medians. Calls on GPU memory and on a stream are measured if PyTorch has a GPU. A post of
GPU memory from the host is timed both ways: "at once", as C++ posts, and after the stream, where
C++ has to ask CUDA itself.
"""

import importlib.util
import itertools
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy

import warpverbs as wv

SIZE = 64
BATCH = 200  # It fills neither the queue nor CUDA's queue of launches.
ROUNDS = 101

Cases = dict[str, tuple[str, Callable[[], object]]]
"""For each label, the name of the C++ case and the Python call."""


class Calls:
    """The cases, and what ends a batch of them."""

    def __init__(self, world: wv.World, capture: Path, torch: Any, with_gpu: bool) -> None:
        self.cases: Cases = {}
        self.endings: list[Callable[[], object]] = []
        self.world, self.torch = world, torch
        self.queue = world.nic.create_queue()
        self.queue.connect(self.queue.address)
        self.group = wv.QueueGroup([self.queue])
        self.file = wv.Storage().open(capture)
        self.add_queue_calls()
        self.add_other_calls()
        self.add_packet_calls(capture)
        if with_gpu:
            self.add_gpu_calls()
        self.endings.append(self.queue.wait_all)

    def add_queue_calls(self) -> None:
        queue, group = self.queue, self.group
        region = self.world.nic.register(numpy.zeros(2 * SIZE, numpy.uint8))
        source, to, signal = region.span(0, SIZE), region.remote().span(SIZE), region.remote()
        array, inline, done = region.array[:SIZE], bytes(SIZE), queue.write(to, source)
        unregistered, rows, page = array.copy(), array.reshape(1, SIZE), numpy.zeros(1, numpy.int64)
        self.cases |= {
            "write": ("write", lambda: queue.write(to, source)),
            "with a signal": ("signalled", lambda: queue.write(to, source, then_add=(signal, 1))),
            "write of bytes": ("inline", lambda: queue.write(to, inline)),
            "write of a NumPy view": ("write", lambda: queue.write(to, array)),
            "write of a short array": ("inline", lambda: queue.write(to, unregistered)),
            "read": ("read", lambda: queue.read(source, to)),
            "fetch_add": ("fetch_add", lambda: queue.fetch_add(to, 1)),
            "done": ("poll", done.done),
            "wait": ("wait", done.wait),
            "wait_signal": ("wait_signal", lambda: queue.wait_signal(source, 0)),
            "write by a group": ("group_write", lambda: group.write(to, source)),
            "write_pages": ("pages", lambda: group.write_pages(to, page, rows, page)),
        }
        if self.torch:
            tensor = self.torch.from_numpy(array)
            self.cases["write of a tensor"] = ("write", lambda: queue.write(to, tensor))

    def add_other_calls(self) -> None:
        file, collectives = self.file, wv.Collectives(self.world, "host")
        array = numpy.zeros(SIZE // 8, numpy.int64)
        self.cases["all_reduce"] = ("all_reduce", lambda: collectives.all_reduce(array))
        self.cases["file read"] = ("file_read", lambda: file.read(array))
        if self.torch:
            tensor = self.torch.zeros(SIZE, dtype=self.torch.uint8)
            self.cases["file read of a tensor"] = ("file_read", lambda: file.read(tensor))

    def add_packet_calls(self, capture: Path) -> None:
        try:
            receiver = wv.PacketPort(file=capture).receiver()
        except wv.Error as error:
            print(f"Packets are skipped: {error}")
            return
        sender, frame = wv.PacketPort(file=capture, output_file="/dev/null").sender(), bytes(SIZE)
        self.cases["receive a packet"] = ("receive", lambda: receiver.receive(1))
        self.cases["send a frame"] = ("send", lambda: sender.send(frame))
        self.endings.append(sender.flush)

    def add_gpu_calls(self) -> None:
        torch, queue, file = self.torch, self.queue, self.file
        region = self.world.nic.register(torch.zeros(2 * SIZE, dtype=torch.uint8, device="cuda"))
        source, to, tensor = region.span(0, SIZE), region.remote().span(SIZE), region.array[:SIZE]
        page, rows = torch.zeros(1, dtype=torch.int64, device="cuda"), tensor.view(1, SIZE)
        numbers, others = (
            tensor.view(torch.int64),
            itertools.cycle([page.clone() for _ in range(64)]),
        )
        collectives, sequence = wv.Collectives(self.world), wv.Sequence(self.world.nic)
        sequence.on(queue).write(to, source)
        torch.cuda.synchronize()
        torch.cuda.set_stream(torch.cuda.Stream())
        current, given = queue.on(), queue.on(torch.cuda.current_stream())
        group, stream_file = self.group.on(), file.on()
        self.cases |= {
            "write of GPU memory at once": ("gpu_write", lambda: queue.write(to, source)),
            "write of a tensor at once": ("gpu_write", lambda: queue.write(to, tensor)),
            "write after the stream": ("query_write", lambda: queue.write(to, source)),
            "a tensor after the stream": ("query_write", lambda: queue.write(to, tensor)),
            "file read to the GPU": ("gpu_file_read", lambda: file.read(tensor)),
            "write on a given stream": ("stream_write", lambda: given.write(to, source)),
            "write on the current stream": ("stream_write", lambda: current.write(to, source)),
            "the same, of a tensor": ("stream_write", lambda: current.write(to, tensor)),
            "enqueue a sequence": ("enqueue", sequence.enqueue),
            "pages on a stream": ("stream_pages", lambda: group.write_pages(to, page, rows, page)),
            "the same, other indices": (
                "stream_pages",
                lambda: group.write_pages(to, next(others), rows, next(others)),
            ),
            "a group's wait on a stream": (
                "stream_group_wait",
                lambda: group.wait_signal(source, 0),
            ),
            "all_reduce on a stream": (
                "stream_all_reduce",
                lambda: collectives.all_reduce(numbers),
            ),
            "file read on a stream": ("stream_file_read", lambda: stream_file.read(tensor)),
        }
        self.endings += [current.wait_all, current.synchronize, collectives.check]
        self.endings.append(stream_file.synchronize)


def write_capture(path: Path) -> None:
    """A pcap file with a frame for each call of a case."""
    header = struct.pack("=IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)
    record = struct.pack("=IIII", 0, 0, SIZE, SIZE) + bytes(SIZE)
    path.write_bytes(header + record * BATCH * ROUNDS)


def nanoseconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter_ns()
    for _ in range(BATCH):
        call()
    return (time.perf_counter_ns() - start) / BATCH


def main(program: str, capture: Path) -> None:
    torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None
    with_gpu = torch is not None and torch.cuda.is_available()
    write_capture(capture)
    command = [program, str(capture), *(["--gpu"] if with_gpu else [])]
    with (
        wv.World(rank=0, size=1, path="roce", lanes=1) as world,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as cpp,
    ):
        assert cpp.stdin and cpp.stdout
        calls = Calls(world, capture, torch, with_gpu)
        print(f"{'us a call':28}{'C++':>8}{'Python':>8}{'added':>8}")
        for label, (name, call) in calls.cases.items():
            calls.queue.waits_for_stream = name != "gpu_write"
            theirs, ours = [], []
            for _ in range(ROUNDS):
                cpp.stdin.write(f"{name} {BATCH}\n".encode())
                theirs.append(float(cpp.stdout.readline()) / 1000)
                ours.append(nanoseconds_of(call) / 1000)
                for ending in calls.endings:
                    ending()
            base, own = statistics.median(theirs), statistics.median(ours)
            print(f"{label:28}{base:8.2f}{own:8.2f}{own - base:8.2f}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder) / "frames.pcap")
