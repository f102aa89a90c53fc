"""From samples to medians, ratios and verdicts."""

import operator
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from model import Entry, Pick, Role, Sample, Target, is_cost


@dataclass(frozen=True)
class Series:
    """The repeats of one entry. Each figure is their median."""

    entry: Entry
    values: Sequence[float]
    value: float
    spread: float
    """The range over the median."""
    p50_us: float | None
    p99_us: float | None
    cores: float | None
    cpu_seconds_per_gb: float | None
    verified: bool


@dataclass(frozen=True)
class Verdict:
    target: str
    bound: str
    outcome: Literal["met", "missed", "not measured"]
    value: float | None = None
    basis: str = ""


def median_of(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def series_of(samples: Sequence[Sample]) -> Series:
    values = [sample.value for sample in samples]
    median = statistics.median(values)
    return Series(
        samples[0].entry,
        values,
        median,
        (max(values) - min(values)) / median if median else 0,
        median_of(sample.p50_us for sample in samples),
        median_of(sample.p99_us for sample in samples),
        median_of(sample.cores for sample in samples),
        median_of(s.cores / s.gb_per_s for s in samples if s.cores is not None and s.gb_per_s),
        all(sample.verified for sample in samples),
    )


def summarise(samples: Sequence[Sample]) -> list[Series]:
    """In order of first appearance, with the rows of a case together."""
    by_case: dict[str, dict[Entry, list[Sample]]] = {}
    for sample in samples:
        by_case.setdefault(sample.entry.case, {}).setdefault(sample.entry, []).append(sample)
    return [series_of(each) for entries in by_case.values() for each in entries.values()]


def best(rows: Iterable[Series]) -> Series | None:
    return max(
        rows, key=lambda row: -row.value if is_cost(row.entry.unit) else row.value, default=None
    )


def leaders(rows: Sequence[Series]) -> list[Series]:
    """The best default and the best tuned row of each contender in each case."""

    def family(row: Series) -> tuple[str, str, bool]:
        return row.entry.case, row.entry.contender, row.entry.tuned

    return [row for row in rows if row is best(r for r in rows if family(r) == family(row))]


def gain(row: Series, rows: Sequence[Series], role: Role) -> float | None:
    """How many times as fast a row of ours is as the best peer, or floor, of its case."""
    other = best(r for r in rows if r.entry.case == row.entry.case and r.entry.role == role)
    if row.entry.role != "ours" or other is None:
        return None
    return other.value / row.value if is_cost(row.entry.unit) else row.value / other.value


def name_of(entry: Entry) -> str:
    return f"{entry.contender} ({entry.setting})" if entry.setting else entry.contender


def resolve(pick: Pick, rows: Sequence[Series]) -> tuple[float | None, str]:
    """The figure and whose it is, or None and what is lacking."""
    usable = [
        row
        for row in rows
        if row.entry.case == pick.case
        and row.entry.contender in pick.contenders
        and (pick.tuned or not row.entry.tuned)
    ]
    lacking = set(pick.contenders) - {row.entry.contender for row in usable}
    row = best(usable)
    if lacking or row is None or (value := getattr(row, pick.field)) is None:
        return None, f"no figure for {', '.join(sorted(lacking or pick.contenders))}"
    return value, f"{value:.4g} of {name_of(row.entry)}"


def judge(target: Target, rows: Sequence[Series]) -> Verdict:
    bound = f"{target.relation} {target.bound:g}"
    value, basis = resolve(target.figure, rows)
    if value is not None and target.over:
        other, whose = resolve(target.over, rows)
        value, basis = (value / other, f"{basis} over {whose}") if other else (None, whose)
    if value is None:
        return Verdict(target.name, bound, "not measured", basis=basis)
    holds = {">=": operator.ge, "<=": operator.le, "<": operator.lt}[target.relation]
    return Verdict(
        target.name, bound, "met" if holds(value, target.bound) else "missed", value, basis
    )
