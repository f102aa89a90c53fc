"""The installed tree, moved elsewhere, as users meet it. Usage: install_test.py BUILD_DIR SUITE"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "docs"))
from manual import ROOT, write_tutorial

BUILD = Path(sys.argv[1])
CACHE = dict(re.findall(r"^(\w+):\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE))
CMAKE = CACHE["CMAKE_COMMAND"]
ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.startswith("WARPVERBS_")} | {
    "CUDA_VISIBLE_DEVICES": "",
    "WARPVERBS_DEVICE": "none",
    "WARPVERBS_PORTS": "24791-24990",
    "WARPVERBS_PEER_TIMEOUT": "30s",
}
MPI_PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(mine C CXX)
find_package(warpverbs REQUIRED COMPONENTS ${WANTED})
add_executable(mine mine.c)
target_link_libraries(mine warpverbs::mpi)
"""
MPI_PROGRAM = """
#include <warpverbs/mpix.h>
int main(void) { return MPIX_Enqueue_start(MPIX_QUEUE_NULL); }
"""


def run(*command, status=0, **changes):
    done = subprocess.run(
        command, env=ENVIRONMENT | changes, capture_output=True, text=True, check=False, timeout=250
    )
    if done.returncode != status:
        raise AssertionError(f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout + done.stderr


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            print(f"skipped: there is no {program}")
            sys.exit(77)


class Installed(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        run(CMAKE, "--install", BUILD, "--prefix", self.folder / "first")
        self.prefix = (self.folder / "first").rename(self.folder / "moved here")
        self.libraries = self.prefix / CACHE["CMAKE_INSTALL_LIBDIR"]


class Project(Installed):
    def configure(self, *options, status=0):
        prefixes = f"-DCMAKE_PREFIX_PATH={self.prefix};{CACHE.get('CMAKE_PREFIX_PATH', '')}"
        places = ("-S", self.folder, "-B", self.folder / "build", prefixes)
        return run(CMAKE, *places, *options, status=status, CXX=CACHE["CMAKE_CXX_COMPILER"])

    def test_the_tutorial_builds_and_greets(self):
        write_tutorial(self.folder)
        nvcc = CACHE.get("WARPVERBS_USABLE_NVCC", "")
        self.configure(f"-DCMAKE_CUDA_COMPILER={nvcc}")
        run(CMAKE, "--build", self.folder / "build")
        job = {"WARPVERBS_WORLD_SIZE": "2", "WARPVERBS_RENDEZVOUS": "127.0.0.1"}
        both = 'WARPVERBS_RANK=0 "$0" & WARPVERBS_RANK=1 "$0" && wait $!'
        said = run(
            "sh", "-c", both, self.folder / "build/hello", WARPVERBS_JOB=str(os.getpid()), **job
        )
        self.assertIn("rank 0 got: hello from rank 1\n", said)
        self.assertIn("rank 1 got: hello from rank 0\n", said)
        if nvcc:  # It sees no GPU here.
            self.assertRegex(run(self.folder / "build/ring", status=1), "CUDA")

    def test_pkg_config_gives_the_flags(self):
        require("pkg-config")
        write_tutorial(self.folder)
        path = str(self.libraries / "pkgconfig")
        flags = shlex.split(
            run("pkg-config", "--cflags", "--libs", "warpverbs", PKG_CONFIG_PATH=path)
        )
        hello = self.folder / "hello"
        flags += ["-Xlinker", f"-rpath={self.libraries}"]
        run(CACHE["CMAKE_CXX_COMPILER"], "-std=c++20", f"{hello}.cpp", "-o", hello, *flags)
        self.assertEqual(run(hello), "rank 0 got: hello from rank 0\n")

    def test_a_c_program_links_the_mpi_component_and_no_other(self):
        (self.folder / "CMakeLists.txt").write_text(MPI_PROJECT)
        (self.folder / "mine.c").write_text(MPI_PROGRAM)
        self.assertIn("no component 'nccl'", self.configure("-DWANTED=nccl", status=1))
        if not (self.libraries / "libwarpverbs-mpi.a").exists():
            self.assertIn("built without MPI", self.configure("-DWANTED=mpi", status=1))
            return
        self.configure("-DWANTED=mpi")
        run(CMAKE, "--build", self.folder / "build")
        self.assertRegex(run("nm", self.folder / "build/mine"), r" T MPI_Wait\n")


class Exports(Installed):
    def symbols(self, *arguments):
        lines = run("nm", "--demangle", "--defined-only", *arguments).splitlines()
        return [(line[17], line[19:]) for line in lines if re.match(r"\w{16} [B-Z] ", line)]

    def test_the_library_exports_all_of_the_public_api_and_no_layer(self):
        library = self.libraries / "libwarpverbs.so"
        self.assertRegex(run("readelf", "-d", library), r"soname: \[libwarpverbs\.so\.\d+\.\d+\]")
        versions = dict(name.split("@@") for _, name in self.symbols("--dynamic", library))
        public = {name for name, version in versions.items() if version != "WARPVERBS_PRIVATE"}
        self.assertEqual(len(versions) - len(public), 7)  # docs/building.md gives the number.
        in_a_layer = re.compile(r"wv::[a-z_]+::")
        self.assertEqual([n for n in public if in_a_layer.match(n) or "wv::" not in n], [])
        layers = [*BUILD.glob("src/libwv_*.a"), *BUILD.glob("libwv_*.a")]
        defined = {n for kind, n in self.symbols(*layers) if kind == "T" and n.startswith("wv::")}
        self.assertIn("wv::World::barrier()", defined)
        self.assertEqual({name for name in defined if not in_a_layer.match(name)} - public, set())

    def test_nothing_looks_for_libraries_in_the_current_folder(self):
        for tree in (self.prefix, BUILD):
            for file in [tree / "bin/warpverbs", *tree.glob("lib*/**/*.so*")]:
                for path in re.findall(r"path: \[(.*)\]", run("readelf", "-d", file)):
                    self.assertNotIn("", path.split(":"), file)


class Command(Installed):
    def complete(self, line):
        script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                    _warpverbs; echo "${COMPREPLY[*]}" """
        source = self.prefix / "share/bash-completion/completions/warpverbs"
        return run(
            "bash", "-c", script, source, self.prefix / "bin/warpverbs", *line.split(" ")
        ).split()

    def test_it_finds_its_drop_in(self):
        if "ibverbs" not in " ".join(path.name for path in BUILD.glob("lib/warpverbs/*")):
            self.skipTest("this build has no drop-in")
        maps = run(self.prefix / "bin/warpverbs", "run", "--", "cat", "/proc/self/maps")
        self.assertIn(f"{self.libraries}/warpverbs/libibverbs.so.1", maps)
        self.assertNotIn(str(BUILD), maps)

    def test_bash_completes_commands_flags_and_choices(self):
        for line, words in {
            "in": ["info"],
            "perf --ver": ["--verify"],
            "perf --memory ": ["host", "gpu"],
            "perf --path = r": ["roce"],
            "perf --size ": [],
            "perf --json write": ["write-bw", "write-lat"],
            "sim ": ["incast", "all-to-all", "rails"],
            "run -- mkfif": ["mkfifo"],
        }.items():
            with self.subTest(line):
                self.assertEqual(set(self.complete(line)), set(words))


class Deb(unittest.TestCase):
    def test_the_makefile_asks_only_for_groups_of_packages_that_exist(self):
        script = (ROOT / "scripts/install-packages").read_text()
        known = re.search(r"=~ \^\((library.*)\)\$", script)[1].split("|")
        asked = re.findall(r"install-packages ([a-z ]+)", (ROOT / "Makefile").read_text())
        self.assertIn("deb", " ".join(asked))
        self.assertLessEqual(set(" ".join(asked).split()), set(known))

    def test_it_names_its_needs_and_its_command_runs(self):
        require("dpkg-deb", "dpkg-shlibdeps", "file")
        with tempfile.TemporaryDirectory() as folder:
            run(CACHE["CMAKE_CPACK_COMMAND"], "--config", BUILD / "CPackConfig.cmake", "-B", folder)
            (deb,) = Path(folder).glob("warpverbs_*.deb")
            needs = run("dpkg-deb", "--field", deb, "Depends")
            self.assertIn("libstdc++6", needs)
            self.assertNotRegex(needs, "cuda|nvidia|libibverbs|mpi")
            run("dpkg-deb", "--extract", deb, folder)
            version = run("dpkg-deb", "--field", deb, "Version")
            self.assertEqual(
                run(f"{folder}/usr/bin/warpverbs", "--version"), f"warpverbs {version}"
            )
            self.assertTrue(Path(folder, "usr/include/warpverbs/device.hpp").exists())


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]])
