"""perftest, between two processes. WARPVERBS_TEST_THOROUGH=1 runs `-a` with every program."""

import os
import re

from stock import StockTest, main

VERBS = ("send", "write", "read", "atomic")
ITERATIONS = 8


class Perftest(StockTest):
    def check(self, case: str) -> None:
        # -F, since a loaded machine spoils its estimate of the clock rate.
        command = f"{case} -F -n {ITERATIONS} -p {{port}}"
        output = self.pair(command, f"{command} 127.0.0.1")
        sizes = re.findall(r"(?m)^ (\d+) +\d+ +[\d.]+", output)
        self.assertEqual(len(sizes), 23 if " -a" in case else 1, output)

    def test_bandwidth_and_latency(self) -> None:
        cases = [f"ib_{verb}_bw {flags}" for verb in VERBS for flags in ("", "-b", "-R", "-q 4")]
        cases += [f"ib_{verb}_lat {flags}" for verb in VERBS for flags in ("", "-R")]
        cases += ["ib_send_bw -c UD -R", "ib_write_bw -c UC", "ib_send_lat -e"]
        # It spends a fifth of a second on each size, timing the clock. Atomics have one size.
        every_size = [f"ib_{verb}_{kind} -a" for verb in VERBS[:3] for kind in ("bw", "lat")]
        if os.environ.get("WARPVERBS_TEST_THOROUGH") != "1":
            every_size = ["ib_write_bw -a", "ib_read_lat -a"]
        self.check_all(self.check, every_size + cases, 10)


if __name__ == "__main__":
    main({"ib_write_bw": "perftest"})
