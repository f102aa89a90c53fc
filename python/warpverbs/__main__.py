"""The `warpverbs` command, which the package carries."""

import os
import signal
import sys
from pathlib import Path


def _keep_own_libstdcxx() -> None:
    """The drop-in would load the system's first, which is too old for conda's PyTorch."""
    own = Path(sys.base_prefix, "lib", "libstdc++.so.6")
    if own.exists() and not set(str(own)) & set(" :$"):
        os.environ["LD_PRELOAD"] = ":".join(filter(None, [os.environ.get("LD_PRELOAD"), str(own)]))


def main() -> None:
    program = Path(__file__).with_name("bin") / "warpverbs"
    if not program.exists():
        sys.exit(
            "warpverbs: this package was built without the command. Install libcli11-dev and "
            "nlohmann-json3-dev, and build it again."
        )
    # Python ignores these two, and the command and its children would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if sys.argv[1:2] == ["run"]:
        _keep_own_libstdcxx()
    os.execv(program, ["warpverbs", *sys.argv[1:]])


if __name__ == "__main__":
    main()
