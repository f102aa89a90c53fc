#!/usr/bin/env python3
"""Measures incast, loss, pauses and rails between network namespaces. It needs root.

Segmentation offload is off, so that marks and drops hit single packets. Each row is the median of
the repeats. The exit status is 0 if every target is met, 1 if one is missed, and 2 without root.
"""

import argparse
import json
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "hosts"))
from fabrics import Facts, Flows, Rails, Star, shape
from network import Network, why_unavailable

MEGA = 1_000_000
QUEUE = 256_000
FRAME = 1098  # With 1,024 bytes of a write, which are thus 93% of a full link.


@dataclass(frozen=True)
class Row:
    name: str
    value: float
    target: float | None = None
    remark: str = ""


def goodputs(facts: list[Facts]) -> list[int]:
    rates: list[int] = json.loads(facts[0]["goodput"])
    return rates


def summary(facts: list[Facts]) -> str:
    total = {
        name: sum(int(rank[name]) for rank in facts[1:])
        for name in ("sent", "resent", "timeouts", "notified")
    }
    return (
        f"{sum(goodputs(facts)) / MEGA:.0f} Mb/s, "
        f"{100 * total['resent'] / total['sent']:.1f}% resent, "
        f"{total['timeouts']} timeouts, {total['notified']} notifications"
    )


@dataclass(frozen=True)
class Bench:
    program: str
    seconds: float

    def start(self, star: Star, **settings: str) -> Flows:
        return Flows(self.program, star.hosts, star.ROOT, [self.seconds, 1], **settings)

    def incast(self) -> Iterator[Row]:
        bottleneck = 400 * MEGA
        for name, marks in (("marks", True), ("drops only", False)):
            with Network() as net:
                star = Star.make(net, 8)
                star.narrow(bottleneck, QUEUE)
                if marks:
                    star.mark_above(bottleneck // 8 // FRAME, QUEUE // 2 // FRAME)
                facts = self.start(star).finish()
            rates = goodputs(facts)
            fairness = sum(rates) ** 2 / len(rates) / sum(rate**2 for rate in rates)
            yield Row(
                f"8 to 1, {name}: goodput / bottleneck",
                sum(rates) / bottleneck,
                0.85,
                summary(facts),
            )
            yield Row(f"8 to 1, {name}: Jain fairness", fairness, 0.95)

    def tcp(self, star: Star) -> float:
        star.receiver.start(["iperf3", "--server", "--one-off", "--bind", star.ROOT], {})
        star.receiver.shell(
            "timeout 10 sh -c 'until ss -Hltn | grep -q :5201; do sleep 0.05; done'"
        )
        client = (
            f"timeout 90 iperf3 --client {star.ROOT} --omit 1 --time {round(self.seconds)} --json"
        )
        return float(
            json.loads(star.senders[0].shell(client))["end"]["sum_received"]["bits_per_second"]
        )

    def loss(self) -> Iterator[Row]:
        for link, bits in (("1 Gb/s", 1000 * MEGA), ("unshaped", 0)):
            with Network() as net:
                star = Star.make(net, 1)
                if bits:
                    star.narrow(bits, QUEUE)
                has_tcp = shutil.which("iperf3") is not None
                clean = sum(goodputs(self.start(star).finish()))
                clean_tcp = self.tcp(star) if has_tcp else 0
                star.drop(1)
                for recovery, target in (("selective", 0.8), ("go-back-n", None)):
                    facts = self.start(star, recovery=recovery).finish()
                    remark = f"{summary(facts)}; lossless {clean / MEGA:.0f} Mb/s"
                    yield Row(
                        f"1% loss, {link}: {recovery}", sum(goodputs(facts)) / clean, target, remark
                    )
                if has_tcp:
                    lossy = self.tcp(star)
                    kind = (
                        star.senders[0]
                        .shell("cat /proc/sys/net/ipv4/tcp_congestion_control")
                        .strip()
                    )
                    remark = f"{lossy / MEGA:.0f} Mb/s; lossless {clean_tcp / MEGA:.0f} Mb/s"
                    yield Row(f"1% loss, {link}: TCP ({kind})", lossy / clean_tcp, None, remark)
                else:
                    print("TCP is skipped: install iperf3", file=sys.stderr)

    def pauses(self) -> Iterator[Row]:
        """A queue that stops draining is what a pause frame makes of a sender's interface."""
        with Network() as net:
            star = Star.make(net, 1)
            change = "tc qdisc replace dev to-router root tbf burst 20000 limit 4000000 rate"
            star.senders[0].shell(f"{change} 1gbit")
            flows = self.start(star)
            for _ in range(5):
                time.sleep(self.seconds / 10)
                # A new packet makes the queue look at its rate again.
                star.senders[0].shell(
                    f"{change} 8kbit; sleep 0.05; {change} 1gbit; "
                    f"bash -c 'echo >/dev/udp/{star.ROOT}/9'"
                )
            facts = flows.finish()
        yield Row(
            "5 pauses of over 50 ms: timeouts", int(facts[1]["timeouts"]), None, summary(facts)
        )

    def rails(self) -> Iterator[Row]:
        with Network() as net:
            rails = Rails.make(net, 4)
            for rail in range(4):
                shape(rails.hosts[1], f"rail{rail}", 100 * MEGA, QUEUE)

            def start(count: int) -> Flows:
                return Flows(
                    self.program,
                    rails.hosts,
                    rails.root,
                    [self.seconds, 1],
                    address=rails.names(count),
                )

            one = sum(goodputs(start(1).finish()))
            facts = start(4).finish()
            yield Row("4 rails / 1 rail", sum(goodputs(facts)) / one, 3.5, summary(facts))
            flows = start(4)
            time.sleep(1.2)
            rails.hosts[0].shell("ip link set rail2 down")
            facts = flows.finish()
            yield Row(
                "4 rails, one taken down / 1 rail", sum(goodputs(facts)) / one, None, summary(facts)
            )


def main() -> int:
    parts: dict[str, Callable[[Bench], Iterator[Row]]] = {
        "incast": Bench.incast,
        "loss": Bench.loss,
        "pauses": Bench.pauses,
        "rails": Bench.rails,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bin_dir", type=Path, help="holds flows")
    parser.add_argument("--only", choices=parts, type=str.lower)
    parser.add_argument("--seconds", type=int, default=4, help="of each run, 1 to 60; default: 4")
    parser.add_argument("--repeats", type=int, default=3, help="1 to 100; default: 3")
    options = parser.parse_args()
    if not (1 <= options.seconds <= 60 and 1 <= options.repeats <= 100):
        parser.error("--seconds must be from 1 to 60, and --repeats from 1 to 100")
    if not (options.bin_dir / "flows").is_file():
        parser.error(f"{options.bin_dir} has no program flows; run `make build` and name build/bin")
    if reason := why_unavailable():
        parser.error(reason)
    bench = Bench(str(options.bin_dir.resolve() / "flows"), options.seconds)
    missed = False
    for name in [options.only] if options.only else parts:
        for repeats in zip(
            *(list(parts[name](bench)) for _ in range(options.repeats)), strict=True
        ):
            values = [row.value for row in repeats]
            row = repeats[values.index(statistics.median_low(values))]
            met = row.target is None or row.value >= row.target
            missed |= not met
            verdict = (
                "" if row.target is None else f">= {row.target:g}: {'met' if met else 'MISSED'}"
            )
            spread = f"{min(values):.2f}-{max(values):.2f}"
            print(
                f"{row.name:<42}{row.value:6.2f}{spread:>12}  {verdict:<16}{row.remark}", flush=True
            )
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
