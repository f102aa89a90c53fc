"""What the manual names must exist. Usage: words_test.py WARPVERBS_COMMAND"""

import re
import subprocess
import sys
import unittest

from manual import PAGES, ROOT, blocks


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


class Words(unittest.TestCase):
    def test_links_lead_somewhere(self):
        for page in PAGES:
            for path, anchor in re.findall(r"\]\((?!http)([^)# ]*)#?([^) ]*)\)", prose(page)):
                with self.subTest(page=page.name, link=f"{path}#{anchor}"):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    if anchor:
                        self.assertIn(anchor, anchors(target))

    def test_the_readme_lists_every_page(self):
        for page in PAGES[1:]:
            self.assertIn(f"(docs/{page.name})", PAGES[0].read_text())

    def test_commands_take_the_flags_shown(self):
        lines = "".join(code for page in PAGES for code in blocks(page, "sh"))
        commands = re.findall(r"\bwarpverbs (?!run)([a-z]+)([^#|&\n]*)", lines)
        self.assertTrue(commands)
        for command, rest in commands:
            known = subprocess.check_output([sys.argv[1], command, "--help"], text=True)
            self.assertIn(f"warpverbs {command}", known)
            for flag in re.findall(r" (--[a-z-]+)", rest):
                self.assertRegex(known, rf"{flag}\s", f"warpverbs {command}{rest}")

    def test_variables_are_known_to_the_sources(self):
        folders = ("src", "cli", "cmake", "compat", "tests", "python")
        files = [file for folder in folders for file in (ROOT / folder).rglob("[!.]*")]
        sources = b"".join(f.read_bytes() for f in [*files, ROOT / "CMakeLists.txt"] if f.is_file())
        for name in {name for p in PAGES for name in re.findall(r"WARPVERBS_(\w+)", p.read_text())}:
            forms = (f"WARPVERBS_{name}", f'"{name}"', f'"{name.lower()}"')
            self.assertTrue(any(form.encode() in sources for form in forms), name)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
