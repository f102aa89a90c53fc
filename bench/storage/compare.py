"""Measures storage beside its peers in one run, and prints each ratio against its target.

It exits with 0 if every target is met, 1 if one is missed, and 2 if a run failed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

MIB = 1 << 20
Verdict = tuple[str, float, float]  # What, the figure, and its target.


def output_of(*command: str | Path) -> str:
    return subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, timeout=600
    ).stdout


def perf(programs: Path, flags: str, *more: str) -> list[dict[str, Any]]:
    text = output_of(programs / "warpverbs", "perf", *flags.split(), *more, "--verify", "--json")
    rows: list[dict[str, Any]] = json.loads(text)["results"]
    for row in rows:
        print(
            f"  {row['test']:15} {row['path']:9} from {row['from']:7} {row['memory']:5}"
            f" {row['size']:8} B {row['gb_per_s']:7.2f} GB/s {row['mops']:6.3f} Mop/s"
        )
    return rows


def local(programs: Path, file: str, repeats: int) -> list[Verdict]:
    best: dict[str, float] = {}
    text = output_of(programs / "storage_load", "--file", file, "--uncached", str(repeats))
    for row in map(json.loads, text.splitlines()):
        print(f"  {row['group']:15} {row['name']:24} {row['gb_per_s']:7.2f} GB/s")
        best[row["group"]] = max(best.get(row["group"], 0), row["gb_per_s"])
    print(f"  uncached through the cache: {best['ours_uncached'] / best['disk']:.2f} of the disk")
    uncached = max(best["ours_uncached"], best.get("ours_direct", 0))
    return [
        ("cached, to the best pipeline", best["ours"] / best["pipeline"], 0.9),
        ("cached, to pread and cudaMemcpy", best["ours"] / best["plain"], 4),
        ("uncached, by the faster way, to the disk", uncached / best["disk"], 0.9),
    ]


def remote(programs: Path, file: str, repeats: int, queues: int) -> list[Verdict]:
    """The peer is the faster of a kernel's writes and a CPU's, into GPU memory like the reads."""
    ours, peer = [], []
    for _ in range(repeats):
        flags = f"write-bw --path roce --queues {queues} --from kernel,cpu --memory gpu"
        peer.append(max(row["gb_per_s"] for row in perf(programs, flags)))
        flags = f"storage-read --target self --queues {queues} --memory gpu --file"
        ours.append(perf(programs, flags, file)[0]["gb_per_s"])
    ratio = statistics.median(ours) / statistics.median(peer)
    return [(f"remote, to write-bw on {queues} queue(s)", ratio, 0.7)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="such as build/bin")
    parser.add_argument("--folder", help="on the disk to measure (default: TMPDIR)")
    parser.add_argument("--gib", type=int, default=1, choices=range(1, 65), metavar="1..64")
    parser.add_argument("--repeats", type=int, default=3, choices=range(1, 100), metavar="1..99")
    parser.add_argument("--queues", type=int, nargs="+", default=[4])
    arguments = parser.parse_args()
    programs = arguments.programs.resolve()
    try:
        with tempfile.NamedTemporaryFile(dir=arguments.folder) as file:
            noise = os.urandom(MIB - 8)
            file.writelines(n.to_bytes(8, "little") + noise for n in range(1024 * arguments.gib))
            file.flush()
            os.fsync(file.fileno())
            flags = "storage-random --from kernel --size 4k --iterations 8 --file"
            rate = perf(programs, flags, file.name)[0]["mops"]
            verdicts = [("random 4 KiB reads by a kernel, millions a second", rate, 1.0)]
            for queues in arguments.queues:
                verdicts += remote(programs, file.name, arguments.repeats, queues)
            verdicts += local(programs, file.name, arguments.repeats)
    except (OSError, subprocess.SubprocessError) as error:
        print(f"compare.py: {error}", file=sys.stderr)
        return 2
    for what, figure, target in verdicts:
        print(f"{what:52}{figure:6.2f}, target {target}: {'met' if figure >= target else 'MISSED'}")
    return 0 if all(figure >= target for _, figure, target in verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
