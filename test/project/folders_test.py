"""The tree is easy to navigate: small folders, tests that mirror the source, and names that lead somewhere."""

import re
import unittest
from collections import Counter
from pathlib import PurePosixPath

from support.harness import ROOT

MOST_FILES_IN_A_FOLDER = 30
SOURCE_FOLDERS = ("kernels", "lib", "tape")

# Tests of the project as a whole, and what tests share. Every other folder in test/ is named after one in the source.
UNMIRRORED_TEST_FOLDERS = {"acceptance", "fuzz", "install", "ops/table", "process", "project", "support"}

# Public headers that are all templates and inline functions, and so have no source file.
HEADER_ONLY = {"checks", "format", "nest", "per_element", "scope_guard", "tapeflow", "wrong_functions", "xtensor"}

# The paths that a released manual has shown. Programs may include them, so they never move.
RELEASED_HEADERS = """
    activation array comparison convolution cumulative distribute format graph_def linalg math order pytorch_layout
    reduction statistics tapeflow xtensor
""".split()

PATH_IN_BACKTICKS = re.compile(r"`((?:bench|docs|include|kernels|lib|tape|tapeflow|test)/[\w./-]*)`")


def code_files(*folders):
    """Paths from the root."""
    found = [path for folder in folders for path in (ROOT / folder).rglob("*")]
    return [PurePosixPath(path.relative_to(ROOT)) for path in found if path.suffix in (".cpp", ".hpp", ".py")]


def crowded_folders(files):
    counts = Counter(str(file.parent) for file in files)
    return [folder for folder, count in counts.items() if count > MOST_FILES_IN_A_FOLDER]


def stray_test_folders(tests, sources):
    """test/ops/array mirrors lib/ops/array, and test/kernels/nn mirrors kernels/nn."""
    mirrored = {str(folder).removeprefix("lib/") for file in sources for folder in file.parents}
    folders = {str(file.parent.relative_to("test")) for file in tests}
    return sorted(folders - mirrored - UNMIRRORED_TEST_FOLDERS)


def headers_without_a_source(headers, sources):
    """x.hpp is implemented by some x.cpp, or by a folder x/. Underscores do not count, as in graph_def.hpp."""
    names = {file.stem for file in sources if file.suffix == ".cpp"} | {file.parent.name for file in sources}
    names = {name.replace("_", "") for name in names}
    return {header.stem for header in headers if header.stem.replace("_", "") not in names}


def missing_paths(text):
    paths = PATH_IN_BACKTICKS.findall(text)
    return [path for path in paths if not (ROOT / path).exists() and not (ROOT / "include" / path).exists()]


class Folders(unittest.TestCase):
    def setUp(self):
        self.sources = code_files(*SOURCE_FOLDERS)

    def test_no_folder_is_crowded(self):
        self.assertEqual(crowded_folders(self.sources + code_files("test")), [])

    def test_the_tests_mirror_the_source(self):
        self.assertEqual(stray_test_folders(code_files("test"), self.sources), [])

    def test_the_name_of_a_public_header_leads_to_its_source(self):
        self.assertEqual(headers_without_a_source(code_files("include"), self.sources), HEADER_ONLY)

    def test_released_header_paths_stay(self):
        self.assertEqual(
            [name for name in RELEASED_HEADERS if not (ROOT / f"include/tapeflow/{name}.hpp").exists()], []
        )

    def test_the_paths_in_the_manual_exist(self):
        pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("test/**/README.md")]
        for page in pages:
            if page.name != "installing.md":  # Its paths are those of an installation.
                with self.subTest(page.name):
                    self.assertEqual(missing_paths(page.read_text()), [])

    def test_faults_are_found(self):
        sources = [PurePosixPath(f"lib/heap/file{number}.cpp") for number in range(MOST_FILES_IN_A_FOLDER + 1)]
        tests = [PurePosixPath("test/heap/a_test.cpp"), PurePosixPath("test/other/a_test.cpp")]
        headers = [PurePosixPath(f"include/tapeflow/{name}.hpp") for name in ("heap", "file_1", "other")]
        self.assertEqual(crowded_folders(sources), ["lib/heap"])
        self.assertEqual(stray_test_folders(tests, sources), ["other"])
        self.assertEqual(headers_without_a_source(headers, sources), {"other"})
        self.assertEqual(missing_paths("`lib/core/`, `tapeflow/math.hpp` and `lib/gone.cpp`"), ["lib/gone.cpp"])


if __name__ == "__main__":
    unittest.main()
