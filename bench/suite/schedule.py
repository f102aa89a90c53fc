"""Runs the trials in turn, so that every contender meets the same machine."""

import math
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from model import Entry, FailedError, Plan, Sample, SkippedError, Trial
from summary import Series, Verdict, judge, leaders, name_of, summarise


@dataclass
class Group:
    """A plan, and what has come of it so far."""

    name: str
    summary: str
    plan: Plan
    samples: list[Sample] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    entries: dict[str, list[Entry]] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)

    def rows(self) -> list[Series]:
        return summarise(self.samples)

    def verdicts(self) -> list[Verdict]:
        rows = self.rows()
        return [judge(target, rows) for target in self.plan.targets]

    def worth_repeating(self) -> list[Trial]:
        """Not those that failed, measured nothing, or are behind another setting for now."""
        leading = {row.entry for row in leaders(self.rows())}
        return [
            trial
            for trial in self.plan.trials
            if trial.name not in self.failed
            and (entries := self.entries[trial.name])
            and (not trial.candidate or not leading.isdisjoint(entries))
        ]

    def run(self, trial: Trial) -> str:
        """Returns what to say of it."""
        start = time.monotonic()
        samples: list[Sample] = []
        try:
            for sample in trial.run():
                samples.append(checked(sample))
            if not samples:
                raise FailedError("it measured nothing")
        except SkippedError as error:  # What it measured before that is still good.
            self.skipped[trial.name] = str(error)
        except (FailedError, OSError, RuntimeError, subprocess.SubprocessError) as error:
            self.failed[trial.name] = str(error)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            self.failed[trial.name] = f"a program's output was not as expected: {error!r}"
        self.seconds[trial.name] = time.monotonic() - start
        if trial.name in self.failed:
            return f"FAILED: {self.failed[trial.name]}"
        self.samples += samples
        self.entries[trial.name] = [sample.entry for sample in samples]
        if trial.name in self.skipped:
            return f"skipped: {self.skipped[trial.name]}"
        if len(samples) == 1:
            return f"{samples[0].value:.4g} {samples[0].entry.unit}"
        return f"{len(samples)} figures"


def checked(sample: Sample) -> Sample:
    is_possible = sample.value > 0 or (sample.value == 0 and sample.entry.unit == "% of a core")
    figures = (sample.value, sample.cores, sample.gb_per_s, sample.p50_us, sample.p99_us)
    if not is_possible or not all(math.isfinite(figure or 0) for figure in figures):
        raise FailedError(f"{name_of(sample.entry)} gave an impossible figure among {figures}")
    return sample


def run_groups(
    groups: Sequence[Group], repeats: int, budget: float, after_each: Callable[[], None]
) -> int:
    """Returns the repeats made, which are fewer if another would not fit in `budget` seconds."""
    deadline = time.monotonic() + budget
    work = [(group, group.plan.trials) for group in groups]
    for repeat in range(repeats):
        if repeat > 0:
            work = [(group, group.worth_repeating()) for group in groups]
            needed = sum(group.seconds[trial.name] for group, trials in work for trial in trials)
            if time.monotonic() + needed > deadline:
                return repeat
        for group, trials in work:
            for trial in trials:
                outcome = group.run(trial)
                where = f"[{repeat + 1}/{repeats}] {group.name}: {trial.name}"
                print(f"{where} ({group.seconds[trial.name]:.1f} s): {outcome}", file=sys.stderr)
            after_each()
    return repeats
