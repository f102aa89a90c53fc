"""The stock ping, across a veth pair, to an address that only the command answers for.

It uses a GPU if there is one, and WARPVERBS_TEST_REQUIRE_GPU=1 insists on that.
"""

import json
import os
import shutil
import subprocess

from harness import PacketsTest, main, skip
from network import PATH, Network


class Ping(PacketsTest):
    def check(self, source: str, ends: tuple[str, str], mine: str) -> None:
        with Network() as network:
            asker, host = network.host("asker"), network.host("host")
            network.link(asker, ends[0], host, ends[1], 1500)
            command = [str(self.bin_dir / "warpverbs"), "packets", "--interface", "to-asker"]
            command += ["--source", source, "--json", "--answer-ping"]
            passed = {k: v for k, v in os.environ.items() if k.startswith(("LD_LIBRARY", "CUDA_"))}
            refused = host.start([*command, ends[1]], passed)
            self.assertIn("take a free address", refused.communicate()[0])

            process = host.start([*command, mine], passed)
            assert process.stdout is not None
            self.assertIn(f"({source}: ", process.stdout.readline())
            # The second comes in fragments, and the third is the host's own to answer.
            for target in [mine, f"-s 4000 -p a5 {mine}", ends[1]]:
                output = asker.shell(f"ping -n -c 3 -i 0.02 -w 30 {target}")
                self.assertNotRegex(output, "wrong|BAD|DUP|truncated")
                print(output.splitlines()[-1])
            process.terminate()
            report = json.loads(process.communicate()[0])
        self.assertGreaterEqual(report["pings_answered"], 6)
        self.assertEqual((report["source"], report["send_failures"]), (source, 0))
        if os.environ.get("WARPVERBS_TEST_REQUIRE_GPU") == "1":
            self.assertEqual(report["on"], "gpu")

    def test_ipv4_through_af_xdp(self) -> None:
        self.check("xdp", ("10.9.0.1", "10.9.0.2"), "10.9.0.99")

    def test_ipv6_through_af_xdp(self) -> None:
        self.check("xdp", ("fd09::1", "fd09::2"), "fd09::99")

    def test_ipv4_through_a_packet_socket(self) -> None:
        self.check("packet-socket", ("10.9.0.1", "10.9.0.2"), "10.9.0.99")


if __name__ == "__main__":
    if not all(shutil.which(tool, path=PATH) for tool in ("ip", "ping", "unshare", "nsenter")):
        skip("needs iproute2, iputils-ping and util-linux", "WARPVERBS_TEST_REQUIRE_PRIVILEGED")
    if subprocess.run(["unshare", "--net", "true"], capture_output=True, check=False).returncode:
        skip("network namespaces need root", "WARPVERBS_TEST_REQUIRE_PRIVILEGED")
    main()
