"""Hands a paged key-value cache from a prefill process to a decode process, while both compute.

    torchrun --nproc-per-node 2 kv_cache.py

They can also be started apart, in either order, and either may be killed and started again:

    python kv_cache.py --role prefill --meet 127.0.0.1:7000
    python kv_cache.py --role decode --meet 127.0.0.1:7000

Requests go by push and by pull in turn. Without a GPU, the cache is in host memory.
"""

import argparse
import json
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch

import warpverbs as wv
from meeting import Exchange, meet_by_tcp

HEAD_SIZE = 128
TOKENS_IN_PAGE = 16


@dataclass
class Link:
    """One connection to the peer."""

    group: wv.QueueGroup
    mover: wv.QueueGroup | wv.StreamQueueGroup
    landed: wv.Region
    their_cache: wv.RemoteSpan
    their_signal: wv.RemoteSpan
    signals_seen: int = 0


class Side:
    """One process's cache, which outlasts its connections."""

    def __init__(self, nic: wv.Nic, prefills: bool, flags: argparse.Namespace) -> None:
        self.nic, self.prefills, self.flags = nic, prefills, flags
        heads = flags.page_kib * 1024 // (2 * TOKENS_IN_PAGE * HEAD_SIZE * 2)
        shape = (2 * flags.pages, 2, TOKENS_IN_PAGE, heads, HEAD_SIZE)
        self.cache = torch.zeros(shape, dtype=torch.bfloat16)
        self.region = nic.register(self.cache)
        self.stream = torch.cuda.Stream() if self.cache.is_cuda else None
        self.weights = torch.randn((4096, 4096) if self.cache.is_cuda else (128, 128))
        self.compute()
        self.next_request = 0

    def compute(self) -> None:
        """One step of the model's other work."""
        (self.weights @ self.weights).sum().item()

    def keys_and_values(self, request: int) -> torch.Tensor:
        generator = torch.Generator(self.cache.device).manual_seed(request)
        shape = (self.flags.pages, *self.cache.shape[1:])
        return torch.randn(shape, generator=generator, dtype=torch.bfloat16)

    def serve(self, exchange: Exchange) -> None:
        """Connects, and goes on from the first request that the decoder lacks."""
        signal = torch.zeros(1, dtype=torch.int64)
        with self.nic.register(signal) as landed, self.nic.create_group() as group:
            group.connect(exchange(group.address))
            link = Link(
                group,
                group.on(self.stream) if self.stream else group,
                landed,
                their_cache=wv.RemoteSpan.from_bytes(exchange(bytes(self.region.remote()))),
                their_signal=wv.RemoteSpan.from_bytes(exchange(bytes(landed.remote()))),
            )
            theirs = int(exchange(b"%d" % self.next_request))
            if self.prefills:
                self.next_request = theirs
            while self.next_request < self.flags.requests:
                self.hand_over(link, exchange)
                self.next_request += 1
            exchange(b"")  # Neither closes while the other may need an acknowledgement.

    def hand_over(self, link: Link, exchange: Exchange) -> None:
        request = self.next_request
        pushes = request % 2 == 0
        pages = torch.randperm(len(self.cache))[: self.flags.pages]
        if self.prefills:
            self.cache[pages] = self.keys_and_values(request)
        # `tolist` waits for the GPU, so the pages are ready by the time the peer hears of them.
        their_pages = torch.tensor(json.loads(exchange(json.dumps(pages.tolist()).encode())))

        def transfer() -> None:
            done = (link.their_signal, 1)
            if pushes and self.prefills:
                link.mover.write_pages(
                    link.their_cache, their_pages, self.cache, pages, then_add=done
                )
            elif not pushes and not self.prefills:
                link.mover.read_pages(
                    self.cache, pages, link.their_cache, their_pages, then_add=done
                )
            else:
                link.signals_seen += 1
                link.mover.wait_signal(link.landed, link.signals_seen)

        steps = self.compute_during(transfer)
        link.group.check()
        if self.prefills:
            return
        if not torch.equal(self.cache[pages], self.keys_and_values(request)):
            raise SystemExit(f"request {request} has wrong pages")
        print(
            f"request {request}: {len(pages)} pages of {self.flags.page_kib} KiB by "
            f"{'push' if pushes else 'pull'} are right, beside {steps} steps on {pages.device}",
            flush=True,
        )

    def compute_during(self, transfer: Callable[[], None]) -> int:
        """On a GPU the transfer has a stream of its own, and otherwise a thread."""
        with ThreadPoolExecutor(1) as pool:
            if self.stream:
                self.stream.wait_stream(torch.cuda.current_stream())
                transfer()
                has_ended = self.stream.query
            else:
                future = pool.submit(transfer)
                has_ended = future.done
            steps = 0
            while steps == 0 or not has_ended():
                self.compute()
                steps += 1
        if not self.stream:
            future.result()
        return steps


def run_apart(flags: argparse.Namespace) -> None:
    prefills = flags.role == "prefill"
    with wv.Nic(peer_timeout="2 s") as nic:
        side = Side(nic, prefills, flags)
        while True:
            try:
                with meet_by_tcp(flags.meet, listens=prefills) as exchange:
                    side.serve(exchange)
                return
            except (wv.Error, ConnectionError) as error:
                print(f"the peer is lost, so this waits for another: {error}", flush=True)


def run_launched(flags: argparse.Namespace) -> None:
    with wv.World() as world:
        if world.size != 2:
            raise SystemExit("start two ranks, or give --role")
        side = Side(world.nic, world.rank == 0, flags)
        side.serve(lambda own: world.all_gather(own)[1 - world.rank])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--role", choices=["prefill", "decode"])
    parser.add_argument("--meet", default="127.0.0.1:7000", help="where prefill listens")
    parser.add_argument("--pages", type=int, default=2048, help="in a request")
    parser.add_argument("--page-kib", type=int, default=32, choices=range(16, 65, 8))
    parser.add_argument("--requests", type=int, default=4)
    flags = parser.parse_args()
    if not 1 <= flags.pages <= 1 << 20:
        parser.error("--pages takes 1 to 1048576")
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
        torch.set_default_device("cuda")
    (run_apart if flags.role else run_launched)(flags)


if __name__ == "__main__":
    main()
