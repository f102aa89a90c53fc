"""rdma-core's example programs, between two processes."""

import re
import signal
import time
from pathlib import Path

from stock import OWN_ADDRESS, OWN_IPV6, UDADDY_PORT, Program, StockTest, free_port, main


def context_switches(program: Program) -> int:
    tasks = Path(f"/proc/{program.process.pid}/task").glob("*/status")
    return sum(int(n) for task in tasks for n in re.findall(r"switches:\s+(\d+)", task.read_text()))


class Examples(StockTest):
    def pingpong(self, program: str, **settings: str) -> None:
        command = f"{program} -g 0 -n 50 -c -p {{port}}"
        output = self.pair(command, f"{command} 127.0.0.1", **settings)
        self.assertIn("50 iters in", output)
        self.assertNotIn("invalid data", output)

    def test_every_pingpong_with_and_without_events(self) -> None:
        programs = ["ibv_rc_pingpong", "ibv_uc_pingpong", "ibv_ud_pingpong", "ibv_srq_pingpong"]
        cases = [f"{program} {events}" for program in programs for events in ("", "-e")]
        self.check_all(self.pingpong, [*cases, "ibv_rc_pingpong -N"], 2)

    def rping(self, bound: str, dialled: str, flags: str = "", **settings: str) -> None:
        common = f"rping -p {{port}} -C 5 -V -v {flags}"
        output = self.pair(f"{common} -s -a {bound}", f"{common} -c -a {dialled}", **settings)
        self.assertIn("ping data: rdma-ping-4:", output)

    def test_rping_finds_its_server_at_any_address_of_the_host(self) -> None:
        self.rping("0.0.0.0", "127.0.0.1")
        self.rping("127.0.0.1", "127.0.0.1", "-q")
        if self.isolated:
            self.rping("0.0.0.0", OWN_ADDRESS)
            self.rping(OWN_ADDRESS, OWN_ADDRESS, WARPVERBS_ADDRESS=OWN_ADDRESS)
            self.rping("0.0.0.0", "127.0.0.1", WARPVERBS_ADDRESS=OWN_ADDRESS)

    def test_a_device_with_several_lanes(self) -> None:
        self.rping("0.0.0.0", "127.0.0.1", WARPVERBS_LANES="3")
        for kind in ("rc", "ud"):
            self.pingpong(f"ibv_{kind}_pingpong", WARPVERBS_LANES="3")

    def test_a_device_on_ipv6(self) -> None:
        interfaces = Path("/proc/net/if_inet6")
        if not (self.isolated and interfaces.exists() and interfaces.read_text()):
            self.skipTest("there is no namespace with IPv6")
        self.assertRegex(
            self.start("ibv_devinfo -v", WARPVERBS_ADDRESS="::1").finish(), r"GID.*\s::1,"
        )
        self.rping("::1", "::1", WARPVERBS_ADDRESS="::1")
        self.rping(OWN_IPV6, OWN_IPV6, WARPVERBS_ADDRESS=OWN_IPV6)
        self.rping("::", "::1")
        for kind in ("rc", "uc", "ud"):
            with self.subTest(kind):
                self.pingpong(f"ibv_{kind}_pingpong", WARPVERBS_ADDRESS="::1")

    def test_synchronous_endpoints(self) -> None:
        output = self.pair("rdma_server -s 127.0.0.1 -p {port}", "rdma_client -p {port}")
        self.assertIn("rdma_client: end 0", output)

    def test_many_connections_that_migrate(self) -> None:
        common = "ucmatose -p {port} -c 100 -C 2 -m"
        self.assertIn("return status 0", self.pair(common, f"{common} -s 127.0.0.1"))

    def test_the_udp_port_space(self) -> None:
        if not self.isolated:
            self.skipTest("udaddy has a fixed port, and there is no namespace")
        server = self.serve("udaddy -c 2", UDADDY_PORT)
        self.assertIn("return status 0", self.start("udaddy -c 2 -s 127.0.0.1").finish())
        server.finish()

    def test_a_port_has_one_listener_and_is_free_once_that_dies(self) -> None:
        port = free_port()
        first = self.serve("rping -s -a 0.0.0.0 -p {port}", port)
        second = self.start(f"rping -s -a 127.0.0.1 -p {port}")
        self.assertNotEqual(second.status(), 0)
        self.assertIn("Address already in use", second.output())
        first.process.kill()
        first.status()
        client = self.start(f"rping -c -a 127.0.0.1 -p {port}")
        self.assertNotEqual(client.status(), 0)
        self.assertIn("RDMA_CM_EVENT_REJECTED, error 8", client.output())

    def test_a_connection_idles_without_waking_and_outlives_only_a_live_peer(self) -> None:
        port = free_port()
        settings = {"WARPVERBS_PEER_TIMEOUT": "50ms"}
        # Without messages, the client waits for the server to disconnect.
        server = self.serve("stdbuf -oL ucmatose -p {port} -c 2 -C 0", port, **settings)
        client = self.start(f"stdbuf -oL rping -c -d -a 127.0.0.1 -p {port}", **settings)
        client.wait_until(lambda: "ESTABLISHED" in client.output())
        server.process.send_signal(signal.SIGSTOP)

        def sleeps() -> bool:
            before = context_switches(client)
            time.sleep(0.3)
            return context_switches(client) == before

        client.wait_until(sleeps)
        self.assertNotIn("DISCONNECT", client.output())
        server.process.kill()
        client.wait_until(lambda: "DISCONNECT" in client.output())


if __name__ == "__main__":
    main({"ibv_rc_pingpong": "ibverbs-utils", "rping": "rdmacm-utils"})
