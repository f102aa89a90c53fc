"""tshark judges the command's counts, and its answers to ping."""

import ipaddress
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterable
from typing import Any

import traffic
from harness import PacketsTest, main, skip

PATTERNS = [b"needle", b"aa", bytes.fromhex("0000ffff")]
FIELDS = [
    *["frame.len", "frame.cap_len", "frame.protocols", "frame.time_relative"],
    *["ip.src", "ip.dst", "ip.proto", "ip.frag_offset", "ip.flags.mf"],
    *["ipv6.src", "ipv6.dst", "ipv6.nxt", "ipv6.fraghdr.nxt", "ipv6.fraghdr.offset"],
    *["udp.srcport", "udp.dstport", "udp.payload", "tcp.srcport", "tcp.dstport", "tcp.payload"],
]
TRANSPORTS = ("tcp", "udp", "icmp", "icmpv6")
Row = dict[str, str]


def tshark(path: str, fields: list[str]) -> list[Row]:
    """Each frame's outermost fields. Like the command, it leaves fragments as they are."""
    command = ["tshark", "-n", "-r", path, "-T", "fields", "-E", "occurrence=f"]
    command += ["-oip.defragment:FALSE", "-oipv6.defragment:FALSE", "-oip.check_checksum:TRUE"]
    done = subprocess.run(
        [*command, *(f"-e{field}" for field in fields)], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0 or "cut short" in done.stderr, done.stderr
    return [dict(zip(fields, line.split("\t"), strict=True)) for line in done.stdout.splitlines()]


def kinds_of(row: Row) -> tuple[list[str], str]:
    """The protocols that a frame counts under, and its transport."""
    layers = row["frame.protocols"].replace("ieee8021ad", "vlan").split(":")
    transport = next((layer for layer in layers if layer in TRANSPORTS), "")
    is_later_fragment = int(row["ip.frag_offset"] or row["ipv6.fraghdr.offset"] or 0) != 0
    applies = {
        "vlan": "vlan" in layers,
        "arp": "arp" in layers,
        "ipv4": "ip" in layers,
        "ipv6": "ipv6" in layers,
        "fragments": is_later_fragment
        or row["ip.flags.mf"] in ("1", "True")
        or "ipv6.fraghdr" in layers,
        "other": not transport and "arp" not in layers and not is_later_fragment,
        "truncated": row["frame.len"] != row["frame.cap_len"],
        transport: bool(transport),
    }
    return [kind for kind, holds in applies.items() if holds], transport


def expected_counts(rows: Iterable[Row]) -> Counter[Any]:
    counts: Counter[Any] = Counter()
    for row in rows:
        kinds, transport = kinds_of(row)
        keys: list[Any] = ["all", *kinds]
        if ip := "ip" if "ipv4" in kinds else "ipv6" if "ipv6" in kinds else "":
            number = row["ip.proto"] or row["ipv6.fraghdr.nxt"] or row["ipv6.nxt"]
            ends = [ipaddress.ip_address(row[f"{ip}.{end}"]) for end in ("src", "dst")]
            ports = [int(row.get(f"{transport}.{end}port") or 0) for end in ("src", "dst")]
            keys.append((transport or {"17": "udp"}.get(number, number), *ends, *ports))
        for key in keys:
            counts[key, "packets"] += 1
            counts[key, "bytes"] += int(row["frame.len"])
        payload = bytes.fromhex(row.get(f"{transport}.payload", ""))
        for pattern in PATTERNS:
            counts[pattern, "packets"] += pattern in payload
            at = -1
            while (at := payload.find(pattern, at + 1)) >= 0:
                counts[pattern, "occurrences"] += 1
    return +counts


def reported_counts(report: dict[str, Any]) -> Counter[Any]:
    entries = [("all", report), *report["protocols"].items()]
    entries += zip(PATTERNS, report["patterns"], strict=True)
    for flow in report["flows"]:
        ends = [ipaddress.ip_address(flow[end]) for end in ("source", "destination")]
        entries.append(
            ((flow["protocol"], *ends, flow["source_port"], flow["destination_port"]), flow)
        )
    units = ("packets", "bytes", "occurrences")
    return +Counter({(key, unit): entry.get(unit, 0) for key, entry in entries for unit in units})


class Tshark(PacketsTest):
    maxDiff = None

    def assert_same_counts(self, path: str, rows: list[Row]) -> dict[str, Any]:
        report = self.report(path, *(f"--pattern-hex={pattern.hex()}" for pattern in PATTERNS))
        self.assertGreater(len(rows), 0)
        self.assertEqual(dict(reported_counts(report)), dict(expected_counts(rows)))
        return report

    def test_recorded_captures(self) -> None:
        # tshark is slow to start, so it reads them all as one file.
        joined = str(self.folder / "joined.pcapng")
        subprocess.run(["mergecap", "-a", "-Inone", "-w", joined, *traffic.RECORDED], check=True)
        rows = tshark(joined, [*FIELDS, "frame.interface_id"])
        self.assertGreaterEqual(len(traffic.RECORDED), 12)
        for index, path in enumerate(traffic.RECORDED):
            with self.subTest(path.name):
                its_rows = [row for row in rows if row["frame.interface_id"] == str(index)]
                self.assert_same_counts(str(path), its_rows)

    def test_generated_captures_as_people_save_them(self) -> None:
        for name, contents in traffic.as_people_save_it(traffic.mixture()).items():
            with self.subTest(name):
                path = self.save(contents, name)
                rows = tshark(path, FIELDS)
                report = self.assert_same_counts(path, rows)
                self.assertEqual(report["seconds"], float(rows[-1]["frame.time_relative"]))

    def test_answers_to_ping_are_well_formed(self) -> None:
        answers = []
        for mine, other in [("10.0.0.99", "10.0.0.98"), ("fd00::99", "fd00::98")]:
            kind, damaged = traffic.ping(mine)
            questions = [traffic.who_has(mine), traffic.tagged(traffic.ping(mine))]
            unanswered = [traffic.who_has(other), traffic.ping(other), (kind, damaged[:-1] + b"x")]
            written = self.folder / "answers.pcap"
            path = self.save(traffic.pcap(questions + unanswered))
            report = self.report(path, "--answer-ping", mine, "--write", str(written))
            self.assertEqual((report["pings_answered"], report["sent"]), (1, 2))
            answers.append(written.read_bytes())
        path = self.save(answers[0] + answers[1][24:])
        fields = [
            "_ws.col.Info",
            "eth.dst",
            "vlan.id",
            "icmp.checksum.status",
            "icmpv6.checksum.status",
        ]
        lines = sorted("|".join(row.values()) for row in tshark(path, fields))
        expected = [
            r"10.0.0.99 is at 02:00:00:00:77:76\|02:00:00:00:00:01\|\|\|",
            r"Echo \(ping\) reply +id=0x0005, seq=1/.*:01\|5\|1\|",
            r"Echo \(ping\) reply id=0x0005, seq=1,.*:01\|5\|\|1",
            r"Neighbor Advertisement fd00::99 \(sol, ovr\) is at 02:00:00:00:77:76\|.*:01\|\|\|1",
        ]
        for line, pattern in zip(lines, expected, strict=True):
            self.assertRegex(line, f"^{pattern}$")


if __name__ == "__main__":
    if shutil.which("tshark") is None:
        skip("tshark is missing", "WARPVERBS_TEST_REQUIRE_PRIVILEGED")
    main()
