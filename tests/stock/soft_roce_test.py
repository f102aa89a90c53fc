"""Stock programs on the drop-in against the same on Linux's Soft-RoCE, in both roles."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from stock import TIME_LIMIT, UDADDY_PORT, StockTest, free_port, main

INTEROP = Path(__file__).resolve().parent.parent / "interop"
HOST, GUEST = "10.77.0.1", "10.77.0.2"
# The server's command, the client's, and what the client must print.
CASES = [
    ("ibv_rc_pingpong -g 1 -n 20 -c -e -p {port}", "{server} {peer}", "20 iters in"),
    ("ibv_ud_pingpong -g 1 -n 20 -c -e -p {port}", "{server} {peer}", "20 iters in"),
    ("rping -s -C 5 -V -p {port}", "rping -c -C 5 -V -v -p {port} -a {peer}", "rdma-ping-4:"),
    ("udaddy", "{server} -s {peer}", "return status 0"),
]


class SoftRoce(StockTest):
    def setUp(self) -> None:
        """Boots the guest, whose shell then takes commands from this test."""
        super().setUp()
        subprocess.run([INTEROP / "rxe-guest", "link"], check=True)
        with socket.create_server((HOST, 0)) as door:
            door.settimeout(TIME_LIMIT)
            shell = f"exec bash <>/dev/tcp/{HOST}/{door.getsockname()[1]} >&0 2>&0"
            guest = subprocess.Popen([INTEROP / "rxe-guest", "run", "500", "bash", "-c", shell])
            self.addCleanup(guest.wait)
            with door.accept()[0] as connection:
                connection.settimeout(TIME_LIMIT)
                self.shell = connection.makefile("rw")
        self.addCleanup(self.shell.close)

    def in_guest(self, command: str) -> str:
        self.shell.write(f"{command}\necho finished with $?\n")
        self.shell.flush()
        output = ""
        for line in self.shell:
            output += line
            if "finished with" in line:
                break
        self.assertTrue(output.endswith("finished with 0\n"), f"{command}:\n{output}")
        return output

    def guest_serves(self, server: str, client: str, port: int) -> str:
        listening = f"grep -qs ':{port:04X} 0*:0000 0A' /proc/net/tcp*"
        if "pingpong" not in server:
            listening = f"rdma resource show cm_id | grep -q 'LISTEN.*:{port}'"
        self.in_guest(f"timeout 60 {server} </dev/null &")
        self.in_guest(f"until {listening}; do kill -0 $! || break; done; kill -0 $!")
        output = self.start(client, WARPVERBS_ADDRESS=HOST).finish()
        self.in_guest("wait $!")
        return output

    def host_serves(self, server: str, client: str, port: int) -> str:
        ours = self.serve(server, port, WARPVERBS_ADDRESS=HOST)
        self.addCleanup(ours.end)
        output = self.in_guest(f"timeout 60 {client} </dev/null")
        ours.finish()
        return output

    def test_each_program_in_each_role(self) -> None:
        for server_form, client_form, expected in CASES:
            for run, peer in ((self.guest_serves, GUEST), (self.host_serves, HOST)):
                port = free_port() if "{port}" in server_form else UDADDY_PORT
                server = server_form.format(port=port)
                client = client_form.format(server=server, port=port, peer=peer)
                self.assertIn(expected, run(server, client, port))
                print(f"ok: {client}", flush=True)


if __name__ == "__main__":
    if os.environ.get("WARPVERBS_TEST_ISOLATED") != "1":
        os.environ["WARPVERBS_TEST_ISOLATED"] = "1"
        os.execv(INTEROP / "run", ["run", "with-guest", sys.executable, "-B", *sys.argv])
    main({"ibv_rc_pingpong": "ibverbs-utils", "rping": "rdmacm-utils"}, namespace="given")
