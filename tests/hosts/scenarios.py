"""Jobs across hosts. CMake makes a test of each `test_` function."""

import shutil
import signal
import time
from collections.abc import Sequence

from jobs import Program, expect, failed, output_of, passed
from network import Host, Network

IPV4 = ("10.0.0.1", "10.0.0.2")
IPV6 = ("fd00::1", "fd00::2")
ROUTED_ROOT = "10.1.0.2"


class LauncherMissingError(Exception):
    """An optional launcher is not installed."""


def open_only_documented_ports(*hosts: Host) -> None:
    """UDP is matched by destination port alone, so an answer gets in on no other terms."""
    for host in hosts:
        host.filter(
            "input",
            "drop",
            "iif lo accept",
            "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept",
            "udp dport 4791-4822 accept",
            "tcp dport 4791-4822 accept",
            "meta l4proto tcp ct state established accept",
        )


def listeners(host: Host, count: int) -> list[str]:
    """Waits until the host has that many TCP listeners, and returns their addresses."""
    deadline = time.monotonic() + 60
    while len(lines := host.shell("ss -Hltn").splitlines()) < count and time.monotonic() < deadline:
        time.sleep(0.02)
    return [line.split()[3] for line in lines]


def test_sixteen_ranks_pass_a_firewall_with_stock_buffers(net: Network, program: Program) -> None:
    alpha, beta = net.pair(IPV4)
    open_only_documented_ports(alpha, beta)
    ranks = program.start(
        [alpha] * 8 + [beta] * 8, "alpha", ["250001"], job="all-to-all", receive_buffer="212992"
    )
    facts = passed(ranks)
    expect(facts["ip"], [IPV4[0]] * 8 + [IPV4[1]] * 8)
    expect(sorted(facts["port"]), sorted([str(port) for port in range(4791, 4799)] * 2))
    expect(set(facts["receive_buffer"]), {"212992"})
    expect(set(facts["mtu"]), {"1024"})


def test_only_ranks_of_one_host_take_the_local_path(net: Network, program: Program) -> None:
    alpha, beta = net.pair(IPV4)
    facts = passed(program.start([alpha, alpha, beta], "alpha", path="auto", device="none"))
    expect(facts["paths"], ["local,local,roce", "local,local,roce", "roce,roce,local"])
    failed(program.start([alpha, beta], "alpha", path="local"), "local path", "another host")


def test_ipv6_passes_a_firewall(net: Network, program: Program) -> None:
    alpha, beta = net.pair(IPV6, mtu=9000)
    open_only_documented_ports(alpha, beta)
    for root in ["[fd00::1]:4800", "alpha"]:
        facts = passed(program.start([alpha, beta, alpha, beta], root))
        expect(facts["ip"], [*IPV6, *IPV6])
        expect(set(facts["mtu"]), {"4096"})


def test_the_probe_finds_the_largest_mtu_that_arrives(net: Network, program: Program) -> None:
    alpha, router, beta = net.routed()
    for rule, mtu in [
        ("meta length > 9000", "4096"),
        ("meta length > 1500", "1024"),
        ("iif to-alpha meta length > 2500", "2048"),
        ("iif to-beta meta length > 700", "512"),
    ]:
        router.shell("nft flush ruleset")
        router.filter("forward", "accept", f"meta l4proto udp {rule} drop")
        expect(passed(program.start([alpha, beta], ROUTED_ROOT))["mtu"], [mtu, mtu])


def test_a_blocked_udp_port_is_reported(net: Network, program: Program) -> None:
    alpha, beta = net.pair(IPV4)
    beta.filter("input", "accept", "iif to-alpha udp dport 4791 drop")
    ranks = program.start([alpha, beta], "alpha", connect_timeout="2")
    failed(ranks, "cannot connect to rank", "firewall", "UDP port.* 4791")


def test_a_blocked_tcp_port_is_reported(net: Network, program: Program) -> None:
    alpha, beta = net.pair(IPV4)
    alpha.filter("input", "drop")
    root, member = program.start([alpha, beta], "alpha", join_timeout="0.5")
    failed([root], "rank 1 of 2 did not join", "TCP port 4791", "firewall")
    failed([member], "did not find rank 0 at alpha", "TCP port 4791", "firewall")


def test_address_translation_is_reported(net: Network, program: Program) -> None:
    alpha, router, beta = net.routed()
    router.filter("postrouting", "accept", "oif to-alpha masquerade")
    failed(program.start([alpha, beta], ROUTED_ROOT, connect_timeout="2"), "translat")


