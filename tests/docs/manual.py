"""The manual's pages and code blocks. `manual.py FOLDER` writes the tutorial's files there."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [code for language, code in found if language in languages]


def write_tutorial(folder):
    """Each block's first line is a comment with its file's name."""
    for code in blocks(ROOT / "docs/tutorial.md", "cmake", "cpp"):
        Path(folder, code.split()[1]).write_text(code)


if __name__ == "__main__":
    write_tutorial(sys.argv[1])
