"""The benchmark suite behind `make bench`. docs/benchmarks.md has the method."""

import math
import shlex
import signal
import sys
from collections.abc import Callable
from functools import partial

import host_groups
import kernel_groups
import rank_groups
import results
from host_groups import WORK, stock
from lab import Lab
from model import FailedError, Plan
from options import parse
from schedule import Group, run_groups
from tables import markdown

Catalogue = dict[str, tuple[str, Callable[[Lab], Plan]]]

GPU: Catalogue = {
    "gpunetio": ("the GPUNetIO workload, against the skeleton", kernel_groups.gpunetio),
    "rate": ("64 B writes from a kernel, with and without a signal", kernel_groups.rate),
    "latency": ("a small write from kernel to kernel, against the floor", kernel_groups.latency),
    "step": ("a kernel and an exchange in stream order", rank_groups.step),
    "bulk": ("one large transfer between two processes", rank_groups.bulk),
    "allreduce": ("stock NCCL on wv0, against NCCL on sockets", rank_groups.allreduce),
}
HOST: Catalogue = {
    "write-lat": ("ib_write_lat at 8 B, as a mean one way", partial(stock, WORK["write-lat"])),
    "write-64": ("ib_write_bw at 64 B", partial(stock, WORK["write-64"])),
    "write-4k": ("ib_write_bw at 4 KiB", partial(stock, WORK["write-4k"])),
    "write-1m": ("ib_write_bw at 1 MiB", partial(stock, WORK["write-1m"])),
    "veth": ("two namespaces with stock socket buffers", host_groups.between_namespaces),
    "footprint": ("the CPU that an idle endpoint uses", host_groups.footprint),
}
ALL = GPU | HOST


def facts_of(lab: Lab) -> dict[str, str]:
    machine = lab.machine
    gpus = ", ".join(gpu["name"] for gpu in machine["gpus"]) or "no GPU"
    ours = [
        f"{name}={text}" for name, text in lab.variables.items() if name.startswith("WARPVERBS_")
    ]
    return {
        "Command": shlex.join(["python3", *sys.argv]),
        "Machine": f"{machine['cpu']}, {machine['cores']} cores, {gpus}, {machine['system']}",
        "Settings": shlex.join(ours),
        "Network": "loopback, or veth between namespaces of this machine",
    }


def measure(lab: Lab) -> int:
    options, facts = lab.options, facts_of(lab)
    groups = [Group(name, ALL[name][0], ALL[name][1](lab)) for name in options.groups]

    def save() -> None:
        results.write(options.out, lab.machine, facts, groups)

    interrupted = False
    try:
        for catalogue, budget in ((GPU, options.gpu_seconds), (HOST, math.inf)):
            chosen = [group for group in groups if group.name in catalogue]
            made = run_groups(chosen, options.repeats, budget, save)
            if made < options.repeats:
                facts["Cut short"] = f"--gpu-seconds left time for {made} repeat(s) on the GPU"
            lab.stop_mps()
    except KeyboardInterrupt:
        interrupted = True
        facts["Cut short"] = "interrupted"
    finally:
        lab.stop_mps()
    save()
    print(markdown(facts, groups), end="")
    print(f"The results are in {options.out}", file=sys.stderr)
    if interrupted:
        return 130
    return int(any(group.failed or (options.strict and group.skipped) for group in groups))


def main() -> int:
    summaries = {name: summary for name, (summary, _) in ALL.items()}
    options = parse(summaries, {"gpu": list(GPU), "host": list(HOST)})
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with (options.out / "log.txt").open("w", encoding="utf-8", errors="replace") as log:
            return measure(Lab(options, log))
    except (FailedError, OSError) as error:
        print(f"bench/suite: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
