"""Streams through marks, loss and rails. CMake makes a test of each `test_` function.

These check what happens, not how fast: bench/networks.py measures that.
"""

import subprocess
import time

from fabrics import ROCE, Facts, Flows, Rails, Star, counted, shape
from jobs import Program, expect
from network import Network

SHORT = [0.4]


def stream(program: Program, star: Star, **settings: str) -> list[Facts]:
    return Flows(program.path, star.hosts, star.ROOT, SHORT, **settings).finish()


def require(holds: bool, facts: object) -> None:
    if not holds:
        raise AssertionError(facts)


def test_marks_draw_notifications_in_their_own_class(net: Network, program: Program) -> None:
    star = Star.make(net, 2)
    star.router.filter(
        "forward",
        "accept",
        f"oifname to-h0 {ROCE} ip ecn ect0 numgen inc mod 50 0 ip ecn set ce",
        f"{ROCE} @th,64,8 0x81 ip dscp 48 ip ecn not-ect counter accept",
        f"{ROCE} ip dscp 26 ip ecn != not-ect accept",
        f"{ROCE} counter",
    )
    capture = net.folder / "marks.pcap"
    facts = stream(program, star, dscp="26", capture=str(capture))
    notifications, others = counted(star.router)
    expect(others, 0)
    notified = [int(rank["notified"]) for rank in facts[1:]]
    require(min(notified) > 0 and sum(notified) <= notifications <= int(facts[0]["marks"]), facts)
    decoded = subprocess.run(
        [
            "tshark",
            "-r",
            capture,
            "-c",
            "3000",
            "-T",
            "fields",
            "-e",
            "ip.dsfield.dscp",
            "-Y",
            "infiniband.bth.opcode == 129",
        ],
        capture_output=True,
        text=True,
        check=True,
    )
    expect(set(decoded.stdout.split()), {"48"})


def test_a_lost_packet_is_repeated_alone(net: Network, program: Program) -> None:
    star = Star.make(net, 1)
    star.drop(2, f"oifname to-h0 {ROCE}")
    sender = stream(program, star)[1]
    (dropped,) = counted(star.router)
    expect(sender["selective"], "1")
    # Probes, which a busy machine brings on, repeat packets that were not lost.
    require(
        0 < int(sender["resent"]) <= 5 * dropped + 2 * int(sender["timeouts"]), (sender, dropped)
    )


def test_go_back_n_survives_loss_both_ways(net: Network, program: Program) -> None:
    star = Star.make(net, 1)
    star.drop(2, ROCE)
    sender = stream(program, star, recovery="go-back-n")[1]
    require(sender["selective"] == "0" and int(sender["resent"]) > 0, sender)


def test_rails_in_one_subnet_each_carry_a_share(net: Network, program: Program) -> None:
    rails = Rails.make(net, 3, prefix="10.0.0.1{}")
    for host in rails.hosts:
        host.shell(
            "cd /proc/sys/net/ipv4/conf; echo 1 >all/arp_ignore; "
            "echo 2 >all/arp_announce; echo 2 >all/rp_filter"
        )
    for rail in range(3):
        shape(rails.hosts[1], f"rail{rail}", 20_000_000, 1_000_000)
    facts = Flows(program.path, rails.hosts, rails.root, SHORT, address=rails.names()).finish()
    expect(facts[1]["rails"], "3")
    require(min(rails.bytes_sent()) > 100_000, rails.bytes_sent())


def test_rails_go_down_and_return_in_mid_transfer(net: Network, program: Program) -> None:
    rails = Rails.make(net, 3, prefix="fd0{}::")
    flows = Flows(program.path, rails.hosts, rails.root, [1.5], address=rails.names())
    time.sleep(0.2)
    rails.hosts[0].filter("input", "accept", f"iifname rail0 {ROCE} drop")
    rails.hosts[1].shell("ip link set rail2 down")
    time.sleep(0.5)
    rails.hosts[0].shell("nft flush ruleset")
    require(int(flows.finish()[1]["rail_failures"]) >= 1, flows.log)


def test_a_rail_that_drops_long_packets_is_left_out(net: Network, program: Program) -> None:
    rails = Rails.make(net, 2)
    rails.hosts[0].filter("input", "accept", "iifname rail1 meta length > 600 drop")
    flows = Flows(program.path, rails.hosts, rails.root, [1], address=rails.names())
    expect(flows.finish()[1]["rail_failures"], "1")
    require("rail 1, from 10.0.1.2 to 10.0.1.1" in flows.log, flows.log)
