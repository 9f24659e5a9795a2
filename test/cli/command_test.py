"""The tapeflow command, used as a user does. The tests share one cache, so that headers are precompiled once."""

import os
import re
import shutil
import signal
import subprocess
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

from support.harness import BUILD, COMPILER, ROOT, attempt, output, temporary_folder

TAPEFLOW = BUILD / "lib/cli/tapeflow"

# One script for many tests, to spare compilations. Its first argument says what to do.
PROBE = r"""
#include <tapeflow/tapeflow.hpp>
#include <unistd.h>
int main(int argc, char** argv) {
  const std::string action = argv[1];
  std::cout << "started" << (action == "wait" ? "\n" : " ");
  if (action == "echo") for (int i = 0; i < argc; ++i) std::cout << '[' << argv[i] << ']';
  if (action == "cat") std::cout << std::cin.rdbuf();
  if (action == "exit") return std::stoi(argv[2]);
  if (action == "wait" && std::cout.flush()) pause();
  if (action == "misuse") tapeflow::set_num_threads(-3);
  if (action == "throw") throw std::logic_error("a bug");
}
"""

# A fake compiler that takes no time. Every program that it links is a copy of echo, padded to 400 kB so that two fit in
# a megabyte. It logs each source that it compiles to the file `compiled`.
PADDING_COMPILER = """#!/bin/sh
while [ $# -gt 0 ]; do
  case $1 in
    -o) out=$2 && touch "$out" ;;
    -c) echo "$2" >>compiled ;;
    -###) echo "cc1plus -march=$CPU" >&2 ;;
    -MF) echo target: >"$2" ;;
    --dependency-file=*) echo >"${1#*=}" && rm "$out" && cp /bin/echo "$out" && truncate -s 400000 "$out" ;;
  esac
  shift
done
"""


def setUpModule():
    global TOOLS
    TOOLS = temporary_folder()
    # The real compiler, behind a script that logs each call and then runs $AFTER_COMPILING.
    logger = TOOLS / "logging-compiler"
    logger.write_text(
        f'#!/bin/sh\necho "$*" >>"{TOOLS}/calls"\n"{COMPILER}" "$@" || exit\n'
        'case " $* " in *" -c "*) eval "$AFTER_COMPILING" ;; esac\n'
    )
    logger.chmod(0o755)
    (TOOLS / "calls").touch()
    (TOOLS / "probe.cpp").write_text(PROBE)
    os.environ.update(
        CXX=str(logger), TAPEFLOW_CACHE_DIR=str(TOOLS / "cache"), TAPEFLOW_CACHE_MB="", LD_LIBRARY_PATH=""
    )


def compilations(kind=" -c "):
    """How many calls of the compiler so far had `kind` in their command line."""
    return (TOOLS / "calls").read_text().count(kind)


def probe(*arguments, **options):
    return attempt(TAPEFLOW, "run", "probe.cpp", *arguments, cwd=TOOLS, **options)


class ScriptTest(unittest.TestCase):
    def setUp(self):
        self.folder = temporary_folder()

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def write_printer(self, name, expression, head=""):
        self.write(name, f"{head}\nint main() {{ std::cout << {expression}; }}\n")

    def prints(self, *words, env=None):
        """The standard output of a `tapeflow run` that must succeed."""
        return output(TAPEFLOW, "run", *words, cwd=self.folder, env=env)

    def refusal(self, *words, env=None):
        """The standard error of a `tapeflow run` that must fail with status 1 and print nothing else."""
        result = attempt(TAPEFLOW, "run", *words, cwd=self.folder, env=env)
        self.assertEqual((result.returncode, result.stdout), (1, ""), result.stderr)
        return result.stderr


class CommandLine(unittest.TestCase):
    def test_version_and_info_agree(self):
        version = output(TAPEFLOW, "--version").split()[1]
        info = output(TAPEFLOW, "info", env={"TAPEFLOW_NUM_THREADS": "3"})
        self.assertRegex(info, rf"version +{version}\nSIMD target +\w+\nOpenBLAS kernel +\w+\nthreads +3\n")

    def test_help(self):
        self.assertRegex(output(TAPEFLOW, "--help"), r"(?s)run .*info ")
        self.assertIn("--debug", output(TAPEFLOW, "run", "--help"))

    def test_misuse_ends_with_status_2(self):
        for words in [[], ["frobnicate"], ["--frobnicate"], ["info", "extra"], ["run"], ["run", "-O3", "model.py"]]:
            result = attempt(TAPEFLOW, *words)
            self.assertEqual((result.returncode, result.stdout), (2, ""), words)
            self.assertIn("--help", result.stderr)


