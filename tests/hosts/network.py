"""Hosts made of Linux namespaces.

A namespace here has no name. It lives as long as a process that waits on a pipe from this one, so
it cannot clash with another test's, and goes away with its links however the test ends.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

NAMESPACES = ["--net", "--uts", "--mount"]
PATH = os.environ.get("PATH", "") + ":/usr/sbin:/sbin"


def clean_environment() -> dict[str, str]:
    """Without the caller's own settings or launcher, but with its sanitizer options."""
    kept = {name: text for name, text in os.environ.items() if name.endswith("SAN_OPTIONS")}
    return {**kept, "PATH": PATH, "HOME": os.environ.get("HOME", "/")}


def why_unavailable() -> str | None:
    """Why this machine cannot make hosts, or None if it can."""
    if os.geteuid() != 0:
        return "network namespaces need root"
    for tool, package in [("ip", "iproute2"), ("nft", "nftables"), ("nsenter", "util-linux")]:
        if shutil.which(tool, path=PATH) is None:
            return f"{tool} is missing; install {package}"
    script = "ip link add one type veth peer name two && nft add table inet t"
    trial = subprocess.run(
        ["unshare", *NAMESPACES, "sh", "-c", script],
        env=clean_environment(),
        capture_output=True,
        text=True,
        check=False,
    )
    return None if trial.returncode == 0 else f"the kernel refuses: {trial.stderr.strip()}"


class Host:
    """Its own interfaces, routes, firewall, host name and /etc/hosts."""

    def __init__(self, name: str, cleanup: contextlib.ExitStack) -> None:
        self.name = name
        self._cleanup = cleanup
        holder = subprocess.Popen(
            ["unshare", *NAMESPACES, "sh", "-c", "echo && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        cleanup.enter_context(holder)
        # Until it prints, its namespaces are still the machine's own.
        if holder.stdout is None or not holder.stdout.readline():
            raise RuntimeError("unshare failed")
        self.pid = holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", *NAMESPACES]
        self.shell(f"echo {name} >/proc/sys/kernel/hostname && ip link set lo up")

    def shell(self, script: str) -> str:
        """Runs a script to its end, and returns what it printed."""
        command = [*self.enter, "sh", "-ec", script]
        return subprocess.check_output(command, env=clean_environment(), text=True)

    def start(self, command: Sequence[str], variables: Mapping[str, str]) -> subprocess.Popen[str]:
        """Starts a program that is ended, at the latest, with the network."""
        process = subprocess.Popen(
            [*self.enter, "timeout", "--kill-after=5", "100", *command],
            env={**clean_environment(), **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.terminate)
        return process

    def filter(self, hook: str, policy: str, *rules: str) -> None:
        """Adds one nftables chain."""
        kind = "nat" if hook == "postrouting" else "filter"
        body = "; ".join([f"type {kind} hook {hook} priority 0", f"policy {policy}", *rules])
        self.shell(f"nft 'table inet test {{ chain on_{hook} {{ {body}; }}; }}'")


class Network(contextlib.ExitStack):
    """Makes hosts and the links between them."""

    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="warpverbs-")))

    def host(self, name: str) -> Host:
        return Host(name, self)

    @staticmethod
    def link(
        one: Host, one_address: str, other: Host, other_address: str, mtu: int, name: str = ""
    ) -> None:
        """Without a name, each end is named after the host that it leads to."""
        ends = [name or f"to-{other.name}", name or f"to-{one.name}"]
        one.shell(f"ip link add {ends[0]} type veth peer {ends[1]} netns {other.pid}")
        for host, end, address in [(one, ends[0], one_address), (other, ends[1], other_address)]:
            suffix = "/64 nodad" if ":" in address else "/24"
            # A veth would pass a batch on whole, but filters must see packets, as on a wire.
            host.shell(
                f"ip link set {end} mtu {mtu} gso_max_segs 1 up\n"
                f"ip address add {address}{suffix} dev {end}"
            )

    def pair(self, addresses: tuple[str, str], mtu: int = 1500) -> tuple[Host, Host]:
        """alpha and beta on one link. Each finds its own name at 127.0.1.1, as on Debian."""
        alpha, beta = self.host("alpha"), self.host("beta")
        self.link(alpha, addresses[0], beta, addresses[1], mtu)
        for host, peer, address in [(alpha, beta, addresses[1]), (beta, alpha, addresses[0])]:
            names = self.folder / f"{host.name}.hosts"
            names.write_text(f"127.0.0.1 localhost\n127.0.1.1 {host.name}\n{address} {peer.name}\n")
            host.shell(f"mount --bind {names} /etc/hosts")
        return alpha, beta

    def routed(self) -> tuple[Host, Host, Host]:
        """alpha at 10.1.0.2, a router, and beta at 10.2.0.2, on links that take jumbo frames."""
        alpha, router, beta = self.host("alpha"), self.host("router"), self.host("beta")
        router.shell("echo 1 >/proc/sys/net/ipv4/ip_forward")
        for host, subnet in [(alpha, "10.1.0"), (beta, "10.2.0")]:
            self.link(host, f"{subnet}.2", router, f"{subnet}.1", 9000)
            host.shell(f"ip route add default via {subnet}.1")
        return alpha, router, beta
