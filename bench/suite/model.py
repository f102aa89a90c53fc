"""What the groups, the schedule and the reports pass to each other."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

Role = Literal["ours", "peer", "floor"]
Unit = Literal["GB/s", "M/s", "us", "% of a core"]
Field = Literal["value", "p50_us", "p99_us", "cores"]

OURS = "warpverbs"


class SkippedError(Exception):
    """This machine lacks what a trial needs. The message says what."""


class FailedError(Exception):
    """A program failed, hung, or printed something unexpected."""


def is_cost(unit: Unit) -> bool:
    return unit in ("us", "% of a core")


def size_name(size: int) -> str:
    for shift, unit in ((20, "MiB"), (10, "KiB")):
        if size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def queues_name(count: int) -> str:
    return "1 queue" if count == 1 else f"{count} queues"


@dataclass(frozen=True)
class Entry:
    """One contender with one setting in one case: a row of the report."""

    case: str
    contender: str
    role: Role
    unit: Unit
    setting: str = ""
    tuned: bool = False
    """The setting is more than a choice among the contender's own tests."""


@dataclass(frozen=True)
class Sample:
    entry: Entry
    value: float
    verified: bool
    cores: float | None = None
    """CPU seconds of both ends for each second of the timed part."""
    gb_per_s: float | None = None
    p50_us: float | None = None
    p99_us: float | None = None


@dataclass(frozen=True)
class Trial:
    name: str
    run: Callable[[], Iterable[Sample]]
    candidate: bool = False
    """It is one of several settings, and is repeated only if it was the best of them at first."""


@dataclass(frozen=True)
class Pick:
    """The best row of these contenders, all of which must have been measured."""

    case: str
    contenders: Sequence[str] = (OURS,)
    field: Field = "value"
    tuned: bool = True
    """Whether tuned rows count too."""


@dataclass(frozen=True)
class Target:
    """A bound on a figure, or on its ratio to another."""

    name: str
    figure: Pick
    relation: Literal[">=", "<=", "<"]
    bound: float
    over: Pick | None = None


@dataclass(frozen=True)
class Plan:
    trials: Sequence[Trial]
    targets: Sequence[Target] = ()
    note: str = ""
