"""Two processes on one GPU, against NCCL and Open MPI."""

import math
import re
import statistics
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from lab import Lab
from model import (
    OURS,
    Entry,
    FailedError,
    Pick,
    Plan,
    Sample,
    SkippedError,
    Target,
    Trial,
    queues_name,
)
from options import variables_of
from parsers import Row, document_of

NCCL = "NCCL on sockets"
MPI = "Open MPI on TCP"
NO_NCCL = "libnccl.so.2 does not load"
# --quick tries only the first of each.
SOCKET_SETTINGS = (
    "NCCL_SOCKET_NTHREADS=4",
    "NCCL_SOCKET_NTHREADS=4 NCCL_NSOCKS_PERTHREAD=4",
    "NCCL_SOCKET_NTHREADS=8",
)
VERBS_SETTINGS = ("NCCL_IB_QPS_PER_CONNECTION=4", "NCCL_MIN_NCHANNELS=8")


def settings(lab: Lab, given: Sequence[str], usual: Sequence[str]) -> list[str]:
    """The default, which is empty, and then those to try."""
    return ["", *dict.fromkeys(given or usual[: 1 if lab.options.quick else None])]


def step(lab: Lab) -> Plan:
    case = "Kernel, then exchange 64 B"

    def run(setting: str) -> Iterator[Sample]:
        lab.need_gpu()
        command = [lab.program("stream_step"), "--small", "--repeats", "1", "--hundreds", "30"]
        command += ["--json", *(["--only", "nccl"] if setting else [])]
        report = document_of(lab.two_ranks(command, variables_of(setting)))
        if report["verified"] is not True:
            raise FailedError("stream_step got a wrong result")
        for row in report["results"]:
            who, form = row["name"].split(" ", 1)
            entry = Entry(
                case,
                {"warpverbs": OURS, "nccl": NCCL, "mpi": MPI}[who],
                "ours" if who == "warpverbs" else "peer",
                "us",
                f"{form} {setting}".strip(),
                bool(setting),
            )
            yield Sample(entry, row["step_us"], verified=True, cores=row["cores"])
        if "NCCL skipped" in report["setting"]:
            raise SkippedError(NO_NCCL)

    trials = [
        Trial("every contender", partial(run, "")),
        Trial(f"{NCCL}, {SOCKET_SETTINGS[0]}", partial(run, SOCKET_SETTINGS[0])),
    ]
    target = Target("Best peer's time / ours", Pick(case, [NCCL, MPI]), ">=", 2.5, Pick(case))
    return Plan(trials, [target], "A run's figure is the mean of 3,000 steps.")


def transfer_sample(entry: Entry, row: Row) -> Sample:
    """From a row of `bulk_transfer`, which fails if any data is wrong."""
    times = sorted(row["seconds"])
    median = statistics.median(times)
    return Sample(
        entry,
        row["size"] / median / 1e9,
        verified=True,
        cores=row["cpu_seconds"] / sum(times),
        gb_per_s=row["size"] / statistics.mean(times) / 1e9,
        p50_us=1e6 * median,
        p99_us=1e6 * times[math.ceil(0.99 * len(times)) - 1],
    )


