"""`warpverbs packets` on files and on loopback."""

import gzip
import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import traffic
from harness import PacketsTest, main


class Command(PacketsTest):
    def test_the_table_has_every_part(self) -> None:
        path = self.save(traffic.pcap(traffic.mixture()))
        flags = ["--rule", "arp => DROP", "--rule", "ip or ip6 => Queues 0-1", "--flows", " 2 "]
        table = self.output_of(
            self.warpverbs("packets", "--read", path, *flags, "--pattern=needle")
        )
        for line in [
            r"^Source: .*in.pcap \(file: Ethernet\)$",
            r"^Analysed by CPU threads: ",
            r"^17 offered, 17 received, 0 dropped",
            r"^ +6 +\d+  fragments$",
            r"^ +1 +9008  udp +10.0.0.1:40000 > 10.0.0.2:40003$",
            r"tcp +\[fd00::1\]:40001 > \[::ffff:10.0.0.2\]:40004$",
            r"^ +1 +drop  arp$",
            r"^ +39 +-  no rule$",
            r"^ +6 +7  needle$",
        ]:
            self.assertRegex(table, f"(?m){line}")

    def test_flows_past_the_limit_are_still_counted(self) -> None:
        path = self.save(traffic.pcap(traffic.many_flows(1000, 3)))
        report = self.report(path, "--max-flows", "600", "--rule", "=> queues 0-3")
        self.assertEqual([flow["packets"] for flow in report["flows"]], [3] * 600)
        self.assertEqual(report["untracked"]["packets"], 1200)

    def test_protochain_follows_16_headers_and_ends_on_any_packet(self) -> None:
        chains = [[(60, bytes(7))] * length for length in (0, 3, 16, 17)]
        packets = [traffic.ipv6(traffic.UDP, traffic.udp(1, b""), extensions=c) for c in chains]
        # libpcap takes this authentication header to be followed by itself.
        packets.append(traffic.ipv4(51, bytes([51, 3]) + bytes(30)))
        report = self.report(self.save(traffic.pcap(packets)), "--rule", "protochain 17")
        self.assertEqual((report["packets"], report["unmatched"]), (3, 2))

    def test_text_stays_text_in_json(self) -> None:
        text = 'é "1e3"\\\r\n\x01'
        packet = traffic.ipv4(traffic.UDP, traffic.udp(1, text.encode() + b"123\xff"))
        path = self.save(traffic.pcap([packet]), 'a "b" ü.pcap')
        typed = [text, "123", "[1,2]", os.fsdecode(b"\xff")]
        flags = [word for pattern in typed for word in ("--pattern", pattern)]
        report = self.report(path, *flags, "--pattern-hex", "0x33 FF")
        self.assertEqual(report["name"], path)
        self.assertEqual(
            [(found["pattern"], found["packets"]) for found in report["patterns"]],
            [(text, 1), ("123", 1), ("[1,2]", 0), ("\\xff", 1), ("0x33 FF", 1)],
        )

    def test_a_cut_file_warns_and_a_damaged_one_fails_after_its_counts(self) -> None:
        packets = traffic.many_flows(3, 1)
        lying = traffic.pcap(packets[:2]) + b"\xff" * 99
        for contents, status, words in [
            (traffic.pcap(packets)[:-70], 0, "middle of packet 3"),
            (traffic.pcapng(packets)[:-5], 0, "middle of packet 3"),
            (lying, 1, "after 2 packets"),
        ]:
            done = self.warpverbs("packets", "--read", self.save(contents), "--json")
            self.assertEqual((done.returncode, json.loads(done.stdout)["packets"]), (status, 2))
            self.assertIn(words, done.stderr)
        self.assertEqual(self.report(self.save(traffic.pcap([])))["packets"], 0)

    def test_pcapng_files_with_several_interfaces_or_none_are_read(self) -> None:
        packets = [traffic.ipv4(traffic.UDP, traffic.udp(1, bytes(30)))] * 4
        for order, link in [("<", traffic.ETHERNET), ("<", traffic.RAW_IP), (">", traffic.RAW_IP)]:
            contents = traffic.pcapng(packets, order, link, snaps=(44, 65535))
            counts = self.report(self.save(contents * 2))["protocols"]
            self.assertEqual((counts["udp"]["packets"], counts["truncated"]["packets"]), (8, 4))
        self.assertEqual(self.report(self.save(traffic.pcapng([], snaps=())))["packets"], 0)

    def test_standard_input_is_read_up_to_the_count(self) -> None:
        done = subprocess.run(
            [self.bin_dir / "warpverbs", "packets", "--read", "-", "--count", "4", "--json"],
            input=traffic.pcapng(traffic.many_flows(9, 1)),
            env=self.environment(),
            capture_output=True,
            check=True,
        )
        self.assertEqual(json.loads(done.stdout)["packets"], 4)

    def test_a_udp_capture_ends_at_a_signal_or_after_its_duration(self) -> None:
        command = ["warpverbs", "packets", "--udp", "127.0.0.1:0", "--json", "--buffer", "2 mib"]
        process = self.start([*command, "--duration", "60s"])
        port = int(self.next_error_line(process, r"Listening on 127.0.0.1:(\d+) \(udp")[1])
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            for _ in range(5):
                sender.sendto(b"12345678", ("127.0.0.1", port))
        process.send_signal(signal.SIGINT)
        report = json.loads(self.output_of(self.finish(process)))
        self.assertEqual((report["source"], report["packets"], report["bytes"]), ("udp", 5, 250))
        done = self.finish(self.start([*command, "--duration", "10 ms"]))
        self.assertEqual(json.loads(self.output_of(done))["offered"], 0)

    def test_bad_input_names_the_remedy(self) -> None:
        good = self.save(traffic.pcap(traffic.many_flows(1, 1)))
        read = ["--read", good]
        os.mkfifo(self.folder / "pipe")
        write = [*read, "--answer-ping", "10.0.0.9", "--write"]
        for flags, words in [
            ([], "give --read FILE"),
            (["--read", good + "x"], "check its path"),
            (["--read", str(self.folder)], "Is a directory"),
            (["--read", self.save(b"", "empty")], "is empty"),
            (["--read", self.save(b"a,b\r\n1,2\r\n" * 9, "text")], "give a pcap or pcapng file"),
            (["--read", self.save(gzip.compress(Path(good).read_bytes()), "gz")], "zcat"),
            (["--read", self.save(traffic.pcap([], 105), "wifi")], "802.11"),
            (["--interface", "no-such-link"], "name one of: lo"),
            ([*read, "--rule", "udp port"], "as for tcpdump"),
            ([*read, "--pattern", ""], "from 1 to 1024"),
            ([*read, "--pattern-hex", "abc"], "pairs of hex digits"),
            ([*read, "--pattern-hex", "0x1 0x2"], "pairs of hex digits"),
            ([*read, "--on", "GPU"], "use --on cpu"),
            ([*read, "--answer-ping", "10.0.0"], "like 10.0.0.99"),
            ([*write, good], "write to another"),
            ([*write, str(self.folder / "pipe")], "name a file"),
            ([*write, "-"], "name a file"),
        ]:
            with self.subTest(flags):
                self.assert_refused(self.warpverbs("packets", *flags), words)

    def test_a_missing_privilege_names_the_remedy(self) -> None:
        command = [str(self.bin_dir / "warpverbs"), "packets", "--interface", "lo", "--duration=0"]
        if os.geteuid() == 0:
            command[:0] = [
                str(shutil.which("setpriv")),
                "--bounding-set=-net_raw",
                "--inh-caps=-all",
            ]
        self.assert_refused(self.finish(self.start(command)), "setcap cap_net_raw", "UDP")


if __name__ == "__main__":
    main()
