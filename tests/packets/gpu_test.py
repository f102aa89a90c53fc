"""A kernel reports exactly what CPU threads do, whose counts tshark_test.py checks."""

import json
import subprocess

import traffic
from harness import PacketsTest, main, skip, take_bin_dir


class Kernel(PacketsTest):
    settings = ()

    def assert_same(self, path: str, *flags: str) -> None:
        flags += ("--pattern", "needle", "--pattern", "aa", "--pattern-hex", "0000ffff")
        on_gpu, on_cpu = (self.report(path, *flags, "--on", place) for place in ("gpu", "cpu"))
        self.assertEqual((on_gpu.pop("on"), on_cpu.pop("on")), ("gpu", "cpu"))
        self.assertGreater(on_gpu["packets"], 0)
        self.assertTrue(on_gpu == on_cpu, path)

    def test_recorded_captures(self) -> None:
        # Starting CUDA is slow, so they become one file, under the first one's header.
        files = [path.read_bytes() for path in traffic.RECORDED]
        self.assert_same(self.save(files[0][:24] + b"".join(file[24:] for file in files)))

    def test_generated_captures_as_people_save_them(self) -> None:
        for name, contents in traffic.as_people_save_it(traffic.mixture()).items():
            self.assert_same(self.save(contents, name))

    def test_many_flows_on_many_queues(self) -> None:
        packets = [p for p in traffic.many_flows(30000, 2) for _ in range(4)]
        self.assert_same(self.save(traffic.pcap(packets)), "--rule", "=> queues 0-4")


if __name__ == "__main__":
    folder = take_bin_dir()
    machine = json.loads(subprocess.check_output([folder / "warpverbs", "info", "--json"]))[
        "machine"
    ]
    if machine["why_no_gpu"]:
        skip(machine["why_no_gpu"], "WARPVERBS_TEST_REQUIRE_GPU")
    main(folder)
