#!/usr/bin/env python3
"""Compares warpverbs with the skeleton of its data path, GPU memory to GPU memory on loopback.

Each repeat runs the skeleton and then every case of ours, so that both meet the same machine.
The exit status is 0 if every target is met, 1 if one is missed, and 2 if a run failed.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Row = dict[str, Any]

LATENCY = "skeleton, 16 B one way"
FOUR_QUEUES = "skeleton, 4 KiB, best on 4 queues"
ANY_QUEUES = "skeleton, 4 KiB, best on any queues"
SMALL = "skeleton, 64 B, best on 1 queue"
UNITS = {"mean_us": "us", "gb_per_s": "GB/s", "mops": "M/s"}


@dataclass(frozen=True)
class Case:
    """A run of `warpverbs perf`, and the bound on its figure or on its ratio to the skeleton."""

    name: str
    flags: str
    metric: str
    skeleton: str
    bound: float | None = None
    bounds_ratio: bool = True

    def is_met(self, ours: float, skeleton: float) -> bool:
        if self.bound is None:
            return True
        value = ours / skeleton if self.bounds_ratio else ours
        return value <= self.bound if self.metric == "mean_us" else value >= self.bound

    def verdict(self, met: bool) -> str:
        if self.bound is None:
            return "none"
        sign = "<=" if self.metric == "mean_us" else ">="
        unit = "x" if self.bounds_ratio else f" {UNITS[self.metric]}"
        return f"{sign} {self.bound:g}{unit}: {'met' if met else 'MISSED'}"


CASES = (
    Case("write-lat 8 B", "write-lat --size 8", "mean_us", LATENCY, 1.25),
    Case("write-lat 16 B, then_set", "write-lat --size 16 --signal set", "mean_us", LATENCY),
    Case("write-lat 16 B, then_add", "write-lat --size 16 --signal add", "mean_us", LATENCY),
    Case(
        "write-bw 4 KiB, 4 queues", "write-bw --size 4k --queues 4", "gb_per_s", FOUR_QUEUES, 0.75
    ),
    Case("write-bw 64 B, 1 queue", "write-bw --size 64", "mops", SMALL, 3, bounds_ratio=False),
)


def results_of(command: list[str], timeout: float) -> list[Row]:
    """The rows that a program prints. If it fails there are none, and the reason is shown."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=True)
        rows: list[Row] = json.loads(done.stdout)["results"]
    except subprocess.CalledProcessError as error:
        print(f"{shlex.join(command)} failed: {error.stderr.strip()}", file=sys.stderr)
    except (subprocess.TimeoutExpired, OSError, ValueError) as error:
        print(f"{shlex.join(command)} failed: {error}", file=sys.stderr)
    else:
        return rows
    return []


def skeleton_figures(rows: list[Row]) -> dict[str, float]:
    if not rows:
        return {}
    large = [row for row in rows if row["size"] == 4096]
    return {
        LATENCY: next(row["mean_us"] for row in rows if row["test"] == "write-lat"),
        FOUR_QUEUES: max(row["gb_per_s"] for row in large if row["queues"] == 4),
        ANY_QUEUES: max(row["gb_per_s"] for row in large),
        SMALL: max(row["mops"] for row in rows if row["size"] == 64 and row["queues"] == 1),
    }


def one_repeat(bin_dir: Path, timeout: float) -> dict[str, float]:
    """Figures by name, without those of runs that failed."""
    skeleton = [str(bin_dir / "path_floor"), "--json", "--quick"]
    figures = skeleton_figures(results_of(skeleton, 3 * timeout))
    perf = [str(bin_dir / "warpverbs"), "perf", "--from", "kernel", "--memory", "gpu"]
    perf += ["--path", "roce"]
    for case in CASES:
        for row in results_of([*perf, "--verify", "--json", *case.flags.split()], timeout):
            if row["verified"]:
                figures[case.name] = row[case.metric]
    return figures


def report(repeats: list[dict[str, float]]) -> int:
    """Prints the medians and returns the exit status."""
    names = dict.fromkeys(name for figures in repeats for name in figures)
    samples = {name: [each[name] for each in repeats if name in each] for name in names}
    medians = {name: statistics.median(values) for name, values in samples.items()}
    print(f"{'median':<34}{'ours':>7}{'range':>15}{'skeleton':>10}{'ratio':>7}  target")
    missed = False
    for case in CASES:
        label = f"{case.name} ({UNITS[case.metric]})"
        if case.name not in medians or case.skeleton not in medians:
            print(f"{label:<34} failed")
            continue
        ours, skeleton = medians[case.name], medians[case.skeleton]
        spread = f"{min(samples[case.name]):.2f}-{max(samples[case.name]):.2f}"
        met = case.is_met(ours, skeleton)
        missed = missed or not met
        print(
            f"{label:<34}{ours:7.2f}{spread:>15}{skeleton:10.2f}{ours / skeleton:7.2f}"
            f"  {case.verdict(met)}"
        )
        if case.skeleton == FOUR_QUEUES:
            best = medians[ANY_QUEUES]
            print(
                f"{'  against its best on any number of queues':<56}{best:10.2f}{ours / best:7.2f}"
            )
    needed = {LATENCY, *(case.name for case in CASES)}
    if not all(needed <= figures.keys() for figures in repeats):
        return 2
    return 1 if missed else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bin_dir", type=Path, help="holds warpverbs and path_floor")
    parser.add_argument("--repeats", type=int, default=3, help="default: 3")
    parser.add_argument(
        "--timeout", type=float, default=15, help="seconds for each run; the skeleton gets triple"
    )
    options = parser.parse_args()
    if options.repeats < 1 or not 0 < options.timeout <= 3600:
        parser.error("--repeats must be 1 or more, and --timeout above 0 and at most 3600")
    repeats = []
    for number in range(1, options.repeats + 1):
        repeats.append(one_repeat(options.bin_dir.resolve(), options.timeout))
        figures = "; ".join(f"{name}: {value:.2f}" for name, value in repeats[-1].items())
        print(f"[{number}/{options.repeats}] {figures}", file=sys.stderr)
    return report(repeats)


if __name__ == "__main__":
    sys.exit(main())
