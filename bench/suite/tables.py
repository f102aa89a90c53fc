"""The report in Markdown, aligned so that it also reads as plain text."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from schedule import Group
from summary import Series, gain

HEADINGS = (
    *("Case", "Contender", "Setting", "Median", "Unit", "Runs", "Spread", "p50 us", "p99 us"),
    *("Cores", "CPU s/GB", "x peer", "x floor", "Data"),
)
LEGEND = (
    "Spread is the range of the runs over their median. Cores and CPU s/GB count both ends during "
    "the timed part. x peer and x floor say how many times as fast we are as the best of those, so "
    "a figure below 1 is a loss."
)


def plain(text: str) -> str:
    """On one line, and with nothing that Markdown would act on."""
    return re.sub(r"[\\|`*\[\]&]|<(?=[^ =])", r"\\\g<0>", " ".join(text.split()))


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.0f}" if value >= 1000 else f"{value:#.4g}".rstrip(".")


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Without the columns that are empty."""
    if not rows:
        return []
    columns = [[plain(cell) for cell in column] for column in zip(headings, *rows, strict=True)]
    columns = [column for column in columns if any(column[1:])]
    for column in columns:
        width = max(3, *map(len, column))
        column[:] = [cell.ljust(width) for cell in (column[0], "-" * width, *column[1:])]
    return [*(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True)), ""]


def cells(row: Series, rows: Sequence[Series]) -> list[str]:
    entry = row.entry
    return [
        *(entry.case, entry.contender, entry.setting, number(row.value), entry.unit),
        str(len(row.values)),
        f"{row.spread:.0%}" if len(row.values) > 1 else "",
        *map(number, (row.p50_us, row.p99_us, row.cores, row.cpu_seconds_per_gb)),
        *map(number, (gain(row, rows, "peer"), gain(row, rows, "floor"))),
        "verified" if row.verified else "not verified",
    ]


def section(group: Group) -> list[str]:
    rows = group.rows()
    lines = [f"## {group.name}: {group.summary}", ""]
    if rows:
        lines += [group.plan.note, ""] if group.plan.note else []
        lines += table(HEADINGS, [cells(row, rows) for row in rows])
        verdicts = [
            [v.target, v.bound, number(v.value), v.outcome.replace("missed", "MISSED"), v.basis]
            for v in group.verdicts()
        ]
        lines += table(["Target", "Bound", "Result", "Verdict", "From"], verdicts)
    for why in dict.fromkeys(group.skipped.values()):
        names = [name for name, reason in group.skipped.items() if reason == why]
        who = "; ".join(names) if rows or group.failed else "all of it"
        lines += [f"Skipped ({plain(who)}): {plain(why)}", ""]
    for name, why in group.failed.items():
        lines += [f"FAILED ({plain(name)}):", "", *(f"    {line}" for line in why.splitlines()), ""]
    return lines


def totals(groups: Sequence[Group]) -> str:
    count = Counter(verdict.outcome for group in groups for verdict in group.verdicts())
    return (
        f"Targets: {count['met']} met, {count['missed']} missed, {count['not measured']} not "
        f"measured. Trials: {sum(len(group.failed) for group in groups)} failed, "
        f"{sum(len(group.skipped) for group in groups)} skipped."
    )


def markdown(facts: Mapping[str, str], groups: Sequence[Group]) -> str:
    lines = ["# Benchmarks", "", *(f"- {name}: {plain(text)}" for name, text in facts.items())]
    lines += ["", LEGEND, "", *(line for group in groups for line in section(group))]
    return "\n".join([*lines, totals(groups), ""])
