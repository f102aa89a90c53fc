"""Compiles the manual's C and C++ in a user's CMake project, which names no language standard.

Usage: code_test.py CMAKE [CMAKE_OPTION...]
"""

import json
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from manual import PAGES, ROOT, blocks

PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(mine CXX CUDA)
add_subdirectory("${WARPVERBS}" warpverbs)
add_library(mine mine.cu)
target_link_libraries(mine warpverbs::warpverbs warpverbs::mpi)
"""
SURROUNDINGS = Path(__file__).with_name("surroundings.cu.in").read_text()
# The tutorial's are whole programs, which the tests of the installed tree build and run.
FRAGMENTS = {
    f"{page.stem}.{number}": code
    for page in PAGES
    if page.stem != "tutorial"
    for number, code in enumerate(blocks(page, "c", "cpp"), 1)
}


class Code(unittest.TestCase):
    def succeeds(self, command, **options):
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)

    def test_every_block_has_its_surroundings(self):
        self.assertCountEqual(re.findall(r'#include "(\S+\.\d+)"', SURROUNDINGS), FRAGMENTS)

    def test_they_compile_with_add_subdirectory(self):
        with tempfile.TemporaryDirectory() as folder:
            files = {"CMakeLists.txt": PROJECT, "mine.cu": SURROUNDINGS, **FRAGMENTS}
            for name, text in files.items():
                Path(folder, name).write_text(text)
            options = [f"-DWARPVERBS={ROOT}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
            self.succeeds([*sys.argv[1:], *options, "-S.", "-Bbuild"], cwd=folder)
            # Only the user's file, since the library would take minutes.
            commands = json.loads(Path(folder, "build/compile_commands.json").read_text())
            (mine,) = (each for each in commands if each["file"].endswith("mine.cu"))
            self.succeeds(["sh", "-c", mine["command"]], cwd=mine["directory"])


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