def test_an_unreachable_peer_is_reported(net: Network, program: Program) -> None:
    alpha, beta = net.pair(IPV4)
    beta.shell("ip address add 10.9.0.1/24 dev to-alpha")
    root = program.start([alpha, beta], "alpha", only=[0], connect_timeout="2")
    member = program.start(
        [alpha, beta], "alpha", only=[1], address="10.9.0.1", connect_timeout="2"
    )
    failed([*root, *member], "no route", r"10\.9\.0\.1", "WARPVERBS_ADDRESS")


def test_a_root_that_is_unknown_or_elsewhere_is_reported(net: Network, program: Program) -> None:
    alpha, beta = net.pair(IPV4)
    failed(program.start([alpha, beta], "beta", only=[0]), "another host", "WARPVERBS_RENDEZVOUS")
    for root, cause in [("10.9.0.1", "unreachable"), ("alfa", "name is unknown")]:
        member = program.start([alpha, beta], root, only=[1], join_timeout="0.5")
        failed(member, cause, "WARPVERBS_RENDEZVOUS")


def test_an_mtu_too_large_for_the_interface_is_reported(net: Network, program: Program) -> None:
    alpha, beta = net.pair(IPV4)
    failed(program.start([alpha, beta], "alpha", mtu="4096"), "WARPVERBS_MTU", "to-beta", "1500")


def test_a_killed_rank_fails_the_others(net: Network, program: Program) -> None:
    alpha, beta = net.pair(IPV4)
    for victim in [0, 2]:
        ranks = list(program.start([alpha, beta, beta], "alpha", ["1", str(victim)]))
        output_of(ranks.pop(victim), -signal.SIGKILL)
        failed(ranks, f"rank {victim} died")


def test_jobs_that_derive_one_port_keep_apart_on_loopback(net: Network, program: Program) -> None:
    host = net.host("solo")
    jobs = {"job-1": [host] * 2, "job-13": [host] * 3}  # Both names give port 4811.
    ranks = {}
    for count, (job, hosts) in enumerate(jobs.items(), start=1):
        ranks[job] = program.start(hosts, "localhost", only=[0], job=job)
        addresses = listeners(host, count)
    expect(sorted(addresses), ["127.0.0.1:4811", "127.0.0.1:4812"])
    # The later job first, while the earlier one still holds the port that both call first.
    for job, hosts in reversed(jobs.items()):
        members = program.start(hosts, "localhost", only=range(1, len(hosts)), job=job)
        expect(passed([*ranks[job], *members])["size"], [str(len(hosts))] * len(hosts))


def test_rank_zero_makes_room_for_its_descriptors(net: Network, program: Program) -> None:
    hosts = [net.host("solo")] * 2
    limited = Program("prlimit")
    root = limited.start(hosts, "localhost", ["--nofile=32:32", program.path, "1"], only=[0])
    failed(root, "open files", "ulimit")
    root = limited.start(hosts, "localhost", ["--nofile=32:1024", program.path, "1"], only=[0])
    expect(passed([*root, *program.start(hosts, "localhost", ["1"], only=[1])])["rank"], ["0", "1"])


def run_across_hosts(net: Network, program: Program, launcher: Sequence[str]) -> None:
    """`launcher` ends with the flag that names its remote shell."""
    if shutil.which(launcher[0]) is None:
        raise LauncherMissingError(launcher[0])
    alpha, beta = net.pair(IPV4)
    remote_shell = net.folder / "to-beta"
    remote_shell.write_text(
        '#!/bin/sh\nwhile [ "$1" != beta ]; do shift || exit; done; shift\n'
        f'exec {" ".join(beta.enter)} sh -c "$*"\n'
    )
    remote_shell.chmod(0o755)
    command = [*launcher, str(remote_shell), "-n", "4", program.path, "100000"]
    facts = passed([alpha.start(command, {"TMPDIR": str(net.folder)})])
    expect(facts["ip"], [IPV4[0]] * 2 + [IPV4[1]] * 2)


def test_open_mpi_spans_hosts(net: Network, program: Program) -> None:
    flags = "--allow-run-as-root --bind-to none --host alpha:2,beta:2 --mca plm_rsh_agent"
    run_across_hosts(net, program, ["mpirun.openmpi", *flags.split()])


def test_mpich_spans_hosts(net: Network, program: Program) -> None:
    flags = "-hosts alpha:2,beta:2 -launcher rsh -launcher-exec"
    run_across_hosts(net, program, ["mpiexec.hydra", *flags.split()])
