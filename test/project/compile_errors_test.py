"""A mistake in a call to one of the library's templates gives one short error, which names the line and what to do.

The mistakes are in compile_errors.cpp, which each compiler reads once.
"""

import re
import shutil
import unittest
from pathlib import Path

from support.harness import COMPILER, ROOT, attempt

SOURCE = Path(__file__).with_name("compile_errors.cpp")
EXPECTATION = re.compile(r"\s*// error: (.*)")

# Compilers quote two lines of source for each place that they name, and Clang names more places than GCC.
# Newer versions of GCC also quote the calls that led to an error.
MAX_LINES = {"gcc 12": 10, "newer gcc": 13, "clang": 13}

# A line that leads up to an error or a note.
CONTEXT = re.compile(r"In file included from |\s+from \S+[,:]$|\S+: (In|At) |\S+:   \w")
QUOTED_SOURCE = re.compile(r" +\d* \|")  # Newer versions of GCC quote it in the context too.
ERROR = re.compile(r"\S+: (fatal )?error: ")


def expected_texts():
    """The text that the error for each faulty line must contain, by line number."""
    matches = enumerate(map(EXPECTATION.fullmatch, SOURCE.read_text().splitlines()), start=1)
    return {number + 1: match[1] for number, match in matches if match}


def family_of(compiler):
    if "clang" in attempt(compiler, "--version").stdout:
        return "clang"
    return "gcc 12" if attempt(compiler, "-dumpversion").stdout.startswith("12") else "newer gcc"


def split_into_errors(diagnostics):
    """The lines of each error, with its context and notes."""
    errors = []
    context = []
    for line in diagnostics.splitlines():
        if CONTEXT.match(line) or (context and QUOTED_SOURCE.match(line)):
            context.append(line)
        elif not line.endswith(" errors generated."):
            if ERROR.match(line) or not errors:
                errors.append([])
            errors[-1] += [*context, line]
            context = []
    return errors


def lines_named(error):
    """The lines of the source that an error points to."""
    places = (re.match(rf"{re.escape(str(SOURCE))}:(\d+):\d+:", line) for line in error)
    return {int(place[1]) for place in places if place}


class CompileErrors(unittest.TestCase):
    def check(self, compiler):
        family = family_of(compiler)
        no_limit = "-ferror-limit=0" if family == "clang" else "-fmax-errors=0"
        command = [compiler, "-std=c++20", "-fsyntax-only", no_limit, f"-I{ROOT / 'include'}", SOURCE]
        errors = split_into_errors(attempt(*command, env={"LC_ALL": "C"}).stderr)
        expected = expected_texts()
        self.assertTrue(expected)

        for number, text in expected.items():
            with self.subTest(line=number):
                own = [error for error in errors if number in lines_named(error)]
                shown = "\n".join(line for error in own for line in error)
                self.assertEqual(len(own), 1, shown)
                self.assertIn(text, shown)
                self.assertLessEqual(len(own[0]), MAX_LINES[family], shown)
        self.assertEqual([error for error in errors if not lines_named(error) & expected.keys()], [])

    def test_with_the_compiler_of_the_build(self):
        self.check(COMPILER)

    def test_with_the_other_compiler(self):
        names = ["clang++-16", "clang++"] if family_of(COMPILER) != "clang" else ["g++"]
        installed = [name for name in names if shutil.which(name)]
        if not installed:
            self.skipTest(f"{names[-1]} is not installed")
        self.check(installed[0])


if __name__ == "__main__":
    unittest.main()
