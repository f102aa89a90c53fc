"""Writes the output folder."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from plots import plot
from schedule import Group
from summary import Series, gain
from tables import markdown


def row_json(row: Series, rows: Sequence[Series]) -> dict[str, Any]:
    figures = asdict(row)
    ratios = {"times_peer": gain(row, rows, "peer"), "times_floor": gain(row, rows, "floor")}
    return {**figures.pop("entry"), **figures, **ratios}


def group_json(group: Group) -> dict[str, Any]:
    rows = group.rows()
    return {
        "note": group.plan.note,
        "rows": [row_json(row, rows) for row in rows],
        "targets": [asdict(verdict) for verdict in group.verdicts()],
        "skipped": group.skipped,
        "failed": group.failed,
    }


def write(
    out: Path, machine: Mapping[str, Any], facts: Mapping[str, str], groups: Sequence[Group]
) -> None:
    by_name = {group.name: group_json(group) for group in groups}
    document = {"machine": machine, "run": facts, "groups": by_name}
    (out / "results.json").write_text(json.dumps(document, indent=1, allow_nan=False) + "\n")
    (out / "results.md").write_text(markdown(facts, groups), "utf-8", "replace")
    for group in groups:
        path = out / f"{group.name}.svg"
        if rows := group.rows():
            path.write_text(plot(f"{group.name}: {group.summary}", rows), "utf-8")
        else:
            path.unlink(missing_ok=True)  # An earlier run's would pass for this one's.
