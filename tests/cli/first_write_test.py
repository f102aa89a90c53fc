"""The `first_write` example, with no GPU in sight."""

import re
import shutil

from support import Done, ProgramTest, main


class FirstWrite(ProgramTest):
    def assert_two_processes_moved_the_data(self, done: Done) -> None:
        text = self.output_of(done)
        self.assertEqual(len(set(re.findall(r"process (\d+)", text))), 2, text)
        self.assertIn("a CPU thread saw the signal, and every byte is right", text)
        self.assertEqual(len(re.findall(r"No usable GPU.*: \S", text)), 1, text)

    def test_it_starts_its_own_second_process(self) -> None:
        self.assert_two_processes_moved_the_data(self.finish(self.start(["first_write"])))

    def test_it_says_which_way_the_data_took(self) -> None:
        for path, words in (("auto", "over RoCEv2"), ("local", "on the local path")):
            done = self.finish(self.start(["first_write"], WARPVERBS_PATH=path))
            self.assertIn(words, self.output_of(done))

    def test_it_runs_as_two_ranks_of_mpirun(self) -> None:
        mpirun = shutil.which("mpirun")
        if mpirun is None:
            self.skipTest("mpirun is not installed")
        process = self.start(
            [mpirun, "-n", "2", str(self.bin_dir / "first_write")],
            OMPI_ALLOW_RUN_AS_ROOT="1",
            OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
            OMPI_MCA_rmaps_base_oversubscribe="1",
            PRTE_MCA_rmaps_default_mapping_policy=":oversubscribe",
        )
        self.assert_two_processes_moved_the_data(self.finish(process))

    def test_it_refuses_three_ranks(self) -> None:
        process = self.start(
            ["first_write"],
            WARPVERBS_RANK="0",
            WARPVERBS_WORLD_SIZE="3",
            WARPVERBS_RENDEZVOUS="127.0.0.1:0",
        )
        self.assert_refused(self.finish(process), "two ranks")

    def test_a_mistyped_setting_is_reported_once(self) -> None:
        process = self.start(["first_write"], WARPVERBS_TIMEUOT="1s")
        self.assert_refused(self.finish(process), "WARPVERBS_TIMEOUT")


if __name__ == "__main__":
    main()
