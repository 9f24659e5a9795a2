"""Every cpp block in the README and the manual compiles: as a whole program, or as statements inside a function."""

import re
import shlex
import textwrap
import unittest

from support.harness import COMPILER, ROOT, attempt, output

BLOCK = re.compile(r"^( *)```cpp *\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
INCLUDE = re.compile(r"^#include .*$", re.MULTILINE)


def translation_unit(pages):
    """One file for all blocks, since reading the headers is most of the cost. Errors point at the pages' own lines."""
    includes = ["#include <tapeflow/tapeflow.hpp>"]
    bodies = []
    for page, text in pages.items():
        for block in BLOCK.finditer(text):
            code = textwrap.dedent(block[2])
            line = text.count("\n", 0, block.start(2)) + 1
            includes += INCLUDE.findall(code)
            body = f'#line {line} "{page}"\n{INCLUDE.sub("", code)}'
            if not re.search(r"\bint main\(", code):
                body = f"namespace tf = tapeflow;\nvoid statements() {{\n{body}}}"
            bodies.append(f"namespace block{len(bodies)} {{\n{body}\n}}")
    return "\n".join(includes + bodies) + "\n"


def compile_errors(pages):
    flags = shlex.split(output("pkg-config", "--cflags", "fmt", "xtensor"))
    # -w, because a main() inside a namespace is an ordinary function that lacks its return.
    command = [COMPILER, "-std=c++20", "-fsyntax-only", "-w", "-I", ROOT / "include", *flags, "-x", "c++", "-"]
    result = attempt(*command, cwd=ROOT, stdin=translation_unit(pages))
    return result.stderr if result.returncode != 0 else ""


class Docs(unittest.TestCase):
    def setUp(self):
        paths = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/**/*.md"))]
        self.pages = {str(path.relative_to(ROOT)): path.read_text() for path in paths}

    def test_every_block_compiles(self):
        self.assertTrue(any(BLOCK.search(text) for text in self.pages.values()))
        if errors := compile_errors(self.pages):
            self.fail(errors)

    def test_a_faulty_block_is_reported_at_its_line(self):
        page = "Text.\n\n```cpp\ntf::version();\ntf::no_such_function();\n```\n"
        self.assertRegex(compile_errors({"page.md": page}), r"page\.md:5:\d+: error")


if __name__ == "__main__":
    unittest.main()
