"""The connection manager between two network namespaces, which share no Unix sockets."""

import os
import subprocess

from stock import Program, StockTest, free_port, main, skip

NEAR, FAR = "10.77.8.1", "10.77.8.2"


class TwoHosts(StockTest):
    def setUp(self) -> None:
        super().setUp()
        self.user = None  # Entering the other namespace needs root.
        host = self.start_plain(["unshare", "--net", "sh", "-c", "echo ready; exec sleep 600"])
        host.wait_until(lambda: "ready" in host.output())
        self.enter = ["nsenter", "--net", f"--target={host.process.pid}"]
        veth = f"link add near type veth peer name far netns {host.process.pid}\n"
        for prefix, first, link, address in (
            ([], veth, "near", NEAR),
            (self.enter, "", "far", FAR),
        ):
            script = f"{first}address add {address}/24 dev {link}\nlink set {link} up\n"
            subprocess.run([*prefix, "ip", "-batch", "-"], input=script, text=True, check=True)
        self.addCleanup(subprocess.run, ["ip", "link", "delete", "near"], check=True)

    def start_far(self, command: str, **settings: str) -> Program:
        words = [*self.enter, str(self.tool), "run", "--", *command.split()]
        return self.start_plain(words, WARPVERBS_ADDRESS=FAR, **settings)

    def test_every_listener_at_an_address_is_reached(self) -> None:
        ports = [free_port(), free_port()]
        servers = [self.serve("rping -s -C 3 -p {port}", p, WARPVERBS_ADDRESS=NEAR) for p in ports]
        refused = self.start_far(f"rping -c -a {NEAR} -p {free_port()}")
        self.assertNotEqual(refused.status(), 0)
        self.assertIn("RDMA_CM_EVENT_REJECTED, error 8", refused.output())
        # The first holds port 4791, and passes on the request for the second.
        for port, server in reversed(list(zip(ports, servers, strict=True))):
            self.start_far(f"rping -c -C 3 -V -a {NEAR} -p {port}").finish()
            server.finish()

    def test_a_killed_peer_is_a_disconnect_and_then_unreachable(self) -> None:
        port = free_port()
        server = self.serve("ucmatose -p {port} -c 2 -C 0", port, WARPVERBS_ADDRESS=NEAR)
        command = f"stdbuf -oL rping -c -d -a {NEAR} -p {port}"
        client = self.start_far(command, WARPVERBS_PEER_TIMEOUT="200ms")
        client.wait_until(lambda: "ESTABLISHED" in client.output())
        server.process.kill()
        client.wait_until(lambda: "DISCONNECT" in client.output())
        client.process.kill()
        late = self.start_far(command, WARPVERBS_CONNECT_TIMEOUT="200ms")
        self.assertNotEqual(late.status(), 0)
        self.assertIn("RDMA_CM_EVENT_UNREACHABLE", late.output())

    def test_dialling_out_from_loopback_names_the_remedy(self) -> None:
        client = self.start(f"rping -c -a {FAR}")
        self.assertNotEqual(client.status(), 0)
        self.assertRegex(client.output(), "(?s)Set WARPVERBS_ADDRESS.*RDMA_CM_EVENT_ADDR_ERROR")


if __name__ == "__main__":
    if os.getuid() != 0:
        skip("joining two network namespaces needs root")
    main({"rping": "rdmacm-utils", "ip": "iproute2"}, namespace="needed")
