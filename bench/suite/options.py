"""The command line."""

import argparse
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

DESCRIPTION = """Runs warpverbs, its floors and its peers in turn, and writes JSON, a table and
plots. The exit status is 1 if a run failed, and 0 otherwise, even if a target is missed."""


@dataclass(frozen=True)
class Options:
    bin_dir: Path
    out: Path
    groups: Sequence[str]
    repeats: int
    quick: bool
    strict: bool
    timeout: int
    gpu_seconds: int
    cores: int
    queues: Sequence[int]
    nccl_sockets: Sequence[str]
    nccl_verbs: Sequence[str]


def whole(least: int, most: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if re.fullmatch(r"[0-9]{1,9}", text.strip()) and least <= int(text) <= most:
            return int(text)
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most}")

    return convert


def queue_counts(text: str) -> list[int]:
    return list(dict.fromkeys(map(whole(1, 16), text.split(","))))


def nccl_setting(text: str) -> str:
    words = text.split()
    if not words or not all(re.fullmatch(r"(NCCL|WARPVERBS)_\w+=.+", word) for word in words):
        raise argparse.ArgumentTypeError(f"{text!r} is not like 'NCCL_NAME=1 WARPVERBS_NAME=2'")
    if any(word.startswith(("WARPVERBS_ADDRESS=", "WARPVERBS_PATH=")) for word in words):
        raise argparse.ArgumentTypeError("the benchmarks stay on the roce path and on loopback")
    return " ".join(words)


def variables_of(setting: str) -> dict[str, str]:
    """The words of a setting that are like NAME=VALUE."""
    return dict(word.split("=", 1) for word in setting.split() if re.match(r"[A-Z_0-9]+=", word))


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bench/suite", description=DESCRIPTION)
    add = parser.add_argument
    add("bin_dir", type=Path, nargs="?", help="the built programs, such as build/bin")
    add("--list", action="store_true", help="print the groups and stop")
    add("--only", metavar="GROUP,...", help="these groups; `gpu` and `host` stand for several")
    add("--repeats", type=whole(1, 100), help="default: 3, or 1 with --quick")
    add("--quick", action="store_true", help="shorter runs and fewer settings")
    add("--out", type=Path, help="the folder for the results; default: BIN_DIR/../bench-results")
    add("--strict", action="store_true", help="fail if anything is skipped")
    add("--timeout", type=whole(1, 3600), default=30, help="seconds for each program; default: 30")
    add(
        "--gpu-seconds",
        type=whole(1, 86400),
        default=170,
        help="begin no repeat of the GPU groups that would end after this; default: 170",
    )
    add("--cores", type=whole(1, 4096), default=2, help="for the host groups; default: 2")
    add(
        "--queues",
        type=queue_counts,
        default=[4, 7],
        metavar="N,...",
        help="for bulk; default: 4,7",
    )
    for network in ("sockets", "verbs"):
        add(
            f"--nccl-{network}",
            type=nccl_setting,
            action="append",
            default=[],
            metavar="'NAME=VALUE ...'",
            help=f"a setting to try for NCCL on {network}, in place of the usual; may be repeated",
        )
    return parser


def parse(summaries: Mapping[str, str], kinds: Mapping[str, Sequence[str]]) -> Options:
    """`summaries` describes each group, and `kinds` has the names that stand for several."""
    parser = make_parser()
    given = parser.parse_args()
    if given.list:
        for kind, names in kinds.items():
            print(*(f"{name:<10} {kind:<5} {summaries[name]}" for name in names), sep="\n")
        parser.exit()
    words = list(summaries) if given.only is None else given.only.lower().split(",")
    wanted = {name for word in words for name in kinds.get(word.strip(), [word.strip()])}
    if unknown := sorted(wanted - summaries.keys()):
        parser.error(f"there is no group {unknown[0]!r}; see --list")
    if given.bin_dir is None or not (given.bin_dir / "warpverbs").is_file():
        parser.error("name the folder that holds warpverbs, such as build/bin")
    bin_dir = given.bin_dir.resolve()
    out = given.out or bin_dir.parent / "bench-results"
    try:
        out.mkdir(parents=True, exist_ok=True)
        (out / "log.txt").write_text("")
    except OSError as error:
        parser.error(f"--out: cannot write to {out}: {error.strerror}")
    return Options(
        bin_dir=bin_dir,
        out=out,
        groups=[name for name in summaries if name in wanted],
        repeats=given.repeats or (1 if given.quick else 3),
        quick=given.quick,
        strict=given.strict,
        timeout=given.timeout,
        gpu_seconds=given.gpu_seconds,
        cores=given.cores,
        queues=given.queues,
        nccl_sockets=given.nccl_sockets,
        nccl_verbs=given.nccl_verbs,
    )
