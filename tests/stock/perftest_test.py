"""perftest, between two processes. WARPVERBS_TEST_THOROUGH=1 tries each flag with each program."""

import os
import re

from stock import StockTest, main

VERBS = ("send", "write", "read", "atomic")


class Perftest(StockTest):
    def check(self, case: str) -> None:
        # -F, since a loaded machine spoils its estimate of the clock rate.
        command = f"{case} -F -n 20 -p {{port}}"
        output = self.pair(command, f"{command} 127.0.0.1")
        sizes = re.findall(r"(?m)^ (\d+) +\d+ +[\d.]+", output)
        self.assertEqual(len(sizes), 23 if " -a" in case else 1, output)

    def test_bandwidth_and_latency(self) -> None:
        # It spins for a fifth of a second at each size to time the clock, so -a is slow.
        cases = ["ib_write_bw -a", "ib_send_bw -c UD -R", "ib_write_bw -c UC", "ib_send_lat -e"]
        cases += [f"ib_{verb}_{rest}" for verb in VERBS for rest in ("bw -b -q 4", "bw -R", "lat")]
        if os.environ.get("WARPVERBS_TEST_THOROUGH") == "1":
            # Atomics have one size.
            cases += [f"ib_{verb}_{kind} -a" for verb in VERBS[:3] for kind in ("bw", "lat")]
            others = ("bw", "bw -b", "bw -q 4", "bw -R -q 4", "lat -R")
            cases += [f"ib_{verb}_{rest}" for verb in VERBS for rest in others]
            cases += ["ib_send_bw --use-srq"]
        self.check_all(self.check, cases, 3)


if __name__ == "__main__":
    main({"ib_write_bw": "perftest"})
