"""Networks with a bottleneck, loss or several rails, and runs of bench/flows.cpp on them."""

from __future__ import annotations

import json
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from network import Host, Network

Facts = dict[str, str]
ROCE = "udp dport 4791-4822"


def shape(host: Host, device: str, bits: int, queue: int) -> None:
    """Limits a device to so many bits a second, behind a drop-tail queue of `queue` bytes."""
    burst = max(bits // 8 // 1000, 20_000)
    host.shell(f"tc qdisc replace dev {device} root tbf rate {bits} burst {burst} limit {queue}")


def counted(host: Host) -> list[int]:
    """The packets of each `counter` in the host's rules, in their order."""
    return [
        int(found) for found in re.findall(r"counter packets (\d+)", host.shell("nft list ruleset"))
    ]


@dataclass
class Star:
    """Senders and one receiver, each on a link of its own to a router."""

    router: Host
    receiver: Host
    senders: list[Host]
    ROOT = "10.0.0.2"

    @classmethod
    def make(cls, net: Network, senders: int, mtu: int = 1500) -> Star:
        router = net.host("router")
        router.shell("echo 1 >/proc/sys/net/ipv4/ip_forward")
        hosts = [net.host(f"h{index}") for index in range(senders + 1)]
        for index, host in enumerate(hosts):
            net.link(host, f"10.0.{index}.2", router, f"10.0.{index}.1", mtu)
            host.shell(f"ip route add default via 10.0.{index}.1")
        return cls(router, hosts[0], hosts[1:])

    @property
    def hosts(self) -> list[Host]:
        return [self.receiver, *self.senders]

    def narrow(self, bits: int, queue: int) -> None:
        shape(self.router, "to-h0", bits, queue)

    def mark_above(self, packets: int, burst: int) -> None:
        """Marks what would not fit a queue of `burst` packets that drains so many a second."""
        # A limit in bytes would allow a whole second's worth on top of its burst.
        limit = f"limit rate over {packets}/second burst {burst} packets"
        self.router.filter("forward", "accept", f"oifname to-h0 {limit} ip ecn ect0 ip ecn set ce")

    def drop(self, percent: int, match: str = "") -> None:
        """In both directions."""
        rule = f"{match} numgen random mod 100 < {percent} counter drop"
        self.router.filter("forward", "accept", rule)


@dataclass
class Rails:
    """Two hosts with a link for each rail, named rail0 and so on at both ends."""

    hosts: list[Host]
    count: int
    root: str

    @classmethod
    def make(cls, net: Network, count: int, mtu: int = 1500, prefix: str = "10.0.{}.") -> Rails:
        alpha, beta = net.host("alpha"), net.host("beta")
        for rail in range(count):
            subnet = prefix.format(rail)
            net.link(alpha, f"{subnet}1", beta, f"{subnet}2", mtu, f"rail{rail}")
        first = prefix.format(0) + "1"
        return cls([alpha, beta], count, f"[{first}]" if ":" in first else first)

    def names(self, count: int | None = None) -> str:
        return ",".join(f"rail{rail}" for rail in range(count or self.count))

    def bytes_sent(self) -> list[int]:
        """By the second host, on each rail."""
        devices = json.loads(self.hosts[1].shell("ip -json -stats link"))
        sent = {device["ifname"]: int(device["stats64"]["tx"]["bytes"]) for device in devices}
        return [sent[f"rail{rail}"] for rail in range(self.count)]


class Flows:
    """Every other host streams to the first. Making one returns once the streams have begun."""

    def __init__(
        self,
        program: str,
        hosts: Sequence[Host],
        root: str,
        times: Sequence[float],
        **settings: str,
    ) -> None:
        # The hosts share this machine's cores, so none may spin.
        shared = {"world_size": str(len(hosts)), "rendezvous": root, "spin": "0", "lanes": "1"}
        variables = {
            f"WARPVERBS_{name.upper()}": text for name, text in (shared | settings).items()
        }
        command = [program, *map(str, times)]
        self.log = ""
        self._ranks: list[subprocess.Popen[str]] = [
            host.start(command, {**variables, "WARPVERBS_RANK": str(rank)})
            for rank, host in enumerate(hosts)
        ]
        for line in self._ranks[0].stdout or []:
            self.log += line
            if line == "streaming\n":
                break

    def finish(self) -> list[Facts]:
        """Expects success, which includes the program's checks of its data. Facts are by rank."""
        for rank in self._ranks:
            self.log += "".join(rank.stdout or [])
        if any(rank.wait() != 0 for rank in self._ranks):
            raise AssertionError(f"a rank failed:\n{self.log}")
        lines = [line for line in self.log.splitlines() if line.startswith("rank=")]
        return [dict(re.findall(r"(\w+)=(\S+)", line)) for line in lines]