class PassingThrough(unittest.TestCase):
    def test_arguments(self):
        arguments = ["--help", "--debug", "", "a b", "'\"$HOME*", "--", "other.cpp", "info"]
        expected = "".join(f"[{word}]" for word in ["probe.cpp", "echo", *arguments])
        self.assertEqual(probe("echo", *arguments).stdout, "started " + expected)

    def test_standard_input(self):
        self.assertEqual(probe("cat", stdin="1 2\n3").stdout, "started 1 2\n3")

    def test_exit_status(self):
        self.assertEqual([probe("exit", code).returncode for code in ("0", "42")], [0, 42])

    def test_signals(self):
        with subprocess.Popen([TAPEFLOW, "run", "probe.cpp", "wait"], cwd=TOOLS, stdout=subprocess.PIPE) as script:
            self.assertEqual(script.stdout.readline(), b"started\n")
            script.terminate()
            self.assertEqual(script.wait(), -signal.SIGTERM)

    def test_an_uncaught_error_prints_only_its_message(self):
        result = probe("misuse")
        self.assertEqual((result.returncode, result.stdout), (1, "started "))
        self.assertRegex(result.stderr, r"\Aerror: set_num_threads: -3 .* \(at probe\.cpp:11\)\n\Z")

    def test_other_exceptions_still_abort(self):
        result = probe("throw")
        self.assertEqual(result.returncode, -signal.SIGABRT)
        self.assertIn("a bug", result.stderr)


class Compiling(ScriptTest):
    def test_errors_point_at_the_users_line(self):
        self.write("bad.cpp", "int main() {\n  return undeclared;\n}\n")
        self.assertRegex(self.refusal("bad.cpp"), r"(?s)bad\.cpp:2:10: error.*tapeflow: bad\.cpp did not compile")
        self.write("bad.cpp", "int undefined();\nint main() { return undefined(); }\n")
        self.assertRegex(self.refusal("bad.cpp"), r"(?s)undefined\(\).*tapeflow: bad\.cpp did not link")

    def test_what_is_wrong_is_named(self):
        self.write("a.cpp", "int main() {}")
        self.assertIn("absent.cpp", self.refusal("absent.cpp"))
        self.assertIn("-I needs a value", self.refusal("-I", "a.cpp"))
        self.assertIn("cannot pass on -o", self.refusal("-o", "out", "a.cpp"))
        self.assertIn("helper.c is no flag", self.refusal("helper.c", "a.cpp"))
        self.assertIn("@flags is no flag", self.refusal("@flags", "a.cpp"))
        self.assertIn("no-such-compiler", self.refusal("a.cpp", env={"CXX": "no-such-compiler"}))
        self.assertIn("TAPEFLOW_CACHE_MB", self.refusal("a.cpp", env={"TAPEFLOW_CACHE_MB": "1G"}))
        self.assertIn("TAPEFLOW_CACHE_DIR", self.refusal("a.cpp", env={"TAPEFLOW_CACHE_DIR": "a.cpp/cache"}))

    def test_debug_checks_bounds(self):
        self.write("a.cpp", "int main(int count, char**) { std::array<int, 1> one{}; return one[count]; }")
        result = attempt(TAPEFLOW, "run", "--debug", "a.cpp", cwd=self.folder)
        self.assertEqual(result.returncode, -signal.SIGABRT)
        self.assertIn("Assertion", result.stderr)

    def test_debug_finds_captured_numbers_that_changed(self):
        lines = self.prints("--debug", ROOT / "test/cli/captured_numbers.cpp").splitlines()
        outcomes = dict(line.split(" | ") for line in lines)
        self.assertEqual(outcomes.pop("training step"), "accepted")
        self.assertEqual(len(outcomes), 8)
        for name, outcome in outcomes.items():
            self.assertIn("has changed since it was traced", outcome, name)
        self.assertIn("is 1 where it was 2", outcomes["operand"])

    def test_traces_are_not_checked_by_default(self):
        self.write_printer("a.cpp", '(std::getenv("TAPEFLOW_CHECK_TRACES") == nullptr)')
        self.assertEqual(self.prints("a.cpp"), "1")

    def test_definitions_share_the_precompiled_header(self):
        self.write("inc/offset.hpp", "const int offset = 10;")
        self.write_printer("a.cpp", "offset + VALUE", '#include "offset.hpp"')
        self.assertEqual(self.prints("-DVALUE=1", "-Iinc", "a.cpp"), "11")
        precompiled = compilations("c++-header")
        self.assertEqual(self.prints("-D", "VALUE=2", "-I", "inc", "a.cpp"), "12")
        self.assertEqual(compilations("c++-header"), precompiled)

    def test_a_header_brings_its_library(self):
        self.write_printer("a.cpp", 'fmt::format("{:.2f} {}", 0.5, tapeflow::int32)', "#include <tapeflow/format.hpp>")
        self.assertEqual(self.prints("a.cpp"), "0.50 int32")


