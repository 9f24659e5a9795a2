"""Every example in the README and the manual runs, and prints what its page shows. Every link leads somewhere.

TAPEFLOW_TEST_PAGES is a regular expression that chooses pages by their paths. With TAPEFLOW_TEST_FOLDER, the files
that the examples write are kept in that folder.
"""

import os
import re
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from project.manual import FENCED_BLOCK, outputs_agree, run_page, stale_pictures
from support.harness import ROOT, temporary_folder

ALL_PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [page for page in ALL_PAGES if re.search(os.environ.get("TAPEFLOW_TEST_PAGES", ""), str(page))]

LINK = re.compile(r"\]\((?!https?:)([^)\s]+)\)")
INLINE_CODE = re.compile(r"`[^`\n]*`")
HEADING = re.compile(r"^#+ (.*)$", re.MULTILINE)


def faults_of_page(page, parent_folder):
    folder = Path(tempfile.mkdtemp(prefix=f"{page.stem}-", dir=parent_folder))
    return run_page(page.read_text(), str(page.relative_to(ROOT)), folder) + stale_pictures(page, folder)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = HEADING.findall(FENCED_BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link."""
    prose = INLINE_CODE.sub("", FENCED_BLOCK.sub("", page.read_text()))
    for link in LINK.findall(prose):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    return [
        f"{target.name}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


class Manual(unittest.TestCase):
    maxDiff = None

    def test_every_example_prints_what_its_page_shows(self):
        self.assertTrue(PAGES)
        folder = os.environ.get("TAPEFLOW_TEST_FOLDER") or temporary_folder()
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            faults = [fault for found in pool.map(lambda page: faults_of_page(page, folder), PAGES) for fault in found]
        if faults:
            self.fail("\n".join(["", *faults]))

    def test_every_link_leads_somewhere(self):
        broken = {str(page.relative_to(ROOT)): broken_links(page) for page in PAGES}
        self.assertEqual({name: found for name, found in broken.items() if found}, {})

    def test_every_page_can_be_reached(self):
        linked = {target for page in ALL_PAGES for target, _ in links(page) if target != page}
        self.assertEqual([page.name for page in PAGES if page not in linked and page != ROOT / "README.md"], [])


class Checker(unittest.TestCase):
    """The checks above can fail."""

    def faults(self, text):
        return "\n".join(run_page(text, "page.md", temporary_folder()))

    def test_a_compiler_error_is_reported_at_its_line(self):
        page = "Text.\n\n```cpp\ntf::version();\ntf::no_such_function();\n```\n"
        self.assertRegex(self.faults(page), r"page\.md:5:\d+: error")

    def test_each_block_of_a_program_is_held_to_its_own_output(self):
        page = "```cpp\nint n = 2;\ntf::print(n);\n```\n{}```cpp continued\ntf::print(n + 1);\n```\n{}"
        two, three = "```output\n2\n```\n", "```output\n3\n```\n"
        self.assertEqual(self.faults(page.format(two, three)), "")
        self.assertIn("page.md:9: the page shows\n2\nbut the block prints\n3", self.faults(page.format(two, two)))
        self.assertIn("page.md:2: the page shows\nbut the block prints\n2", self.faults(page.format("", three)))

    def test_a_failure_has_to_be_shown(self):
        self.assertIn("ended with status 3", self.faults("```sh run\nexit 3\n```\n"))

    def test_numbers_agree_within_rounding(self):
        self.assertTrue(outputs_agree("loss [0.3172 2.]", "loss [0.3173  1.99999]"))
        self.assertTrue(outputs_agree("loss 0.31", "loss 0.335", tolerance=0.1))
        self.assertTrue(outputs_agree("took ... s, 3 steps", "took 1.5 s, 3 steps"))
        for shown, printed in [
            ("0.3172", "0.3175"),
            ("1e-09", "2e-09"),
            ("100000", "100001"),
            ("0.5", "0.6"),
            ("0.5", "-0.5"),
            ("0.5", "nan"),
            ("1 2", "1 2 3"),
            ("took ... s, 3 steps", "took 1.5 s, 4 steps"),
        ]:
            with self.subTest(shown):
                self.assertFalse(outputs_agree(shown, printed))

    def test_a_picture_has_to_match_what_the_code_draws(self):
        folder = temporary_folder()
        page = folder / "page.md"
        page.write_text("![A plot](images/plot.svg)\n")
        (folder / "images").mkdir()
        (folder / "images/plot.svg").write_text('<text x="10.0">loss</text>')
        for x, label, is_stale in [("10.4", "loss", False), ("15.0", "loss", True), ("10.0", "error", True)]:
            (folder / "plot.svg").write_text(f'<text x="{x}">{label}</text>')
            self.assertEqual(bool(stale_pictures(page, folder)), is_stale)

    def test_a_broken_link_is_found(self):
        page = temporary_folder() / "page.md"
        page.write_text("# A `tf::scan`\n[a](#a-tfscan) [b](#other) [c](gone.md) `[&](x)`\n")
        self.assertEqual(broken_links(page), ["page.md#other", "gone.md#"])


if __name__ == "__main__":
    unittest.main()
