"""One process of pages.py. Rank 0 has the pages, and rank 1 gets them."""

import datetime
import functools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import distributed

import warpverbs as wv

WARM_UP = 2
GLOO_CHUNK = 4 << 20
PATIENCE = datetime.timedelta(seconds=15)

Contenders = Iterator[tuple[str, str, Callable[[], None]]]
"""Each has a name, a setting, and this rank's part of one transfer."""


class Cache:
    def __init__(self, rank: int, count: int, kib: int) -> None:
        torch.manual_seed(0)
        self.sends, self.on_gpu = rank == 0, torch.cuda.is_available()
        device = "cuda" if self.on_gpu else "cpu"
        self.pages = torch.randn(2 * count, kib * 512, dtype=torch.bfloat16, device=device)
        self.source, self.to = (torch.randperm(2 * count)[:count].to(device) for _ in range(2))
        self.wanted = self.pages[self.source]
        self.packed = torch.empty_like(self.wanted)

    # Wider elements make these copies as quick as they can be.
    def pack(self) -> None:
        torch.index_select(
            self.pages.view(torch.int64), 0, self.source, out=self.packed.view(torch.int64)
        )

    def unpack(self) -> None:
        self.pages.view(torch.int64).index_copy_(0, self.to, self.packed.view(torch.int64))

    def synchronize(self) -> None:
        if self.on_gpu:
            torch.cuda.current_stream().synchronize()


def with_warpverbs(cache: Cache, _: str) -> Contenders:
    most_lanes = min(len(os.sched_getaffinity(0)) // 2 - 1, 8)
    for lanes in [None, most_lanes] if most_lanes > 4 else [None]:
        with wv.World.from_process_group(path="roce", lanes=lanes, timeout=5) as world:
            yield from push_and_pull(cache, world, lanes or 4)


def push_and_pull(cache: Cache, world: wv.World, queues: int) -> Contenders:
    peer = 1 - world.rank
    window = world.expose(cache.pages)
    landed = world.expose(torch.zeros(1, dtype=torch.int64, device=cache.pages.device))
    group = world.connect_group(peer, queues)
    mover = group.on() if cache.on_gpu else group
    theirs, done, seen = window.remote(peer), (landed.remote(peer), 1), 0

    def transfer(pushes: bool) -> None:
        nonlocal seen
        group.check()
        if pushes and cache.sends:
            mover.write_pages(theirs, cache.to, window, cache.source, then_add=done)
        elif not pushes and not cache.sends:
            mover.read_pages(window, cache.to, theirs, cache.source, then_add=done)
        else:
            seen += 1
            mover.wait_signal(landed, seen)

    setting = f"{queues} queues on {world.nic.info().lanes} lanes"
    yield "warpverbs push", setting, lambda: transfer(True)
    yield "warpverbs pull", setting, lambda: transfer(False)


def with_nccl(cache: Cache, label: str) -> Contenders:
    group = distributed.new_group(backend="nccl", timeout=PATIENCE)

    def transfer() -> None:
        if cache.sends:
            cache.pack()
            distributed.send(cache.packed, 1, group)
        else:
            distributed.recv(cache.packed, 0, group)
            cache.unpack()

    yield "NCCL", label, transfer


def with_gloo(cache: Cache, _: str) -> Contenders:
    """It sends only host memory, so copies overlap with chunks, which several groups share."""
    chunks = cache.packed.view(torch.uint8).flatten().split(GLOO_CHUNK)
    staged = [chunk.cpu().pin_memory() for chunk in chunks] if cache.on_gpu else chunks
    groups = [distributed.new_group(timeout=PATIENCE) for _ in range(8)]

    def send(count: int) -> None:
        cache.pack()
        sends = []
        for n, (chunk, stage) in enumerate(zip(chunks, staged, strict=True)):
            if cache.on_gpu:
                stage.copy_(chunk)
            sends.append(distributed.isend(stage, 1, groups[n % count], tag=n))
        for work in sends:
            work.wait()

    def receive(count: int) -> None:
        works = [
            distributed.irecv(stage, 0, groups[n % count], tag=n) for n, stage in enumerate(staged)
        ]
        for work, chunk, stage in zip(works, chunks, staged, strict=True):
            work.wait()
            if cache.on_gpu:
                chunk.copy_(stage, non_blocking=True)
        cache.unpack()

    for count in (1, 4, 8):
        yield "Gloo", f"{count} groups", functools.partial(send if cache.sends else receive, count)


def seconds_of(cache: Cache, transfer: Callable[[], None]) -> float:
    """Both processes read the same clock."""
    if not cache.sends:
        cache.pages.zero_()
        cache.packed.zero_()
    cache.synchronize()
    distributed.barrier()
    start = time.monotonic()
    transfer()
    cache.synchronize()
    spans: list[Any] = [None, None]
    distributed.all_gather_object(spans, (start, time.monotonic()))
    if not cache.sends and not torch.equal(cache.pages[cache.to], cache.wanted):
        sys.exit("the pages are wrong")
    return float(spans[1][1] - min(spans)[0])


def main(rank: int, job: dict[str, Any]) -> None:
    if torch.cuda.is_available():
        torch.cuda.set_stream(torch.cuda.Stream())
    distributed.init_process_group("gloo", f"file://{job['store']}", PATIENCE, 2, rank)
    print("ready", flush=True)
    sys.stdin.read()
    family = {"warpverbs": with_warpverbs, "NCCL": with_nccl, "Gloo": with_gloo}[job["family"]]
    for kib in job["page_kib"]:
        cache = Cache(rank, job["pages"], kib)
        for name, setting, transfer in family(cache, job["label"]):
            times = [seconds_of(cache, transfer) for _ in range(WARM_UP + job["rounds"])]
            rate = cache.wanted.nbytes / statistics.median(times[WARM_UP:]) / 1e9
            print(json.dumps([kib, name, setting, rate]), flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), json.loads(sys.argv[2]))
