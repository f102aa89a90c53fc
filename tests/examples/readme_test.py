"""Compiles the README's code in a user's own CMake project, which names no language standard.

Usage: readme_test.py CMAKE [CMAKE_OPTION...]
"""

import json
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(mine CXX CUDA)
add_subdirectory("${WARPVERBS}" warpverbs)
add_library(mine mine.cu)
target_link_libraries(mine warpverbs::warpverbs)
"""
HEADERS = '#include "warpverbs/warpverbs.hpp"\n#include "warpverbs/device.hpp"\n'


class Readme(unittest.TestCase):
    def succeeds(self, command, **options):
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)

    def test_its_code_compiles_with_add_subdirectory(self):
        (code,) = re.findall(r"```cpp\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "CMakeLists.txt").write_text(PROJECT)
            Path(folder, "mine.cu").write_text(HEADERS + code)
            options = [f"-DWARPVERBS={ROOT}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
            self.succeeds([*sys.argv[1:], *options, "-S.", "-Bbuild"], cwd=folder)
            # Only the user's file, since the library would take minutes.
            commands = json.loads(Path(folder, "build/compile_commands.json").read_text())
            (mine,) = (each for each in commands if each["file"].endswith("mine.cu"))
            self.succeeds(["sh", "-c", mine["command"]], cwd=mine["directory"])


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
