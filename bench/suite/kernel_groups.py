"""Writes from kernels, with both ends in one process."""

from collections.abc import Iterator
from functools import partial

from lab import Lab
from model import OURS, Entry, Pick, Plan, Sample, Target, Trial, queues_name, size_name
from parsers import Row, perf_rows, rows_of, sample_of

SIZES = [64 << shift for shift in range(7)]
FROM_CPU = "warpverbs, posted by the CPU"
SKELETON = "skeleton"
FLOOR = "latency floor"


def perf(lab: Lab, flags: str) -> list[Row]:
    lab.need_gpu()
    command = [lab.program("warpverbs"), "perf", *flags.split(), "--memory", "gpu"]
    return perf_rows(lab.run([*command, "--path", "roce", "--verify", "--json"]))


def case_of(size: int, queues: int) -> str:
    return f"{size_name(size)}, {queues_name(queues)}"


def gpunetio(lab: Lab) -> Plan:
    iterations = 128 if lab.options.quick else 256

    def ours() -> Iterator[Sample]:
        for row in perf(lab, f"--preset gpunetio --iterations {iterations}"):
            contender = OURS if row["from"] == "kernel" else FROM_CPU
            entry = Entry(case_of(row["size"], row["queues"]), contender, "ours", "GB/s")
            yield sample_of(entry, row, verified=True)

    def skeleton() -> Iterator[Sample]:
        lab.need_gpu()
        for row in rows_of(lab.run([lab.program("path_floor"), "--quick", "--json"])):
            if row["test"] == "write-bw":
                entry = Entry(case_of(row["size"], row["queues"]), SKELETON, "floor", "GB/s")
                yield sample_of(entry, row, verified=True)

    published = case_of(4096, 4)
    cases = [case_of(size, queues) for queues in (1, 4) for size in SIZES]
    targets = [
        Target(f"{published}: GB/s", Pick(published), ">=", 16),
        Target(f"{published}: cores of both ends", Pick(published, field="cores"), "<=", 14),
    ]
    for name, other, bound in (("skeleton", SKELETON, 0.8), ("CPU's posts", FROM_CPU, 1)):
        targets += [
            Target(f"{case}: rate / {name}", Pick(case), ">=", bound, Pick(case, [other]))
            for case in cases
        ]
    note = f"{iterations} iterations of 512 writes. The skeleton has its best style at each size."
    return Plan([Trial(OURS, ours), Trial(SKELETON, skeleton)], targets, note)


def rate(lab: Lab) -> Plan:
    def case(queues: int, signal: str) -> str:
        return f"{case_of(64, queues)}, signal {signal}"

    def ours(signal: str) -> Iterator[Sample]:
        flags = f"write-bw --from kernel --size 64 --queues 1,4 --iterations 512 --signal {signal}"
        for row in perf(lab, flags):
            entry = Entry(case(row["queues"], signal), OURS, "ours", "M/s")
            yield sample_of(entry, row, verified=True)

    shares = {"none": 1, "set": 0.5, "add": 0.5}
    targets = [
        Target(f"{case(queues, signal)}: M/s", Pick(case(queues, signal)), ">=", share * bound)
        for signal, share in shares.items()
        for queues, bound in ((1, 8), (4, 30))
    ]
    return Plan([Trial(f"signal {signal}", partial(ours, signal)) for signal in shares], targets)


def latency(lab: Lab) -> Plan:
    case = "8 B, one way"

    def ours() -> Iterator[Sample]:
        for row in perf(lab, "write-lat --from kernel --size 8,16 --iterations 20000"):
            name = case if row["size"] == 8 else "16 B with a signal, one way"
            yield sample_of(Entry(name, OURS, "ours", "us"), row, verified=True)

    def floor() -> Iterator[Sample]:
        lab.need_gpu()
        udp = [lab.program("socket_floor"), "--only", "latency", "--milliseconds", "300"]
        (one_way,) = rows_of(lab.run([*udp, "--json"]))
        (hand_over,) = rows_of(lab.run([lab.program("gpu_floor"), "--json"]))
        for name, row in (("UDP, one way", one_way), ("Kernel to CPU and back", hand_over)):
            yield sample_of(Entry(name, "part of the floor", "floor", "us"), row, verified=False)
        total = one_way["mean_us"] + hand_over["mean_us"]
        yield Sample(Entry(case, FLOOR, "floor", "us"), total, verified=False)

    tail, middle = Pick(case, field="p99_us"), Pick(case, field="p50_us")
    targets = [
        Target("8 B: time / latency floor", Pick(case), "<=", 1.3, Pick(case, [FLOOR])),
        Target("8 B: p99 / p50", tail, "<=", 2, middle),
    ]
    note = "A run's figure is its mean. The floor is the sum of its two parts."
    return Plan([Trial(OURS, ours), Trial(FLOOR, floor)], targets, note)