class RunTimeErrors(ScriptTest):
    def test_optimised_code_keeps_its_lines(self):
        script = ROOT / "test/cli/wrong.cpp"
        shutil.copy(script, self.folder)
        lines = enumerate(script.read_text().splitlines(), start=1)
        marked = {line.split("// Fails: ")[1]: number for number, line in lines if "// Fails: " in line}
        errors = dict(line.split(" | ") for line in self.prints("wrong.cpp").splitlines())
        self.assertEqual(errors.keys(), marked.keys())
        for name, message in errors.items():
            self.assertEqual(re.findall(r"[\w./]+:\d+", message)[:1], [f"wrong.cpp:{marked[name]}"], message)


class Caching(ScriptTest):
    def test_only_a_change_recompiles_whatever_the_path(self):
        folder = 'it\'s "odd", $(really) #1; é'
        script, header = f"{folder}/script.o.cpp", f"{folder}/a value.hpp"
        self.write(header, "const int value = 1;")
        self.write_printer(script, "value", '#include "a value.hpp"')
        before = compilations()
        self.assertEqual([self.prints(script), self.prints(script)], ["1", "1"])
        self.assertEqual(compilations(), before + 1)

        times = (self.folder / header).stat()
        self.write(header, "const int value = 2;")
        os.utime(self.folder / header, ns=(times.st_atime_ns, times.st_mtime_ns))
        self.assertEqual(self.prints(script), "2")

        self.write_printer(script, "-value", '#include "a value.hpp"')
        self.assertEqual(self.prints(script), "-2")

    def test_a_changed_library_relinks(self):
        self.write_printer("a.cpp", "value()", "int value();")
        for value in "12":
            self.write("value.cpp", f"int value() {{ return {value}; }}")
            output(COMPILER, "-c", "value.cpp", cwd=self.folder)
            output("ar", "rcs", "libvalue.a", "value.o", cwd=self.folder)
            self.assertEqual(self.prints("-L.", "-lvalue", "a.cpp"), value)

    def test_a_script_saved_during_its_compilation_is_compiled_again(self):
        self.write_printer("a.cpp", "1")
        self.assertEqual(self.prints("a.cpp", env={"AFTER_COMPILING": "sed -i s/1/2/ a.cpp"}), "1")
        self.assertEqual(self.prints("a.cpp"), "2")

    def test_concurrent_runs_compile_once(self):
        self.write_printer("a.cpp", "7")
        before = compilations()
        with ThreadPoolExecutor(8) as pool:
            self.assertEqual(list(pool.map(self.prints, ["a.cpp"] * 8)), ["7"] * 8)
        self.assertEqual(compilations(), before + 1)


