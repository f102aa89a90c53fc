"""Host memory, on a few cores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from lab import Lab
from model import OURS, Entry, Pick, Plan, Sample, Target, Trial, Unit, size_name
from pairs import Link, free_port, loopback, run_pair, veth
from parsers import idle_percent, perf_rows, rows_of, sample_of
from stock import UCX, perftest, ucx

Measure = Callable[[Lab, Link, Entry, int, int], Sample]

UDP = "bare UDP"
MIB = 1 << 20
# What Linux grants under its stock net.core.rmem_max of 212,992.
STOCK_RECEIVE_BUFFER = 2 * 212_992
UCX_TESTS = ("tag_bw", "ucp_am_bw", "ucp_put_bw", "stream_bw")
UCX_NAGLE = "tag_bw UCX_TCP_NODELAY=n"
UCX_SEGMENTS = "tag_bw UCX_TCP_TX_SEG_SIZE=1M UCX_TCP_RX_SEG_SIZE=1M"
LISTS = ("-l 64 -Q 64 -t 1024", "-l 16 -Q 16 -t 512")


@dataclass(frozen=True)
class Work:
    """A size, and the settings to try. --quick takes only the first of each list."""

    size: int
    unit: Unit
    rounds: int
    floor: str
    perftest_flags: Sequence[str]
    ucx_tests: Sequence[str]
    ucx_tuned: Sequence[str]


WORK = {
    "write-lat": Work(8, "us", 50_000, "latency", ["-I 8"], ["tag_lat", "ucp_am_lat"], []),
    "write-64": Work(64, "M/s", 200_000, "small", LISTS, UCX_TESTS, [UCX_NAGLE, "tag_bw -O 256"]),
    "write-4k": Work(4096, "GB/s", 150_000, "large", LISTS, UCX_TESTS, [UCX_NAGLE, UCX_SEGMENTS]),
    "write-1m": Work(MIB, "GB/s", 3000, "large", ["-t 16 -Q 1", "-q 2"], UCX_TESTS, [UCX_SEGMENTS]),
}


def label(entry: Entry) -> str:
    return ", ".join(filter(None, [entry.case, entry.contender, entry.setting]))


def stock_targets(size: int, case: str) -> Iterator[Target]:
    """Each twice: defaults against defaults, and each side's best against the other's."""
    for name, tuned in (("defaults", False), ("best flags", True)):
        ours, peer, floor = (Pick(case, [who], tuned=tuned) for who in (OURS, UCX, UDP))
        if size == 8:
            yield Target(f"{case}, {name}: time / bare UDP", ours, "<=", 1.15, floor)
            yield Target(f"{case}, {name}: time / UCX", ours, "<", 1, peer)
        elif size == MIB:
            yield Target(f"{case}, {name}: rate / bare UDP", ours, ">=", 0.75, floor)
        else:
            yield Target(f"{case}, {name}: rate / UCX", ours, ">=", 10 if size == 64 else 5, peer)


def stock(work: Work, lab: Lab) -> Plan:
    quick = lab.options.quick
    case, most = size_name(work.size), 1 if quick else None

    def run(measure: Measure, entry: Entry) -> Iterator[Sample]:
        with loopback() as link:
            yield measure(lab, link, entry, work.size, work.rounds // (2 if quick else 1))

    def floor() -> Iterator[Sample]:
        command = [*lab.pinned(), lab.program("socket_floor"), "--only", work.floor, "--json"]
        (row,) = rows_of(lab.run([*command, "--milliseconds", "300" if quick else "1000"]))
        yield sample_of(Entry(case, UDP, "floor", work.unit), row, verified=False)

    ours, peer = partial(Entry, case, OURS, "ours"), partial(Entry, case, UCX, "peer")
    entries = [ours(work.unit)]
    entries += [ours(work.unit, flags, True) for flags in work.perftest_flags[:most]]
    entries += [peer(work.unit, test) for test in work.ucx_tests[:most]]
    entries += [peer(work.unit, setting, True) for setting in work.ucx_tuned[:most]]
    trials = [
        Trial(label(entry), partial(run, perftest if entry.role == "ours" else ucx, entry), True)
        for entry in entries
    ]
    note = (
        f"Stock perftest under `warpverbs run`, with both ends on {len(lab.cores)} core(s). "
        "Neither it nor ucx_perftest can verify the data, though the NIC checks each packet's ICRC."
    )
    return Plan([*trials, Trial(UDP, floor)], list(stock_targets(work.size, case)), note)


def perf_between(lab: Lab, link: Link, entry: Entry, size: int, rounds: int) -> Sample:
    port, batch = free_port(), min(512, 16 * MIB // size)
    address = f"{link.server_address}:{port}"
    command = [lab.program("warpverbs"), "perf", "--path", "roce", "--json"]
    client = [*command, "write-bw", "--connect", address, "--from", "cpu", "--memory", "host"]
    client += f"--verify --size {size} --batch {batch} --iterations {rounds // batch}".split()
    variables = {"WARPVERBS_RECEIVE_BUFFER": str(STOCK_RECEIVE_BUFFER)}
    done = run_pair(lab, link, port, ([*command, "--listen", address], client), variables)
    (row,), (other,) = perf_rows(done.client_output), perf_rows(done.server_output)
    row["cpu_seconds"] += other["cpu_seconds"]
    return sample_of(entry, row, verified=True)


def between_namespaces(lab: Lab) -> Plan:
    def run(mtu: int, offload: bool, size: int, entry: Entry) -> Iterator[Sample]:
        traffic = (1024 if size == MIB else 256) * MIB // (2 if lab.options.quick else 1)
        with veth(lab, mtu, offload) as link:
            measure = perf_between if entry.role == "ours" else ucx
            yield measure(lab, link, entry, size, traffic // size)

    trials = []
    for mtu, offload in ((1500, True), (1500, False), (9000, True), (9000, False)):
        for size, tuning in ((4096, UCX_NAGLE), (MIB, UCX_SEGMENTS)):
            case = f"MTU {mtu}, offload {'on' if offload else 'off'}, {size_name(size)}"
            for entry in (
                Entry(case, OURS, "ours", "GB/s"),
                Entry(case, UCX, "peer", "GB/s", "tag_bw"),
                Entry(case, UCX, "peer", "GB/s", tuning, True),
            ):
                trials.append(Trial(label(entry), partial(run, mtu, offload, size, entry)))
    note = (
        f"`warpverbs perf write-bw` with the {STOCK_RECEIVE_BUFFER:,} bytes of socket buffer that "
        f"stock Linux grants, and both ends on {len(lab.cores)} core(s). TCP sizes its own buffers."
    )
    return Plan(trials, note=note)


def footprint(lab: Lab) -> Plan:
    def run(case: str, pairs: int) -> Iterator[Sample]:
        output = lab.run([*lab.pinned(), lab.program("many_queues"), str(pairs)])
        yield Sample(Entry(case, OURS, "ours", "% of a core"), idle_percent(output), verified=True)

    counts = (1,) if lab.options.quick else (1, 1024)
    cases = {f"Idle, {pairs} connected pair(s)": pairs for pairs in counts}
    return Plan(
        [Trial(case, partial(run, case, pairs)) for case, pairs in cases.items()],
        [Target(f"{case}: % of a core", Pick(case), "<", 1) for case in cases],
        "Two NICs together, in host memory. The group bulk has the figure with a GPU.",
    )
