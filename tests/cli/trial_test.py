"""WARPVERBS_FAULTS and WARPVERBS_CAPTURE, on programs that use the library."""

import re
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

from subject import SubjectTest
from support import main

PACKETS_IN_A_WRITE = 256


class Trials(SubjectTest):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.capture = self.folder / "all.pcap"

    def frames(self, file: Path) -> list[bytes]:
        """Every record must be whole, and hold IPv4."""
        data, at, frames = file.read_bytes(), 24, []
        while at < len(data):
            (size,) = struct.unpack_from("I", data, at + 8)
            frames.append(data[at + 16 : at + 16 + size])
            self.assertEqual(frames[-1][12:15], b"\x08\x00\x45")
            at += 16 + size
        self.assertEqual(at, len(data))
        return frames

    def write_once(self, **changes: str) -> str:
        subject = self.subject(**changes)
        subject.tell("write")
        return subject.end()

    def test_both_nics_of_a_program_with_settings_of_its_own_are_captured(self) -> None:
        self.assertEqual(self.write_once(WARPVERBS_CAPTURE=str(self.capture)), "")
        full = [frame for frame in self.frames(self.capture) if frame.count(b"x") >= 4096]
        self.assertGreaterEqual(len(full), 2 * PACKETS_IN_A_WRITE)

    def test_a_later_process_adds_to_a_capture_that_was_cut_and_says_so(self) -> None:
        self.write_once(WARPVERBS_CAPTURE=str(self.capture))
        self.capture.write_bytes(self.capture.read_bytes()[:1_000_000])
        kept = self.capture.read_bytes()[:990_000]
        errors = self.write_once(WARPVERBS_CAPTURE=str(self.capture))
        self.assertEqual(errors.count("adding to the packets in"), 1, errors)
        self.assertTrue(self.capture.read_bytes().startswith(kept))
        self.assertGreater(len(self.frames(self.capture)), 2 * PACKETS_IN_A_WRITE + 200)

    def test_a_file_that_is_no_capture_is_replaced_with_a_warning(self) -> None:
        self.capture.write_text("notes")
        self.assertIn("replaced", self.write_once(WARPVERBS_CAPTURE=str(self.capture)))
        self.assertTrue(self.frames(self.capture))

    def test_a_bad_value_stops_a_program_with_settings_of_its_own(self) -> None:
        for variable, value in (
            ("WARPVERBS_FAULTS", "lose=1%"),
            ("WARPVERBS_CAPTURE", "/no/such/folder"),
        ):
            with self.subTest(variable), self.assertRaisesRegex(AssertionError, variable):
                self.subject(b"", None, **{variable: value})

    def test_ranks_under_mpirun_lose_packets_and_share_a_capture_or_have_one_each(self) -> None:
        version = subprocess.run(
            ["env", "mpirun", "--version"], capture_output=True, text=True, check=False
        )
        if "Open MPI" not in version.stdout:
            self.skipTest("Open MPI is not installed")
        flags = "--allow-run-as-root --oversubscribe --bind-to none --host localhost -n 3"
        for name, files in (("all.pcap", 1), ("rank-%p.pcap", 3)):
            job = self.start(
                [
                    "/usr/bin/env",
                    "mpirun",
                    *flags.split(),
                    str(self.bin_dir / "world_rank"),
                    "1048576",
                ],
                WARPVERBS_FAULTS="drop=5%",
                WARPVERBS_CAPTURE=str(self.folder / name),
                OMPI_MCA_oob_tcp_if_include="lo",
                PRTE_MCA_oob_tcp_if_include="lo",
            )
            ranks = re.findall(r"port=(\d+) .* resent=(\d+)", self.output_of(self.finish(job)))
            self.assertEqual([int(resent) > 0 for _, resent in ranks], [True] * 3)
            captures = list(self.folder.glob(name.replace("%p", "*")))
            self.assertEqual(len(captures), files)
            for capture in captures:
                ports = {int.from_bytes(frame[36:38], "big") for frame in self.frames(capture)}
                self.assertLessEqual({int(port) for port, _ in ranks}, ports)


if __name__ == "__main__":
    main()
