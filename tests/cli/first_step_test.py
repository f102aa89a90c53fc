"""The verdicts of bench/first_step.py, given stand-ins that print fixed figures."""

import json
import sys
import tempfile
from pathlib import Path

from support import Done, ProgramTest, Row, main

SCRIPT = Path(__file__).resolve().parents[2] / "bench" / "first_step.py"
SKELETON: list[Row] = [
    {"test": "write-lat", "size": 16, "queues": 1, "mean_us": 8},
    {"test": "write-bw", "size": 64, "queues": 1, "mops": 9},
    {"test": "write-bw", "size": 4096, "queues": 4, "gb_per_s": 6},
    {"test": "write-bw", "size": 4096, "queues": 4, "gb_per_s": 12},
    {"test": "write-bw", "size": 4096, "queues": 7, "gb_per_s": 18},
]
JUST_ENOUGH: Row = {"mean_us": 10, "gb_per_s": 9, "mops": 3, "verified": True}


class FirstStep(ProgramTest):
    def compare(self, ours: Row) -> Done:
        with tempfile.TemporaryDirectory(dir=self.bin_dir.parent) as folder:
            for name, rows in (("path_floor", SKELETON), ("warpverbs", [ours])):
                program = Path(folder, name)
                program.write_text(f"#!/bin/sh\necho '{json.dumps({'results': rows})}'\n")
                program.chmod(0o755)
            return self.finish(self.start([sys.executable, str(SCRIPT), folder, "--repeats=1"]))

    def test_figures_on_their_bounds_meet_the_targets(self) -> None:
        text = self.output_of(self.compare(JUST_ENOUGH))
        self.assertEqual(text.count(": met"), 3)
        self.assertRegex(text, r"any number of queues +18.00 +0.50")

    def test_a_figure_past_its_bound_is_a_miss(self) -> None:
        for metric, value in (("mean_us", 10.1), ("gb_per_s", 8.9), ("mops", 2.9)):
            with self.subTest(metric):
                done = self.compare(JUST_ENOUGH | {metric: value})
                self.assertEqual((done.returncode, done.stdout.count("MISSED")), (1, 1))

    def test_unverified_figures_do_not_count(self) -> None:
        done = self.compare(JUST_ENOUGH | {"verified": False})
        self.assertEqual((done.returncode, done.stdout.count("failed")), (2, 5))


if __name__ == "__main__":
    main()