def bulk(lab: Lab) -> Plan:
    case, idle = "256 MiB through one connection", "Idle, with queues on a GPU"

    def run(flags: str, setting: str) -> Iterator[Sample]:
        lab.need_gpu()
        command = [lab.program("bulk_transfer"), "--mib", "256", "--rounds", "4", *flags.split()]
        report = document_of(lab.two_ranks(command, variables_of(setting)))
        for row in report["results"]:
            if row["name"] == "warpverbs":
                queues = queues_name(row["queues"])
                yield transfer_sample(Entry(case, OURS, "ours", "GB/s", queues), row)
                entry = Entry(f"{idle}: {queues}", OURS, "ours", "% of a core")
                yield Sample(entry, 100 * row["idle_cores"], verified=True)
            elif row["name"] == "mpi":
                chunks = f"staged in chunks of {row['chunk_mib']} MiB"
                yield transfer_sample(Entry(case, MPI, "peer", "GB/s", chunks), row)
            else:
                yield transfer_sample(
                    Entry(case, NCCL, "peer", "GB/s", setting, bool(setting)), row
                )
        if not report["nccl"]:
            raise SkippedError(NO_NCCL)

    everyone = f"--queues {','.join(map(str, lab.options.queues))} --chunks 1,4 --nccl"
    trials = [Trial("every contender", partial(run, everyone, ""))]
    for setting in settings(lab, lab.options.nccl_sockets, SOCKET_SETTINGS)[1:]:
        trials.append(Trial(f"{NCCL}, {setting}", partial(run, "--nccl", setting), candidate=True))
    targets = [Target("Rate / NCCL's best", Pick(case), ">=", 3, Pick(case, [NCCL]))]
    for name in (f"{idle}: {queues_name(count)}" for count in lab.options.queues):
        targets.append(Target(f"{name}: % of a core", Pick(name), "<", 1))
    return Plan(trials, targets, "A run has 4 transfers, so its p99 is the slowest of them.")


def on_wv0(lab: Lab, command: Sequence[str], variables: Mapping[str, str]) -> Row:
    """Runs each rank under `warpverbs run`, and holds NCCL's own logs to having used wv0."""
    with tempfile.TemporaryDirectory() as folder:
        logging = {
            "NCCL_DEBUG": "INFO",
            "NCCL_DEBUG_SUBSYS": "INIT,NET,ENV",
            "NCCL_DEBUG_FILE": f"{folder}/nccl.%p",
        }
        wrapped = [lab.program("warpverbs"), "run", "--", *command, "--verbs"]

        def logs() -> list[str]:
            return [path.read_text(errors="replace") for path in Path(folder).iterdir()]

        def clues() -> str:
            return "\n".join(re.findall(r"(?:WARN|NET/\w+ :|Using network).*", "".join(logs()))[:8])

        try:
            report = document_of(lab.two_ranks(wrapped, {**variables, **logging}))
        except FailedError as error:
            raise FailedError(f"{error}\n{clues()}") from None
        used = [log for log in logs() if "Using [0]wv0:" in log and "via NET/IB/" in log]
        if report["nccl"] and len(used) != 2:
            raise FailedError(f"NCCL's logs do not show both ranks on wv0\n{clues()}")
        return report


def allreduce(lab: Lab) -> Plan:
    case = "NCCL's all-reduce of 64 MiB"

    def run(contender: str, setting: str) -> Iterator[Sample]:
        lab.need_gpu()
        command = [lab.program("bulk_transfer"), "--all-reduce", "--mib", "64", "--rounds", "10"]
        if contender == OURS:
            report = on_wv0(lab, command, variables_of(setting))
        else:
            report = document_of(lab.two_ranks(command, variables_of(setting)))
        if not report["nccl"]:
            raise SkippedError(NO_NCCL)
        (row,) = report["results"]
        entry = Entry(
            case, contender, "ours" if contender == OURS else "peer", "GB/s", setting, bool(setting)
        )
        yield transfer_sample(entry, row)

    sides = {
        OURS: settings(lab, lab.options.nccl_verbs, VERBS_SETTINGS),
        NCCL: settings(lab, lab.options.nccl_sockets, SOCKET_SETTINGS),
    }
    trials = [
        Trial(f"{who}, {setting or 'default'}", partial(run, who, setting), bool(setting))
        for who, tried in sides.items()
        for setting in tried
    ]
    sockets = Pick(case, [NCCL])
    targets = [
        Target("Default on wv0 / best on sockets", Pick(case, tuned=False), ">=", 1.5, sockets),
        Target("Best on wv0 / best on sockets", Pick(case), ">=", 1.5, sockets),
    ]
    note = (
        "The rate is the buffer's size over the time. A run has 10 all-reduces, so its p99 is the "
        "slowest of them. NCCL's log must show that it used wv0."
    )
    return Plan(trials, targets, note)
