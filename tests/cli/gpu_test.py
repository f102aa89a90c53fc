"""`warpverbs perf` and `first_write` from kernels.

Without a usable GPU it exits with 77, or fails if WARPVERBS_TEST_REQUIRE_GPU is 1. Starting CUDA
takes longer than these transfers, so each run sweeps all that it can.
"""

import json
import os
import subprocess
import sys

from support import BANDWIDTH_TESTS, LATENCY_TESTS, ProgramTest, main, take_bin_dir

SKIPPED = 77
# Inside a descriptor, through the ring, and by reference. The batch fills no whole number of runs.
STREAM = "--size 1,64,65,4096,70001 --iterations 9 --batch 131"
ROUNDS = "--size 1,8,100,4097 --iterations 50"
COMMON = (("WARPVERBS_PORTS", "24791-24990"), ("WARPVERBS_TIMEOUT", "10s"))


class Kernels(ProgramTest):
    settings = (*COMMON, ("WARPVERBS_PATH", "roce"))

    def test_bandwidth_tests_deliver_every_byte_from_kernels_and_from_the_cpu(self) -> None:
        for test in BANDWIDTH_TESTS:
            with self.subTest(test):
                rows = self.verified(f"{test} --from kernel,cpu --queues 2 {STREAM}", 10)
                self.assertEqual({row["memory"] for row in rows}, {"gpu"})

    def test_latency_tests_deliver_every_byte_from_kernels_and_from_the_cpu(self) -> None:
        for test in LATENCY_TESTS:
            with self.subTest(test):
                self.verified(f"{test} --from kernel,cpu {ROUNDS}", 8)

    def test_every_test_delivers_every_byte_from_a_stream(self) -> None:
        cases = [(f"{test} --queues 2 {STREAM}", 5) for test in BANDWIDTH_TESTS]
        cases += [(f"{test} {ROUNDS}", 4) for test in LATENCY_TESTS]
        for flags, count in [*cases, ("atomic-lat --queues 1,2 --iterations 500", 2)]:
            with self.subTest(flags):
                rows = self.verified(f"{flags} --from stream", count)
                self.assertEqual(
                    {(row["from"], row["memory"]) for row in rows}, {("stream", "gpu")}
                )

    def test_ends_that_launch_at_the_same_instant_never_stall(self) -> None:
        # Unguarded, about one start in fifty did.
        sizes = ",".join(str(size) for size in range(1, 61))
        flags = f"read-bw --from stream,kernel --queues 2 --size {sizes} --iterations 9 --batch 131"
        self.verified(flags, 120)

    def test_atomics_return_each_old_value(self) -> None:
        self.verified("atomic-lat --from kernel,cpu --queues 1,2 --iterations 50", 4)

    def test_every_scope_streams_writes_with_signals(self) -> None:
        for shape in (
            "--scope thread --warps 2 --signal add",
            "--scope warp --post single --signal set",
            "--scope block --post reserved --signal add",
        ):
            with self.subTest(shape):
                self.verified(f"write-bw {shape} {STREAM}", 5)

    def test_threads_and_blocks_play_ping_pong(self) -> None:
        for flags in ("write-lat --scope thread --signal add", "send-lat --scope block"):
            with self.subTest(flags):
                self.verified(f"{flags} {ROUNDS}", 4)

    def test_kernels_post_from_pinned_memory(self) -> None:
        self.verified(f"write-bw --from kernel --memory host {STREAM}", 5)

    def test_the_preset_shows_kernel_and_cpu_side_by_side(self) -> None:
        flags = "--preset gpunetio --iterations 2 --size 64,4k --verify"
        _, heading, *rows = self.output_of(self.warpverbs("perf", *flags.split())).splitlines()
        self.assertRegex(heading, "kernel GB/s.*cpu GB/s")
        self.assertEqual(len(rows), 4)

    def test_two_processes_on_one_gpu_are_warned_unless_mps_runs(self) -> None:
        listener, address = self.listen()
        flags = f"write-bw --iterations 1 --batch 16 --verify --json --connect {address}"
        done = self.warpverbs("perf", *flags.split())
        (row,) = self.results_of(done)
        self.assertEqual((row["from"], row["verified"]), ("kernel", True))
        self.assertNotEqual("without MPS" in done.stderr, json.loads(done.stdout)["machine"]["mps"])
        self.output_of(self.finish(listener))

    def test_first_write_goes_from_kernel_to_kernel(self) -> None:
        text = self.output_of(self.finish(self.start(["first_write"])))
        self.assertIn("a kernel saw the signal, and every byte is right", text)


class KernelsOnTheLocalPath(Kernels):
    settings = (*COMMON, ("WARPVERBS_PATH", "local"))

    def test_the_path_that_was_taken_is_reported(self) -> None:
        for asked, taken in (("local", "local"), ("roce", "roce")):
            (row,) = self.verified(f"write-lat --from kernel --iterations 50 --path {asked}", 1)
            self.assertEqual(row["path"], taken)


if __name__ == "__main__":
    bin_dir = take_bin_dir()
    command = [str(bin_dir / "warpverbs"), "info", "--json"]
    info = subprocess.run(command, env=Kernels().environment(), stdout=subprocess.PIPE, check=True)
    if why := json.loads(info.stdout)["machine"]["why_no_gpu"]:
        print(f"no usable GPU: {why}")
        sys.exit(1 if os.environ.get("WARPVERBS_TEST_REQUIRE_GPU") == "1" else SKIPPED)
    main(bin_dir)
