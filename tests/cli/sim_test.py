"""`warpverbs sim`: its flags, and its three forms of output."""

import json
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from support import Done, ProgramTest, main

SHORT = "incast --warm-up 1ms --duration 1ms"
REFUSED = {
    "": "name a scenario",
    "incats": "incast, all-to-all, rails",
    "incast --senders 0": "from 1 to 512",
    "incast --senders 19-2": "backwards",
    "incast --senders ,": "--senders",
    "incast --senders 1-100": "200 runs",
    "incast --hosts 4": "only to all-to-all",
    "rails --senders 4": "only to incast",
    "incast --link-rate 40": "40Gb/s",
    "incast --link-rate 5GB/s": "bytes",
    "incast --link-rate nanG": "out of range",
    "incast --bottleneck 1k": "from 10Mb/s",
    "incast --duration 0": "--duration",
    "incast --duration 10min": "billion packets",
    "incast --mtu 1500": "256, 512",
    "incast --ecn-min 1M": "above --ecn-max",
    "incast --loss 50%": "at most 20%",
    "incast --pfc off --pfc-headroom 1k": "--pfc on",
    "incast --congestion-control cubic": "dcqcn, dcqcn-scaled, none",
    "incast --svg /no/such/folder/plot.svg": "cannot write",
    "rails --rails 9": "from 1 to 8",
    "rails --recovery go-back-n": "selective repeat",
    "all-to-all --hosts 1024 --rounds-at-once 64": "--rounds-at-once",
    "all-to-all --hosts 128 --size 1G": "--size or --hosts",
}


class SimTest(ProgramTest):
    def sim(self, flags: str, *more: str) -> Done:
        return self.warpverbs("sim", *flags.split(), *more)

    def test_refuses_what_is_wrong_or_too_much(self) -> None:
        for flags, words in REFUSED.items():
            with self.subTest(flags):
                self.assert_refused(self.sim(flags), words)

    def test_reads_values_as_people_type_them(self) -> None:
        for rate in ("2.5G", "2.5Gb/s", "2500 Mbit/s", "2.5gbps"):
            done = self.sim(f"{SHORT} --json", "--link-rate", rate, "--ecn-max", "100 KB")
            settings = json.loads(self.output_of(done))["settings"]
            self.assertEqual((settings["link_gbit_per_s"], settings["ecn_max"]), (2.5, 102400))

    def test_takes_the_words_of_the_settings(self) -> None:
        done = self.sim(f"{SHORT} --recovery selective --congestion-control off --json")
        self.assertEqual([row["congestion_control"] for row in self.results_of(done)], ["none"])

    def test_a_range_runs_with_and_without_dcqcn(self) -> None:
        rows = self.results_of(self.sim(f"{SHORT} --senders 2-4 --buffer 1M --json"))
        self.assertEqual(
            [(row["congestion_control"], row["senders"]) for row in rows],
            [(control, senders) for control in ("dcqcn", "none") for senders in (2, 3, 4)],
        )
        for row in rows:
            self.assertAlmostEqual(sum(row["sender_gbit_per_s"]), row["goodput_gbit_per_s"])
            self.assertEqual(row["pauses"] > 0, row["congestion_control"] == "none")

    def test_the_table_shows_what_the_json_holds(self) -> None:
        for scenario, endpoints in (("all-to-all", 16), ("rails", 2)):
            flags = f"{scenario} --hosts 2 --size 100k --congestion-control none"
            (row,) = self.results_of(self.sim(flags, "--json"))
            self.assertEqual(row["whole_run"]["spine_bytes"] > 0, scenario == "all-to-all")
            table = self.output_of(self.sim(flags))
            self.assertRegex(table, rf"\n +{endpoints} +none .* {100 * row['link_use']:.1f}% ")

    def test_the_plot_has_each_sender_their_sum_and_the_queue(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "<a> & b.svg"
            self.output_of(self.sim(f"{SHORT} --senders 3", "--svg", str(path)))
            curves = ElementTree.parse(path).findall(".//{*}polyline")
        self.assertEqual(len(curves), 2 * (3 + 1 + 1))
        for curve in curves:
            self.assertRegex(curve.attrib["points"], r"^([\d.]+,[\d.]+ ){200,}$")


if __name__ == "__main__":
    main()
