"""Jobs of tests/world/rank_main.cpp on namespace hosts, and what they must print."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from network import Host

Ranks = Sequence["subprocess.Popen[str]"]


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"expected {wanted!r}, found {found!r}")


@dataclass
class Program:
    path: str

    def start(
        self,
        hosts: Sequence[Host],
        root: str,
        arguments: Sequence[str] = ("100000",),
        only: Sequence[int] | None = None,
        **settings: str,
    ) -> Ranks:
        """Starts rank i on hosts[i], by hand. `mtu="512"` sets WARPVERBS_MTU."""
        shared = {
            "world_size": str(len(hosts)),
            "rendezvous": root,
            "join_timeout": "60",
            "path": "roce",
        } | settings
        variables = {f"WARPVERBS_{name.upper()}": text for name, text in shared.items()}
        return [
            hosts[rank].start([self.path, *arguments], {**variables, "WARPVERBS_RANK": str(rank)})
            for rank in (range(len(hosts)) if only is None else only)
        ]


def output_of(process: subprocess.Popen[str], status: int) -> str:
    output = process.communicate()[0]
    print(output, end="", flush=True)
    expect(process.returncode, status)
    return output


def passed(processes: Ranks) -> dict[str, list[str]]:
    """Expects success. Returns each fact that the ranks printed, in the order of the ranks."""
    lines = [line for process in processes for line in output_of(process, 0).splitlines()]
    reports = [dict(re.findall(r"(\w+)=(\S+)", line)) for line in lines if line.startswith("rank=")]
    reports.sort(key=lambda report: int(report["rank"]))
    return {name: [report[name] for report in reports] for name in reports[0]}


def failed(processes: Ranks, *patterns: str) -> None:
    """Expects from each process one line, an error that matches every pattern."""
    for process in processes:
        output = output_of(process, 1)
        expect(len(output.splitlines()), 1)
        for pattern in patterns:
            if not re.search(pattern, output):
                raise AssertionError(f"the message does not match {pattern!r}")
