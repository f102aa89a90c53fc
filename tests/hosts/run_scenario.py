"""Usage: run_scenario.py RANK_PROGRAM MODULE SCENARIO

Runs one function of the module. It exits with 77 if this machine cannot, unless
WARPVERBS_TEST_REQUIRE_PRIVILEGED=1 makes that a failure.
"""

import importlib
import os
import sys

import scenarios
from jobs import Program
from network import Network, why_unavailable

SKIPPED = 77


def main(program: str, module: str, scenario: str) -> int:
    if reason := why_unavailable():
        required = os.environ.get("WARPVERBS_TEST_REQUIRE_PRIVILEGED") == "1"
        print(f"{'failed' if required else 'skipped'}: {reason}")
        return 1 if required else SKIPPED
    try:
        with Network() as network:
            getattr(importlib.import_module(module), f"test_{scenario}")(
                network, Program(os.path.abspath(program))
            )
    except scenarios.LauncherMissingError as missing:
        print(f"skipped: {missing} is not installed")
        return SKIPPED
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
