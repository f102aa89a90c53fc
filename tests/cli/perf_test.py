"""`warpverbs perf` from CPU threads, with both ends in one process."""

import json
import resource

from support import BANDWIDTH_TESTS, CONTRACT_FIELDS, LATENCY_TESTS, ProgramTest, main

SHORT = "--iterations 2 --batch 8"


class Transfers(ProgramTest):
    def test_bandwidth_tests_deliver_every_byte_at_odd_sizes(self) -> None:
        for test in BANDWIDTH_TESTS:
            with self.subTest(test):
                flags = "--size 1,63,4096,4097,70001 --queues 1,3 --iterations 3 --batch 7"
                self.verified(f"{test} --from cpu --memory host {flags}", 10)

    def test_latency_tests_deliver_every_byte_at_odd_sizes(self) -> None:
        for test in LATENCY_TESTS:
            with self.subTest(test):
                self.verified(f"{test} --size 1,8,4097 --queues 1,2 --iterations 12", 6)

    def test_atomics_return_each_old_value(self) -> None:
        self.verified("atomic-lat --queues 1,2 --iterations 30", 2)

    def test_signals_count_every_write(self) -> None:
        for signal in ("add", "set"):
            for flags in (f"write-bw {SHORT}", "write-lat --iterations 12"):
                with self.subTest(signal=signal, flags=flags):
                    rows = self.verified(f"{flags} --size 8,5000 --signal {signal}", 2)
                    self.assertEqual({row["signal"] for row in rows}, {signal})

    def test_a_queue_shallower_than_a_batch_holds_posts_back(self) -> None:
        for test in BANDWIDTH_TESTS:
            with self.subTest(test):
                self.verified(f"{test} --depth 4 --batch 25 --iterations 2 --size 100", 1)

    def test_data_survives_a_lossy_path_and_the_repairs_are_counted(self) -> None:
        faults = "drop=0.03,reorder=0.01,duplicate=0.01,corrupt=0.01,seed=7"
        (row,) = self.verified("write-bw --iterations 2", 1, WARPVERBS_FAULTS=faults)
        self.assertGreater(row["retransmitted_packets"], 0)


class Output(ProgramTest):
    def test_json_has_the_machine_and_starts_each_result_with_the_contract(self) -> None:
        done = self.warpverbs("perf", "write-bw", *SHORT.split(), "--path", "roce", "--json")
        document = json.loads(self.output_of(done))
        self.assertEqual(list(document), ["machine", "results"])
        self.assertGreaterEqual(document["machine"]["cores"], 1)
        (row,) = document["results"]
        self.assertEqual(list(row)[: len(CONTRACT_FIELDS)], CONTRACT_FIELDS)
        self.assertEqual((row["test"], row["path"], row["size"]), ("write-bw", "roce", 4096))

    def test_bandwidth_follows_from_the_work_and_the_time(self) -> None:
        (row,) = self.perf(f"write-bw --size 1000 --queues 3 {SHORT}")
        self.assertAlmostEqual(row["mops"] * 1e6 * row["seconds"], 3 * 2 * 8)
        self.assertAlmostEqual(row["gb_per_s"] * 1e9 * row["seconds"], 3 * 2 * 8 * 1000)
        self.assertEqual([row["mean_us"], row["p50_us"], row["p99_us"]], [None] * 3)

    def test_cpu_time_covers_only_the_timed_pass(self) -> None:
        def spent() -> float:
            usage = resource.getrusage(resource.RUSAGE_CHILDREN)
            return usage.ru_utime + usage.ru_stime

        before = spent()
        rows = self.perf(f"write-bw --size 64,128,256,512 {SHORT}")
        passes = [row["cpu_seconds"] for row in rows]
        self.assertGreater(min(passes), 0)
        self.assertLess(sum(passes), spent() - before)

    def test_latency_is_one_way_for_ping_pongs_and_the_round_trip_otherwise(self) -> None:
        for test, legs in (("write-lat", 2), ("send-lat", 2), ("read-lat", 1), ("atomic-lat", 1)):
            with self.subTest(test):
                (row,) = self.perf(f"{test} --iterations 2")
                self.assertAlmostEqual(row["mean_us"] * legs * 2, row["seconds"] * 1e6)
                # Of two samples, the median is the lesser and the 99th percentile the greater.
                self.assertLessEqual(row["p50_us"], row["p99_us"])
                self.assertAlmostEqual((row["p50_us"] + row["p99_us"]) / 2 / row["mean_us"], 1, 4)
                self.assertEqual([row["gb_per_s"], row["mops"]], [None] * 2)

    def test_nothing_is_called_verified_unless_it_was_checked(self) -> None:
        self.assertIs(self.perf(f"write-bw {SHORT}")[0]["verified"], False)
        self.assertIn("not verified", self.warpverbs("perf", "write-bw", *SHORT.split()).stdout)

    def test_a_sweep_shows_progress_and_a_row_for_each_size(self) -> None:
        done = self.warpverbs("perf", "read-bw", "--size", "1k-2k,2049", *SHORT.split(), "--verify")
        title, heading, *rows = self.output_of(done).splitlines()
        self.assertIn("data verified", title)
        self.assertIn("cpu GB/s", heading)
        self.assertEqual(
            [row.split()[:2] for row in rows], [["1", "KiB"], ["2", "KiB"], ["2049", "B"]]
        )
        self.assertIn("[3/3] read-bw, 2049 B, 1 queue, from cpu", done.stderr)

    def test_without_a_gpu_the_defaults_use_the_cpu_and_say_why(self) -> None:
        done = self.warpverbs("perf", "write-bw", *SHORT.split(), "--json")
        (row,) = self.results_of(done)
        self.assertEqual((row["from"], row["memory"], row["scope"]), ("cpu", "host", None))
        self.assertIn(json.loads(done.stdout)["machine"]["why_no_gpu"], done.stderr)

    def test_the_preset_sweeps_the_published_workload(self) -> None:
        rows = self.verified("--preset gpunetio --iterations 1 --batch 2", 14)
        self.assertEqual(
            [(row["test"], row["queues"], row["size"]) for row in rows],
            [("write-bw", queues, 64 << shift) for queues in (1, 4) for shift in range(7)],
        )

    def test_the_preset_runs_2048_iterations_of_512_writes(self) -> None:
        one_case = "--preset gpunetio --size 64 --queues 1"
        self.assertEqual(self.perf(f"{one_case} --batch 1")[0]["iterations"], 2048)
        self.assertEqual(self.perf(f"{one_case} --iterations 1")[0]["batch"], 512)


if __name__ == "__main__":
    main()
