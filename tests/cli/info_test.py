"""`warpverbs info`."""

import json

from support import ProgramTest, Row, main


class Info(ProgramTest):
    def info(self, **changes: str) -> Row:
        document: Row = json.loads(self.output_of(self.warpverbs("info", "--json", **changes)))
        return document

    def test_the_default_path_is_roce_on_loopback_with_a_reason(self) -> None:
        path = self.info()["path"]
        self.assertEqual((path["name"], path["address"], path["mtu"]), ("roce", "127.0.0.1", 4096))
        self.assertNotEqual(path["reason"], "")

    def test_interfaces_come_with_their_roce_mtu(self) -> None:
        mtus = {each["address"]: each["roce_mtu"] for each in self.info()["interfaces"]}
        self.assertEqual(mtus["127.0.0.1"], 4096)

    def test_loopback_is_said_to_have_no_pfc(self) -> None:
        found = next(each for each in self.info()["interfaces"] if each["address"] == "127.0.0.1")
        self.assertEqual((found["pfc"], found["why_no_pfc"]), (None, "the driver reports none"))
        text = self.output_of(self.warpverbs("info"))
        self.assertRegex(text, r"127\.0\.0\.1 .* PFC: the driver reports none\n")

    def test_the_text_has_each_section_and_says_why_there_is_no_gpu(self) -> None:
        text = self.output_of(self.warpverbs("info"))
        for heading in ("GPUs", "Interfaces", "RDMA NICs", "Path"):
            self.assertIn(f"\n{heading}\n", text)
        self.assertIn(self.info()["machine"]["why_no_gpu"], text)

    def test_a_small_mtu_draws_advice(self) -> None:
        self.assertIn("WARPVERBS_MTU", str(self.info(WARPVERBS_MTU="1024")["advice"]))
        self.assertNotIn("MTU", str(self.info()["advice"]))

    def test_rmem_max_is_advised_only_when_it_cut_the_buffer(self) -> None:
        for asked in (128 << 10, 1 << 30):
            with self.subTest(asked):
                found = self.info(WARPVERBS_RECEIVE_BUFFER=str(asked))
                cut = found["path"]["receive_buffer"] < asked
                self.assertEqual(f"rmem_max={asked // 2}" in str(found["advice"]), cut)


if __name__ == "__main__":
    main()
