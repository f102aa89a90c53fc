"""bench/suite from its command line. Usage: suite_test.py BIN_DIR [unittest arguments]"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from xml.etree import ElementTree

HERE = Path(__file__).resolve().parent
SUITE = [sys.executable, "-B", str(HERE.parents[1] / "bench" / "suite")]
MPS = "nvidia-cuda-mps-control"
STAND_INS = ("warpverbs", "path_floor", "gpu_floor", "socket_floor", "stream_step", "bulk_transfer")


class SuiteTest(unittest.TestCase):
    built = Path()

    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(prefix="a $(b) 'c' "))
        self.addCleanup(shutil.rmtree, self.folder)
        self.bin, self.out = self.folder / "bin", self.folder / "out"
        self.bin.mkdir()
        (self.folder / "calls").touch()
        source = f"#!{sys.executable} -S\n{(HERE / 'stand_in.py').read_text()}"
        for name in (*STAND_INS, "mpirun", MPS):
            (self.bin / name).write_text(source)
            (self.bin / name).chmod(0o755)

    def start(self, *flags, **variables):
        variables = {"PATH": str(self.bin), "CALLS": str(self.folder / "calls"), **variables}
        command = [*SUITE, self.bin, "--out", self.out, *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=os.environ | variables, text=True, **pipes)

    def suite(self, status, *flags, **variables):
        """Returns the groups of the JSON."""
        process = self.start(*flags, **variables)
        self.table, self.errors = process.communicate(timeout=200)
        self.assertEqual(process.returncode, status, self.errors)
        self.assertNotIn("Traceback", self.errors)
        return json.loads((self.out / "results.json").read_text())["groups"] if status < 2 else {}

    def calls(self):
        return (self.folder / "calls").read_text().splitlines()


class WithStandIns(SuiteTest):
    def test_every_gpu_target_is_judged_and_a_miss_is_no_failure(self):
        groups = self.suite(0, "--only", "GPU", "--quick", "--strict", NCCL_SOCKET_NTHREADS="8")
        verdicts = {
            name: [(round(each["value"], 3), each["outcome"]) for each in group["targets"]]
            for name, group in groups.items()
        }
        met, missed = "met", "missed"
        expected = {
            "gpunetio": [(16, met), (8, met), *[(0.5, missed)] * 14, *[(2, met)] * 14],
            "rate": [(5, missed), (20, missed), *[(5, met), (20, met)] * 2],
            "latency": [(1.5, missed), (1.5, met)],
            "step": [(2.6, met)],
            "bulk": [(3.5, met), (0.2, met), (0.2, met)],
            "allreduce": [(1.5, met), (2, met)],
        }
        self.assertEqual(verdicts, expected)
        default = next(row for row in groups["bulk"]["rows"] if "NCCL" in row["contender"])
        self.assertAlmostEqual(default["value"], 2, msg="the caller's variable reached NCCL")
        self.assertAlmostEqual(default["cpu_seconds_per_gb"], 1.5)
        self.assertEqual(self.table.count("MISSED"), 17)
        self.assertEqual(self.table, (self.out / "results.md").read_text())
        for name in groups:
            ElementTree.parse(self.out / f"{name}.svg")
        self.assertEqual([c for c in self.calls() if MPS in c], [f"{MPS} -d", f"{MPS} quit"])

    def test_contenders_take_turns(self):
        self.suite(0, "--only", "gpunetio", "--repeats", "2")
        programs = [call.split()[0] for call in self.calls()[1:]]
        self.assertEqual(programs, ["warpverbs", "path_floor"] * 2)

    def test_only_the_default_and_the_best_setting_are_repeated(self):
        slow, fast = "NCCL_SOCKET_NTHREADS=4 NCCL_X=$(y);<z>", "NCCL_SOCKET_NTHREADS=8"
        flags = ["--nccl-sockets", slow, "--nccl-sockets", fast]
        rows = self.suite(0, "--only", "bulk", "--repeats", "2", *flags)["bulk"]["rows"]
        runs = {row["setting"]: len(row["values"]) for row in rows if "NCCL" in row["contender"]}
        self.assertEqual(runs, {"": 2, slow: 1, fast: 2})

    def test_what_is_missing_is_skipped_with_the_reason(self):
        (self.bin / "path_floor").unlink()
        for group, fault, reason in (
            ("rate", "no-gpu", "there is no driver"),
            ("step", "no-nccl", "libnccl"),
            ("gpunetio", "", "path_floor is not in"),
        ):
            with self.subTest(group):
                result = self.suite(0, "--only", group, "--quick", FAULT=fault)[group]
                self.assertIn(reason, "".join(result["skipped"].values()))
                self.assertIn(reason, self.table)
                self.assertIn("not measured", [each["outcome"] for each in result["targets"]])
        self.suite(1, "--only", "gpunetio", "--quick", "--strict")

    def test_a_bad_run_fails_the_suite_and_is_not_repeated(self):
        for fault, words in (
            ("crash", "a wrong byte at 17"),
            ("unverified", "did not verify"),
            ("local", "took the local path"),
            ("fields", "not as expected"),
        ):
            with self.subTest(fault):
                result = self.suite(1, "--only", "gpunetio", "--repeats", "2", FAULT=fault)
                self.assertIn(words, result["gpunetio"]["failed"]["warpverbs"])
                self.assertIn(words, self.table)
                self.assertEqual(self.errors.count("FAILED"), 1)
                self.assertEqual({row["role"] for row in result["gpunetio"]["rows"]}, {"floor"})

    def test_nccl_must_really_have_used_the_drop_in(self):
        self.suite(1, "--only", "allreduce", "--quick", FAULT="sockets")
        self.assertIn("do not show both ranks on wv0", self.table)

    def test_a_hang_is_ended(self):
        self.suite(1, "--only", "gpunetio", "--quick", "--timeout", "3", FAULT="hang")
        self.assertIn("took over 3 s", self.table)

    def test_an_interruption_ends_the_program_and_keeps_the_results(self):
        process = self.start("--only", "rate", FAULT="hang")
        while process.poll() is None and not any("perf" in call for call in self.calls()):
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=60)
        self.assertEqual(process.returncode, 130)
        self.assertIn("interrupted", (self.out / "results.md").read_text())

    def test_bad_flags_are_refused_before_anything_runs(self):
        for flags in (
            ("--only", "rate,nothing"),
            ("--repeats", "0"),
            ("--timeout", "nan"),
            ("--queues", "4,17"),
            ("--nccl-verbs", "LD_PRELOAD=x"),
            ("--out", str(self.bin / "warpverbs")),
        ):
            with self.subTest(flags):
                self.suite(2, *flags)
                self.assertIn("error:", self.errors)
        self.assertEqual(self.calls(), [])


class WithRealPrograms(SuiteTest):
    def test_the_footprint_is_measured(self):
        self.bin = self.built
        variables = {"PATH": os.environ["PATH"], "WARPVERBS_PORTS": "25791-25890"}
        groups = self.suite(0, "--only", "footprint", "--quick", "--strict", **variables)
        self.assertIsNotNone(groups["footprint"]["targets"][0]["value"])

    def test_the_socket_floor_counts_payload_only(self):
        command = [self.built / "socket_floor", "--json", "--milliseconds", "50"]
        latency, small, large = json.loads(subprocess.check_output(command))["results"]
        self.assertTrue(0 < latency["p50_us"] <= latency["p99_us"])
        for row, payload in ((small, 64), (large, 4096)):
            self.assertAlmostEqual(row["gb_per_s"], row["mops"] * payload / 1e3, places=3)
            self.assertGreater(row["cpu_seconds"], 0)


if __name__ == "__main__":
    SuiteTest.built = Path(sys.argv.pop(1)).resolve()
    unittest.main(verbosity=2)
