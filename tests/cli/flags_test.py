"""What `warpverbs` accepts on its command line, and how it refuses the rest."""

from support import ProgramTest, main

REFUSED = {
    "perf": "name a test",
    "perf wirte-bw": "write-bw, read-bw",
    "perf write-bw --sise 4": "--sise",
    "perf write-bw --size": "--size",
    "perf --size= write-bw": "value after --size=",
    "serve --nqn= first second": "value after --nqn=",
    "perf write-bw --size 4x": "--size",
    "perf write-bw --size 0": "--size",
    "perf write-bw --size=-1": "--size",
    "perf write-bw --size 3G": "--size",
    "perf write-bw --size ,": "--size",
    "perf write-bw --size 64-": "--size",
    "perf write-bw --size 4k-64": "backwards",
    "perf write-bw --size 1G --batch 512": "lower --size, --batch or --queues",
    "perf write-bw --queues 65": "--queues",
    "perf write-bw --iterations 0": "--iterations",
    "perf write-bw --iterations 1.5": "--iterations",
    "perf write-bw --iterations 10000000 --batch 512": "--iterations times --batch",
    "perf write-bw --from stream --scope warp": "apply only to --from kernel",
    "perf write-bw --from gpu": "cpu, kernel",
    "perf write-bw --from cpu --path verbs": "cannot take the verbs path",
    "perf write-bw --path tcp": "auto, roce, verbs, local",
    "perf write-bw --memory disk": "host, gpu",
    "perf write-bw --from kernel": "need a usable GPU",
    "perf write-bw --from cpu --memory gpu": "need a usable GPU",
    "perf write-bw --from cpu --scope warp": "only to --from kernel",
    "perf write-bw --scope grid": "thread, warp, block",
    "perf write-bw --warps 17": "--warps",
    "perf write-bw --run 64 --depth 8": "--depth 8",
    "perf write-bw --post single --run 4": "--run",
    "perf write-lat --post reserved": "bandwidth",
    "perf write-lat --warps 2": "--scope block",
    "perf write-lat --batch 2": "bandwidth",
    "perf write-lat --size 16 --signal none": "needs a signal",
    "perf read-bw --signal add": "only to write-bw",
    "perf send-lat --depth 1": "--depth",
    "perf atomic-lat --size 4": "8 bytes",
    "perf --preset fast": "gpunetio",
    "perf read-bw --preset gpunetio": "write-bw",
    "perf write-bw --listen --connect 127.0.0.1": "not both",
    "perf write-bw --from cpu --connect 127.0.0.1:99999": "--connect",
    "perf --listen 127.0.0.1:port": "--listen",
    "pref": "pref",
    "": "info, perf or run",
}


class Flags(ProgramTest):
    def test_bad_flags_get_one_line_that_names_the_fault(self) -> None:
        for command, words in REFUSED.items():
            with self.subTest(command):
                self.assert_refused(self.warpverbs(*command.split()), words)

    def test_values_may_have_any_letter_case_and_spaces(self) -> None:
        typed = {"--from": " CPU", "--memory": "Host ", "--path": " RoCE ", "--signal": "ADD"}
        typed |= {"--size": " 64 - 200, 4 KiB ,1.5k", "--queues": " 2 ", "--iterations": " 1"}
        flags = [word for pair in typed.items() for word in pair]
        rows = self.results_of(self.warpverbs("perf", " Write_BW", *flags, "--batch=2", "--json"))
        self.assertEqual([row["size"] for row in rows], [64, 128, 4096, 1536])
        self.assertEqual({(row["queues"], row["signal"]) for row in rows}, {(2, "add")})

    def test_a_mistyped_setting_is_refused_with_the_nearest_name(self) -> None:
        for command in ("info", "perf write-bw"):
            with self.subTest(command):
                done = self.warpverbs(*command.split(), WARPVERBS_ADRESS="127.0.0.1")
                self.assert_refused(done, "WARPVERBS_ADRESS", "WARPVERBS_ADDRESS")

    def test_a_bad_value_of_a_setting_is_refused(self) -> None:
        self.assert_refused(self.warpverbs("perf", "write-bw", WARPVERBS_MTU="1500"), "MTU", "1500")

    def test_help_lists_the_flags(self) -> None:
        text = self.output_of(self.warpverbs("perf", "--help"))
        for flag in ("--from", "--memory", "--path", "--size", "--verify", "--listen", "--preset"):
            self.assertIn(flag, text)

    def test_version_is_one_line(self) -> None:
        self.assertRegex(
            self.output_of(self.warpverbs("--version")), r"^warpverbs \d+\.\d+\.\d+\n$"
        )


if __name__ == "__main__":
    main()
