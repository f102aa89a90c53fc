"""Scattered pages of a key-value cache between two processes: warpverbs, NCCL and Gloo.

Everything runs over loopback, with warpverbs on the roce path and NCCL on sockets. A time runs from
the first process's start to the last page in its place, and is the median of the rounds. Each peer
gets several settings, and the ratios are against its best. Two ranks on one GPU need CUDA MPS.
Without a GPU the caches are in host memory, and NCCL is left out.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket"}
# NCCL reads these only once in a process.
NCCL_SETTINGS: list[dict[str, str]] = [
    {},
    {"NCCL_SOCKET_NTHREADS": "4"},
    {"NCCL_SOCKET_NTHREADS": "1", "NCCL_NSOCKS_PERTHREAD": "1", "NCCL_NCHANNELS_PER_NET_PEER": "8"},
]

Rates = dict[int, dict[tuple[str, str], float]]
"""For each page size, GB/s by contender and setting."""


def start(
    family: str, settings: dict[str, str], store: Path, flags: argparse.Namespace
) -> list[subprocess.Popen[str]]:
    label = " ".join(f"{name.removeprefix('NCCL_')}={value}" for name, value in settings.items())
    job = {"family": family, "label": label or "defaults", "store": str(store), **vars(flags)}
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NCCL_")}
    inherited.pop("WARPVERBS_ADDRESS", None)
    return [
        subprocess.Popen(
            [sys.executable, Path(__file__).with_name("pages_rank.py"), str(rank), json.dumps(job)],
            # NCCL then takes them for two hosts.
            env=inherited | LOOPBACK | settings | {"NCCL_HOSTID": f"host{rank}"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]


def measure(ranks: list[subprocess.Popen[str]], rates: Rates) -> bool:
    for rank in ranks:
        assert rank.stdin
        rank.stdin.close()
    assert ranks[1].stdout
    for line in ranks[1].stdout:
        if line.startswith("["):
            kib, name, setting, rate = json.loads(line)
            rates.setdefault(kib, {})[name, setting] = rate
            print(f"{kib:3} KiB  {name:15}{rate:7.2f} GB/s  {setting}", flush=True)
    return not any([rank.wait() for rank in ranks])  # noqa: C419


def report(rates: Rates) -> None:
    for kib, row in rates.items():
        best = {name: max(row[key] for key in row if key[0] == name) for name, _ in row}
        peers = [name for name in best if not name.startswith("warpverbs")]
        for (name, setting), rate in row.items():
            if name not in peers:
                ratios = ", ".join(f"{rate / best[peer]:.2f} times {peer}" for peer in peers)
                print(f"{kib:3} KiB  {name}, {setting}: {ratios}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=4096)
    parser.add_argument("--page-kib", type=int, nargs="+", default=[16, 64])
    parser.add_argument("--rounds", type=int, default=7)
    flags = parser.parse_args()
    if min(flags.pages, flags.rounds, *flags.page_kib) < 1:
        parser.error("the numbers must be 1 or more")
    jobs: list[tuple[str, dict[str, str]]] = [("warpverbs", {}), ("Gloo", {})]
    if torch.cuda.is_available():
        jobs[1:1] = [("NCCL", settings) for settings in NCCL_SETTINGS]
    print(f"{flags.pages} pages in {'GPU' if len(jobs) > 2 else 'host'} memory", flush=True)
    rates: Rates = {}
    with tempfile.TemporaryDirectory() as folder:
        # All load at once, and then sleep until their turn.
        pairs = [start(*job, Path(folder, str(n)), flags) for n, job in enumerate(jobs)]
        try:
            for pair in pairs:
                for rank in pair:
                    assert rank.stdout
                    rank.stdout.readline()
            outcomes = [measure(pair, rates) for pair in pairs]
        finally:
            for pair in pairs:
                for rank in pair:
                    rank.kill()
    report(rates)
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
