"""What the scripts here share. Each is `python3 SCRIPT BIN_DIR [unittest arguments]`."""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any, NoReturn

TESTS = Path(__file__).resolve().parents[1]
sys.path += [str(TESTS / "cli"), str(TESTS / "hosts")]

from support import ProgramTest, main, take_bin_dir  # noqa: E402

__all__ = ["PacketsTest", "main", "skip", "take_bin_dir"]


class PacketsTest(ProgramTest):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory(prefix="warpverbs-")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def save(self, contents: bytes, name: str = "in.pcap") -> str:
        (self.folder / name).write_bytes(contents)
        return str(self.folder / name)

    def report(self, path: str, *flags: str) -> dict[str, Any]:
        done = self.warpverbs("packets", "--read", path, "--json", *flags)
        return json.loads(self.output_of(done))


def skip(reason: str, required_by: str = "") -> NoReturn:
    required = os.environ.get(required_by) == "1"
    print(f"{'failed' if required else 'skipped'}: {reason}")
    sys.exit(1 if required else 77)
