"""Reads what the programs print."""

import json
import re
from typing import Any

from model import Entry, FailedError, Sample

Row = dict[str, Any]
NUMBER = r"[0-9]+(?:\.[0-9]+)?"


def unexpected(wanted: str, output: str) -> FailedError:
    return FailedError(f"found no {wanted} in: {output.strip()[-600:] or 'an empty output'}")


def document_of(output: str) -> Row:
    """The first JSON object that begins a line, since libraries may print around it."""
    for start in re.finditer(r"(?m)^\{", output):
        try:
            return dict(json.JSONDecoder().raw_decode(output, start.start())[0])
        except ValueError:
            continue
    raise unexpected("JSON", output)


def rows_of(output: str) -> list[Row]:
    if rows := document_of(output).get("results"):
        return list(rows)
    raise unexpected("results", output)


def perf_rows(output: str) -> list[Row]:
    """Of `warpverbs perf`, which must have used the network and checked the data."""
    rows = rows_of(output)
    for row in rows:
        if row["path"] != "roce":
            raise FailedError(f"warpverbs perf took the {row['path']} path")
        if row["verified"] is not True:
            raise FailedError("warpverbs perf did not verify the data")
    return rows


def sample_of(entry: Entry, row: Row, *, verified: bool) -> Sample:
    """From a row of `warpverbs perf` or of a floor, which name their fields alike."""
    value = row[{"GB/s": "gb_per_s", "M/s": "mops", "us": "mean_us"}[entry.unit]]
    cores = row["cpu_seconds"] / row["seconds"]
    return Sample(
        entry, value, verified, cores, row.get("gb_per_s"), row.get("p50_us"), row.get("p99_us")
    )


def numbers_under(heading: str, count: int, output: str) -> list[float]:
    match = re.search(rf"{heading}.*\n([0-9., \t]+)$", output, re.MULTILINE)
    numbers = [float(word) for word in re.findall(NUMBER, match[1])] if match else []
    if len(numbers) != count:
        raise unexpected(f"line of {count} figures", output)
    return numbers


def perftest_rate(output: str) -> float:
    """Messages a second. Its megabytes are 2^20 bytes, and have fewer digits."""
    return numbers_under(r"MsgRate\[Mpps\]", 5, output)[4] * 1e6


def perftest_latency(output: str) -> tuple[float, float, float]:
    """The mean, the median and the 99th percentile, in microseconds."""
    numbers = numbers_under(r"t_typical\[usec\] +t_avg\[usec\]", 9, output)
    return numbers[5], numbers[4], numbers[7]


def ucx_figures(output: str) -> tuple[float, float, float]:
    """Of the whole run: the percentile that was asked for, the mean, and messages a second."""
    numbers = numbers_under("overall_lat,avg_bw,overall_bw,avg_mr,overall_mr", 8, output)
    return numbers[1], numbers[3], numbers[7]


def idle_percent(output: str) -> float:
    """Of `many_queues`."""
    if match := re.search(rf"Idle: ({NUMBER}) ms of CPU .* in 1 s", output):
        return float(match[1]) / 10
    raise unexpected("idle time", output)
