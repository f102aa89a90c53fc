"""Checks that the drop-in answers to every name and version that the system's libibverbs has."""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

SKIPPED = 77


def symbols_of_system_library() -> list[tuple[str, str]]:
    """The names with their default versions. The library is only read, never loaded."""
    cache = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True)
    found = re.search(r"libibverbs\.so\.1 .*=> (.*)", cache)
    if found is None:
        return []
    table = subprocess.check_output(["nm", "-D", "--defined-only", found[1]], text=True)
    return re.findall(r"(\w+)@@(\S+)", table)


def main() -> int:
    folder = Path(sys.argv[1])
    wanted = symbols_of_system_library()
    if not wanted:
        print("skipped: there is no libibverbs.so.1 to compare with")
        return SKIPPED
    # As NCCL does: the name with no number, and then each symbol by its version.
    library = ctypes.CDLL(str(folder / "libibverbs.so"))
    look_up = ctypes.CDLL(None).dlvsym
    look_up.restype = ctypes.c_void_p
    look_up.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p]
    missing = [
        f"{name}@{version}"
        for name, version in wanted
        if not (
            hasattr(library, name)
            if "PRIVATE" in version
            else look_up(library._handle, name.encode(), version.encode())
        )
    ]
    if not hasattr(library, "wv_interface_name"):
        missing.append("wv_interface_name, so this is not the drop-in")
    print(f"{len(wanted)} symbols, {len(missing)} missing", *missing, sep="\n")
    return 1 if missing else 0


if __name__ == "__main__":
    sys.exit(main())
