"""The suite's parsers, statistics, verdicts and reports."""

import contextlib
import io
import sys
import unittest
from pathlib import Path
from xml.etree import ElementTree

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench" / "suite"))
import parsers
from model import Entry, FailedError, Pick, Plan, Sample, Target, Trial
from pairs import Reading, busy_cores
from plots import plot
from schedule import Group, run_groups
from summary import gain, judge, summarise
from tables import table

# As perftest 4.5 and UCX 1.13 print them.
RATE = """ #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]
 64         1802240          0.00               109.99 \t\t   1.801997
-------------------------------------------------------------------------------
"""
LATENCY = (
    " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    "
    "t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec] \n"
    " 8       5000          8.33           4092.25      15.57    \t       28.22       \t160.83 "
    "\t\t172.51  \t\t3950.03\n"
)
UCX = """iterations,99.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr
5000,4822.686,4312.252,194.791,0.00,0.04,232,5134
"""


def rows_of(unit, **values):
    """`ours`, `tuned` and `peer` are lists of the values of their runs."""
    entries = {
        "ours": Entry("case", "warpverbs", "ours", unit),
        "tuned": Entry("case", "warpverbs", "ours", unit, "-x", tuned=True),
        "peer": Entry("case", "peer", "peer", unit),
    }
    return summarise([Sample(entries[who], v, True) for who in values for v in values[who]])


class Parsers(unittest.TestCase):
    def test_each_figure_comes_from_its_column(self):
        self.assertAlmostEqual(parsers.perftest_rate(RATE), 1_801_997)
        self.assertEqual(parsers.perftest_latency(LATENCY), (28.22, 15.57, 172.51))
        self.assertEqual(parsers.ucx_figures(UCX), (4822.686, 194.791, 5134))
        self.assertEqual(
            parsers.idle_percent("Idle: 2.500 ms of CPU and 1 wake-up(s) in 1 s"), 0.25
        )

    def test_output_that_is_cut_or_absent_is_a_failure(self):
        for parse, text in (
            (parsers.perftest_rate, RATE.replace("1.801997", "-nan")),
            (parsers.perftest_latency, LATENCY[:-20]),
            (parsers.ucx_figures, UCX.splitlines()[0]),
            (parsers.idle_percent, ""),
            (parsers.rows_of, '{"results": []}'),
            (parsers.rows_of, '{"results": [{"a": 1}'),
        ):
            with self.subTest(text), self.assertRaises(FailedError):
                parse(text)


class Statistics(unittest.TestCase):
    def test_a_row_has_the_medians_of_its_runs(self):
        entry = Entry("case", "warpverbs", "ours", "M/s")
        runs = [(4, True, 2, 0.5), (1, False, 2, 0.125), (10, True, None, 1)]
        (row,) = summarise([Sample(entry, *run) for run in runs])
        self.assertEqual((row.value, row.spread, row.cores), (4, 2.25, 2))
        self.assertEqual((row.cpu_seconds_per_gb, row.p99_us, row.verified), (10, None, False))

    def test_a_gain_above_one_is_a_win_for_rates_and_for_times(self):
        for unit, expected in (("GB/s", 0.25), ("us", 4)):
            rows = rows_of(unit, ours=[2], peer=[8])
            self.assertEqual([gain(row, rows, "peer") for row in rows], [expected, None])
            self.assertIsNone(gain(rows[0], rows, "floor"))

    def test_cpu_counts_only_while_traffic_flows(self):
        sent = [7, 7, 8, 300, 600, 900, 1200, 1207, 1207]
        cpu = [0, 5, 10, 12, 14, 16, 18, 23, 28]
        readings = [Reading(time, cpu[time], sent[time]) for time in range(len(sent))]
        self.assertEqual(busy_cores(readings), 2)
        self.assertIsNone(busy_cores(readings[:2]))


class Verdicts(unittest.TestCase):
    def test_a_figure_on_the_bound_meets_it_unless_it_must_be_below(self):
        rows = rows_of("us", ours=[6], peer=[3])
        for relation, bound, outcome in (
            (">=", 2, "met"),
            (">=", 2.01, "missed"),
            ("<=", 2, "met"),
            ("<=", 1.99, "missed"),
            ("<", 2, "missed"),
        ):
            target = Target("", Pick("case"), relation, bound, Pick("case", ["peer"]))
            self.assertEqual(judge(target, rows).outcome, outcome)

    def test_the_best_row_counts_and_a_tuned_one_only_if_allowed(self):
        for unit, tuned, value in (("GB/s", True, 5), ("GB/s", False, 3), ("us", True, 3)):
            target = Target("", Pick("case", tuned=tuned), ">=", 1)
            self.assertEqual(judge(target, rows_of(unit, ours=[3], tuned=[5])).value, value)

    def test_nothing_is_met_against_a_peer_that_did_not_run(self):
        target = Target("", Pick("case"), ">=", 1, Pick("case", ["peer", "absent"]))
        verdict = judge(target, rows_of("GB/s", ours=[9], peer=[1]))
        self.assertEqual((verdict.outcome, verdict.basis), ("not measured", "no figure for absent"))


class Schedule(unittest.TestCase):
    def run_with(self, values, budget):
        entry = Entry("case", "warpverbs", "ours", "GB/s")
        group = Group("", "", Plan([Trial("t", lambda: [Sample(entry, v, True) for v in values])]))
        with contextlib.redirect_stderr(io.StringIO()):
            return group, run_groups([group], 3, budget, lambda: None)

    def test_the_budget_stops_further_repeats_but_never_the_first(self):
        for budget, repeats in ((-1, 1), (1000, 3)):
            group, made = self.run_with([1], budget)
            self.assertEqual((made, len(group.samples)), (repeats, repeats))

    def test_a_setting_that_takes_the_lead_later_is_repeated(self):
        def trial(setting, values):
            entry = Entry("case", "peer", "peer", "GB/s", setting)
            return Trial(setting, lambda: [Sample(entry, values.pop(0), True)], candidate=True)

        group = Group("", "", Plan([trial("lucky", [9, 1, 1, 1]), trial("steady", [6] * 4)]))
        with contextlib.redirect_stderr(io.StringIO()):
            run_groups([group], 4, 1000, lambda: None)
        self.assertEqual([sample.value for sample in group.samples], [9, 6, 1, 6, 6])

    def test_an_impossible_figure_or_none_is_a_failure(self):
        for values in ([], [0], [1, float("nan")], [float("inf")]):
            group, _ = self.run_with(values, 1000)
            self.assertEqual((list(group.failed), group.samples), (["t"], []))


class Text(unittest.TestCase):
    def test_stays_text_in_a_plot(self):
        words = '</text><script>&"'
        rows = summarise([Sample(Entry(words, "a\x01", "ours", "us", words), 1, True)])
        picture = ElementTree.fromstring(plot(words, rows))
        self.assertEqual(sum(words in (part.text or "") for part in picture), 3)

    def test_stays_in_its_cell_of_a_table(self):
        lines = table(["A", "Empty"], [["x|y\n<b>", ""]])
        self.assertEqual(lines[2:], [r"| x\|y \<b> |", ""])


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1], verbosity=2)
