"""`warpverbs stat`, WARPVERBS_FAULTS and WARPVERBS_CAPTURE, on stock programs."""

import json
import struct
from typing import Any

from stock import Program, StockTest, free_port, main

ROUND = """rping -s -C 3 -V -a 127.0.0.1 -p {port} &
until grep -aq "/listener/.*/{service}$" /proc/net/unix; do sleep 0.01; done
rping -c -C 3 -V -a 127.0.0.1 -p {port}
wait $!"""


class Watching(StockTest):
    def queues(self, program: Program) -> list[dict[str, Any]]:
        flags = ["--json", "--interval", "20ms", "--count", "1", "--timeout", "1min"]
        stat = self.start_plain([str(self.tool), "stat", str(program.process.pid), *flags])
        if stat.status() != 0:  # It has not opened the device yet.
            return []
        return [queue for nic in json.loads(stat.output())["nics"] for queue in nic["queues"]]

    def test_stat_shows_a_pingpong_before_it_connects_and_while_it_loses_packets(self) -> None:
        port = free_port()
        command = f"ibv_rc_pingpong -g 0 -e -n 100000000 -p {port}"
        server = self.serve(command, port)
        self.assertEqual(
            [(q["name"], q["status"], q["peer"]) for q in self.queues(server)],
            [("RC", "not_connected", None)],
        )
        client = self.start(f"{command} 127.0.0.1", WARPVERBS_FAULTS="drop=2%")
        client.wait_until(
            lambda: any(
                q["counters"]["retransmitted_packets"] and q["per_second"]["bytes_sent"]
                for q in self.queues(client)
            )
        )
        (queue,) = self.queues(server)
        self.assertEqual((queue["status"], queue["mtu"]), ("ok", 1024))
        self.assertGreater(queue["counters"]["sequence_naks_sent"], 0)

    def test_children_that_run_in_turn_under_faults_all_stay_in_one_capture(self) -> None:
        capture = self.home / "all.pcap"
        rounds = [ROUND.format(port=p, service=0x106 << 16 | p) for p in (free_port(), free_port())]
        script = f"sh -ec '{'; '.join(rounds)}'"
        output = self.start(
            script, WARPVERBS_CAPTURE=str(capture), WARPVERBS_FAULTS="drop=5%,duplicate=5%"
        ).finish()
        self.assertIn("adding to the packets in", output)
        data, at, senders = capture.read_bytes(), 24, set()
        while at < len(data):
            senders.add(data[at + 42 : at + 46])  # Each process has an address of its own.
            at += 16 + struct.unpack_from("I", data, at + 8)[0]
        self.assertEqual((len(senders), at), (4, len(data)))

    def test_a_value_that_cannot_be_honoured_is_named(self) -> None:
        for variable, value in (
            ("WARPVERBS_FAULTS", "lose=1%"),
            ("WARPVERBS_CAPTURE", "/no/such/folder"),
        ):
            program = self.start(f"ibv_rc_pingpong -g 0 -p {free_port()}", **{variable: value})
            self.assertNotEqual(program.status(), 0)
            self.assertIn(variable, program.output())


if __name__ == "__main__":
    main({"ibv_rc_pingpong": "ibverbs-utils", "rping": "rdmacm-utils"})
