"""Runs clang-tidy on C++ and CUDA sources, as each of two configured build folders compiles them.

scripts/lint is the way to call it.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# The analyzer's default depth takes five times as long as all the other checks together.
ANALYZER = ["-Xclang", "-analyzer-config", "-Xclang", "mode=shallow,max-nodes=10000"]
FINDING = re.compile(r"^(?=\S.*: (?:error|warning): )", re.MULTILINE)


@dataclass(frozen=True)
class Unit:
    """What a build compiles in one go: a source, or a file that includes several."""

    file: Path
    flags: tuple[str, ...]


Units = dict[Path, Unit]


def cuda_flags(build: Path) -> list[str]:
    """Clang's pass for the GPU also parses the host code, so one pass sees both."""
    cache = (build / "CMakeCache.txt").read_text()
    found = re.search(r"^CUDAToolkit_BIN_DIR:\w+=(.*)$", cache, re.MULTILINE)
    toolkit = Path(found[1]).parent if found else Path("/usr/local/cuda")
    return [
        *["-xcuda", "--cuda-device-only", "--cuda-gpu-arch=sm_75", f"--cuda-path={toolkit}"],
        *["-nocudalib", "-Wno-unknown-cuda-version", f"-isystem{toolkit}/include/cccl"],
        # Without a version, clang turns a launch into a call that CUDA has dropped.
        *["-Xclang", "-target-sdk-version=12.0"],
    ]


def read_units(build: Path) -> Units:
    """Keeps only the flags that shape the parse, since clang does not know nvcc's others."""
    units: Units = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"]).resolve()
        command = re.sub(r"-isystem[ =]", "-isystem", entry["command"])
        flags = [word for word in shlex.split(command) if re.match(r"-(D|I|isystem|std=)", word)]
        # Without nvcc, some .cu files are compiled as plain C++.
        flags += cuda_flags(build) if " -x cu " in command else ["-xc++"]
        sources = [str(file)]
        if file.parent.name == "Unity":
            sources = re.findall(r'#include "(.*)"', file.read_text())
        for source in sources:
            units[Path(source).resolve()] = Unit(file, tuple(flags))
    return units


def variants(source: Path, with_cuda: Units, without_cuda: Units) -> list[Unit]:
    found = [units[source] for units in (with_cuda, without_cuda) if source in units]
    differs = re.search(r"#\s*if.*(HAVE_CUDA|NO_CUDA)", source.read_text())
    return found if differs else found[:1]


def tidy(tool: str, unit: Unit, sources: list[Path]) -> list[str]:
    """Returns the findings. Most of the time goes to the headers, so the sources go together."""
    # By this name the analyzer knows that the included files are sources, and looks at them.
    # It lies among them, where the same .clang-tidy applies.
    folder = sources[0].parent
    with tempfile.NamedTemporaryFile("w", prefix=".UnifiedSource", dir=folder) as together:
        together.writelines(f'#include "{source}"  // NOLINT\n' for source in sources)
        together.flush()
        file = together.name if len(sources) > 1 else str(sources[0])
        command = [tool, "--quiet", file, "--"]
        result = subprocess.run(
            [*command, *unit.flags, *ANALYZER], capture_output=True, text=True, check=False
        )
    if result.returncode == 0:
        return []
    findings = [finding for finding in FINDING.split(result.stdout) if finding]
    return findings or [f"{sources[0]}: clang-tidy failed\n{result.stderr}"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", required=True)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("--with-cuda", type=Path, required=True)
    parser.add_argument("--without-cuda", type=Path, required=True)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()

    with_cuda, without_cuda = read_units(arguments.with_cuda), read_units(arguments.without_cuda)
    have_cuda = any("-xcuda" in unit.flags for unit in with_cuda.values())
    runs: dict[Unit, list[Path]] = {}
    seen: set[str] = set()
    for source in (file.resolve() for file in arguments.files if file.suffix in {".cpp", ".cu"}):
        found = variants(source, with_cuda, without_cuda)
        for unit in found:
            runs.setdefault(unit, []).append(source)
        if not found and have_cuda:
            print(f"{source}: error: no target compiles this file")
            seen.add(str(source))
        elif not found:
            print(f"{source}: not checked, since there is no usable nvcc")

    with ThreadPoolExecutor(arguments.jobs) as pool:
        for findings in pool.map(lambda run: tidy(arguments.tool, *run), runs.items()):
            for finding in findings:
                # A finding in a header comes back from every source that includes it.
                if (headline := finding.splitlines()[0]) not in seen:
                    seen.add(headline)
                    print(finding, end="", flush=True)
    print(f"clang-tidy: {len(runs)} runs, {len(seen)} findings")
    return 1 if seen or not runs else 0


if __name__ == "__main__":
    sys.exit(main())