class Shadowing(ScriptTest):
    def assert_follows(self, header, *words, env=None):
        """The script prints 1. Writing `header` makes that 2, and removing it 1 again."""
        self.assertEqual(self.prints(*words, env=env), "1")
        self.write(header, "const int value = 2;")
        self.assertEqual(self.prints(*words, env=env), "2", header)
        (self.folder / header).unlink()
        self.assertEqual(self.prints(*words, env=env), "1", header)

    def test_a_header_earlier_on_the_search_path(self):
        self.write("last/sub/value.hpp", "const int value = 1;")
        self.write("middle/inner.hpp", '#include "sub/value.hpp"')
        self.write_printer("src/a.cpp", "value", '#include "inner.hpp"')
        self.assert_follows("absent/sub/value.hpp", "-Iabsent", "-Imiddle", "-Ilast", "src/a.cpp")
        self.assert_follows("middle/sub/value.hpp", "-Iabsent", "-Imiddle", "-Ilast", "src/a.cpp")
        self.assert_follows("src/inner.hpp", "-Iabsent", "-Imiddle", "-Ilast", "src/a.cpp")

    def test_a_header_that_a_macro_or_a_flag_names(self):
        self.write("last/value.hpp", "const int value = 1;")
        self.write_printer("a.cpp", "value", "#define NAME(stem) <stem.hpp>\n#include NAME(value)")
        self.assert_follows("first/value.hpp", "-Ifirst", "-Ilast", "a.cpp")
        self.write_printer("src/b.cpp", "value")
        self.assert_follows("value.hpp", "-Ilast", "-include", "value.hpp", "src/b.cpp")

    def test_a_header_that_is_only_asked_about(self):
        self.write_printer(
            "a.cpp", "VALUE", '#if __has_include("flag.hpp")\n#define VALUE 2\n#else\n#define VALUE 1\n#endif'
        )
        self.assert_follows("flag.hpp", "a.cpp")

    def test_a_header_on_cpath_that_the_precompiled_header_includes(self):
        self.write_printer("a.cpp", "VALUE", "#ifndef VALUE\n#define VALUE 1\n#endif")
        env = {"CPATH": "extra"}
        self.assertEqual(self.prints("a.cpp", env=env), "1")
        self.write("extra/iomanip", "#include_next <iomanip>\n#define VALUE 2")
        self.assertEqual(self.prints("a.cpp", env=env), "2")

    def test_a_header_that_appears_during_the_compilation(self):
        self.write("last/value.hpp", "const int value = 1;")
        self.write_printer("a.cpp", "value", '#include "value.hpp"')
        env = {"AFTER_COMPILING": "sed s/1/2/ last/value.hpp >value.hpp"}
        self.assertEqual([self.prints("-Ilast", "a.cpp", env=env), self.prints("-Ilast", "a.cpp")], ["1", "2"])

    def test_a_library_earlier_on_the_search_path(self):
        self.write_printer("a.cpp", "value()", "int value();")
        for folder, value in [("last", "1"), ("first", "2")]:
            self.write(f"{folder}/value.cpp", f"int value() {{ return {value}; }}")
            output(COMPILER, "-c", "value.cpp", cwd=self.folder / folder)
            output("ar", "rcs", "libvalue.a", "value.o", cwd=self.folder / folder)
            self.assertEqual(self.prints("-Lfirst", "-Llast", "-lvalue", "a.cpp"), value)

    def test_other_new_files_change_nothing(self):
        self.write_printer("a.cpp", '(std::ofstream("loss.csv") ? 1 : 0)')
        before = compilations()
        self.prints("a.cpp")
        self.write("unrelated.hpp", "")
        self.prints("a.cpp")
        self.assertEqual(compilations(), before + 1)

    def test_native_flags_follow_the_cpu(self):
        self.write("compiler", PADDING_COMPILER)
        (self.folder / "compiler").chmod(0o755)
        self.write("a.cpp", "")
        for flag in ["-march=native", "-mtune=native", "-mcpu=native", "-march=x86-64"]:
            self.write("compiled", "")
            for cpu in ["one", "one", "another"]:
                self.prints(flag, "a.cpp", env={"CXX": "./compiler", "CPU": cpu})
            self.assertEqual(len((self.folder / "compiled").read_text().split()), 2 if "native" in flag else 1, flag)


class CacheBound(ScriptTest):
    def test_the_least_recently_used_go_and_nothing_else(self):
        self.write("compiler", PADDING_COMPILER)
        (self.folder / "compiler").chmod(0o755)
        self.write("cache/notes/mine.txt", "keep")
        env = {"CXX": "./compiler", "TAPEFLOW_CACHE_DIR": "cache", "TAPEFLOW_CACHE_MB": "1"}
        for name in "abcdefgh":
            self.write(f"{name}.cpp", "")
        for name in "abacab":
            self.prints(f"{name}.cpp", env=env)
            time.sleep(0.02)  # File times tick every few milliseconds.
        self.assertEqual((self.folder / "compiled").read_text().split(), ["a.cpp", "b.cpp", "c.cpp", "b.cpp"])
        files = [path for path in (self.folder / "cache").rglob("*") if path.is_file()]
        self.assertLessEqual(sum(path.stat().st_size for path in files), 2**20)

        # With no room at all, every run evicts whatever the others are not using at that moment.
        env["TAPEFLOW_CACHE_MB"] = "0"
        with ThreadPoolExecutor(8) as pool:
            results = pool.map(lambda name: self.prints(f"{name}.cpp", "ran", env=env), "abcdefgh" * 6)
            self.assertEqual(set(results), {"ran\n"})
        self.assertEqual((self.folder / "cache/notes/mine.txt").read_text(), "keep")


if __name__ == "__main__":
    unittest.main()
