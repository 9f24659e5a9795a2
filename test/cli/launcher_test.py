"""The launcher's decisions, in a made-up checkout where Meson, Ninja and apt only log how they were called."""

import json
import os
import shutil
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

from support.harness import ROOT, attempt, temporary_folder

STAND_INS = {
    "meson": "case $1 in setup) mkdir -p meson-private; touch meson-private/coredata.dat ;;\n"
    'test) mkdir -p "$3/meson-logs"; printf "%s" "$RESULTS" >"$3/meson-logs/testlog.json" ;; esac',
    "ninja": 'echo chatter; [ -z "$BUILD_FAILS" ] || exit 1; mkdir -p "$2/lib/cli"; cp /bin/echo "$2/lib/cli/tapeflow"',
    "dpkg-query": 'case " $ABSENT " in *" $4 "*) exit 1 ;; esac; echo installed',
    "apt-get": "",
    "sudo": 'exec "$@"',
}


class Launcher(unittest.TestCase):
    def setUp(self):
        self.folder = temporary_folder()
        self.checkout = self.folder / "a checkout"
        for name in ("tapeflow", "test/summarize.py", "lib/core/tensor.cpp"):
            (self.checkout / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, self.checkout / name)
        for name, body in STAND_INS.items():
            (self.folder / name).write_text(f'#!/bin/sh\necho "{name} $*" >>"{self.folder}/calls"\n{body}\n')
            (self.folder / name).chmod(0o755)
        (self.folder / "a.cpp").touch()

    def launch(self, *words, **env):
        env |= {"PATH": f"{self.folder}:{os.environ['PATH']}", "TAPEFLOW_BUILD_DIR": "", "CONDA_PREFIX": ""}
        return attempt(self.checkout / "tapeflow", *words, cwd=self.folder, env=env)

    def calls(self, prefix):
        return [line for line in (self.folder / "calls").read_text().splitlines() if line.startswith(prefix)]

    def test_concurrent_launches_build_once_and_print_only_the_commands_output(self):
        with ThreadPoolExecutor(6) as pool:
            results = list(pool.map(lambda _: self.launch("run", "a.cpp", "x  y"), range(6)))
        self.assertEqual({result.stdout for result in results}, {"run a.cpp x  y\n"})
        self.assertEqual((len(self.calls("meson")), len(self.calls("ninja"))), (1, 1))

    def test_an_edit_builds_again_until_the_build_succeeds(self):
        self.launch("info")
        time.sleep(0.02)  # File times tick every few milliseconds.
        (self.checkout / "lib/core/tensor.cpp").touch()
        failed = self.launch("info", BUILD_FAILS="1")
        self.assertEqual((failed.returncode, failed.stdout), (1, ""))
        self.assertEqual([self.launch("info").stdout for _ in range(2)], ["info\n"] * 2)
        self.assertEqual(len(self.calls("ninja")), 3)

    def test_a_moved_checkout_is_configured_afresh(self):
        self.launch("info")
        self.checkout = self.checkout.rename(self.folder / "moved")
        self.launch("info")
        self.assertEqual(self.calls("meson")[-1], f"meson setup . {self.checkout}")

    def test_packages_are_installed_when_first_needed(self):
        absent = "libhwy-dev libprotobuf-dev catch2"
        self.assertIn("libhwy-dev", self.launch("run", "a.cpp", ABSENT=absent).stderr)
        self.assertRegex(self.calls("apt-get install")[-1], "recommends libhwy-dev$")
        self.assertRegex(self.calls("ninja")[-1], "build for-run$")

        (self.folder / "a.cpp").write_text("#include <tapeflow/graph_def.hpp>\n")
        self.launch("run", "-O3", "a.cpp", "b.cpp", ABSENT=absent)
        self.assertRegex(self.calls("apt-get install")[-1], "libhwy-dev libprotobuf-dev$")
        self.assertRegex(self.calls("ninja")[-1], "for-run for-graphdef$")

        (self.folder / "a.cpp").write_text("#include <tapeflow/onnx.hpp>\n")
        self.launch("run", "a.cpp", ABSENT=absent)
        self.assertRegex(self.calls("ninja")[-1], "for-run for-onnx$")
        self.launch("inspect", "model.onnx", ABSENT=absent)
        self.assertRegex(self.calls("ninja")[-1], "for-inspect for-onnx$")

    def test_a_new_launcher_looks_for_packages_again(self):
        self.launch("info")
        time.sleep(0.02)
        (self.checkout / "tapeflow").touch()
        self.assertIn("zlib1g-dev", self.launch("info", ABSENT="zlib1g-dev").stderr)

    def test_the_suite_ends_with_its_totals(self):
        passing = [("OK", "All tests passed (90 assertions in 7 test cases)"), ("OK", "Ran 2 tests in 1s\n\nOK")]
        failing = [("FAIL", "test cases:  5 |  3 passed | 2 failed\nassertions: 9 | 6 passed | 3 failed"), ("FAIL", "")]
        for results, status, line in [
            (passing, 0, "9 passed, 0 failed"),
            (passing + failing, 1, "12 passed, 3 failed"),
            ([], 1, "0 passed, 1 failed"),
        ]:
            log = "\n".join(json.dumps({"result": result, "stdout": text}) for result, text in results)
            result = self.launch("test", RESULTS=log)
            self.assertEqual((result.returncode, result.stdout.splitlines()[-1]), (status, line))

    def test_each_sanitizer_has_a_build_of_its_own(self):
        log = json.dumps({"result": "OK", "stdout": "All tests passed (90 assertions in 7 test cases)"})
        self.assertEqual(self.launch("test", "--sanitize=thread", "core", RESULTS=log).stdout, "7 passed, 0 failed\n")
        self.assertRegex(self.calls("meson test")[-1], "build-thread .* core$")
        self.assertEqual(self.launch("test", "--sanitize", RESULTS=log).stdout, "14 passed, 0 failed\n")
        self.assertIn("-Db_sanitize=address,undefined", self.calls("meson setup")[-2])
        self.assertEqual(self.launch("test", "--sanitize=memory").returncode, 2)


if __name__ == "__main__":
    unittest.main()
