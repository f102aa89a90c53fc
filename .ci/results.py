"""Checks that a ctest run skipped the right tests, since ctest counts a skipped test as a pass."""

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def labels_of_tests(build: Path) -> dict[str, list[str]]:
    listing = subprocess.check_output(["ctest", "--test-dir", build, "--show-only=json-v1"])
    return {
        test["name"]: {each["name"]: each["value"] for each in test["properties"]}.get("LABELS", [])
        for test in json.loads(listing)["tests"]
    }


def outcome_of(case: ElementTree.Element) -> str:
    if case.get("status") == "run":
        return "passed"
    # ctest also files a missing program under <skipped>, with another message.
    skipped = case.find("skipped")
    on_purpose = skipped is not None and skipped.get("message", "").startswith("SKIP_")
    return "skipped" if on_purpose else "failed"


def allowed_outcomes(labels: list[str], unprivileged: bool) -> set[str]:
    if "privileged" in labels and unprivileged:
        return {"skipped"}
    return {"passed", "skipped"} if "gpu" in labels else {"passed"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder with ctest's results.xml")
    parser.add_argument("--unprivileged", action="store_true", help="the run was not root's")
    parser.add_argument("--tally", type=Path, required=True, help="gets a line of three counts")
    arguments = parser.parse_args()

    labels = labels_of_tests(arguments.build)
    counts: Counter[str] = Counter()
    for case in ElementTree.parse(arguments.build / "results.xml").iter("testcase"):
        name, outcome = case.attrib["name"], outcome_of(case)
        if outcome not in (allowed := allowed_outcomes(labels[name], arguments.unprivileged)):
            print(f"{name}: {outcome}, but must be {' or '.join(sorted(allowed))}")
            outcome = "failed"
        counts[outcome] += 1
    with arguments.tally.open("a") as tally:
        print(counts["passed"], counts["failed"], counts["skipped"], file=tally)
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
