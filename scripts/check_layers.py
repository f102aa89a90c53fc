"""Checks that each folder of src uses only the layers before it, and that the core has no I/O."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = [
    *["base", "wire", "cuda", "memory", "transport", "sim", "cm", "link"],
    *["nic", "gpu", "verbs", "local", "api", "world"],
    *["mpi", "packets", "storage"],
]
FEATURES = {"mpi", "packets", "storage"}
WITHOUT_IO = {"transport", "sim", "cm"}
INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)')

# These are handed packets and time. They may include only what is listed here, so that a
# socket, a thread or CUDA cannot arrive through a header that nobody thought to forbid.
TRANSPORT_INCLUDES = re.compile(
    r"(transport|sim|cm|wire|memory|warpverbs)/.*|base/(clock|fail|ip_address|prefetch|ring)\.hpp"
    r"|algorithm|array|bit|chrono|compare|concepts|cmath|cstddef|cstdint|cstring|deque|functional"
    r"|limits|map|memory|new|numeric|optional|ranges|set|span|string|string_view|tuple|type_traits"
    r"|queue|unordered_map|utility|variant|vector"
)
TRANSPORT_MAY_NOT_SAY = re.compile(
    r"::now\s*\(|\b(clock_gettime|gettimeofday|this_thread)\b|\bstd::(j?thread|mutex)\b"
)


def include_fault(layer: str | None, header: str) -> str | None:
    """`layer` is None for a public header."""
    folder = header.split("/")[0]
    if ".." in header.split("/"):
        return f"write {header} from the top of src or include"
    if folder in LAYERS and header.endswith(".hpp"):
        if layer is None:
            return f"a public header may not include {header}"
        if folder != layer and {folder, layer} <= FEATURES:
            return f"{layer} may not include {header}, which belongs to another feature"
        if LAYERS.index(folder) > LAYERS.index(layer):
            return f"{layer} may not include {header}, which is in a later layer"
    if layer in WITHOUT_IO and not TRANSPORT_INCLUDES.fullmatch(header):
        return f"{layer} may not include {header}; see TRANSPORT_INCLUDES"
    return None


def faults_in(path: Path, layer: str | None) -> Iterator[str]:
    for number, line in enumerate(path.read_text().splitlines(), start=1):
        code = line.split("//")[0]
        if (included := INCLUDE.match(code)) and (fault := include_fault(layer, included[1])):
            yield f"{path}:{number}: {fault}"
        if layer in WITHOUT_IO and TRANSPORT_MAY_NOT_SAY.search(code):
            yield f"{path}:{number}: {layer} has no clock and no threads"


def all_faults(root: Path) -> Iterator[str]:
    for path in sorted((root / "include").rglob("*.hpp")):
        yield from faults_in(path, None)
    for folder in sorted(path for path in (root / "src").iterdir() if path.is_dir()):
        if folder.name not in LAYERS:
            yield f"{folder}: give this folder its place in LAYERS"
            continue
        for path in sorted(folder.rglob("*")):
            if path.suffix in {".cpp", ".hpp", ".cu", ".cuh"}:
                yield from faults_in(path, folder.name)


def main() -> int:
    faults = list(all_faults(Path(__file__).resolve().parent.parent))
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
