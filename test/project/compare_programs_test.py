"""bench/compare_programs.py: what its programs compute and how it judges them, never how long they take."""

import json
import sys
import unittest

from support.harness import BUILD, ROOT, attempt, output, temporary_folder

PROGRAMS = BUILD / "bench/programs"

# The check values that bench/peers/programs_jax.py prints with JAX 0.12.2.
JAX_CHECKS = {
    "ode": 7.55578456088,
    "recurrence": 7.07174754315,
    "trajectory": 38984.5094074,
    "kalman": 3675.30053936,
    "schools": 7.43229535845,
    "logistic": 3.31432004156,
    "jacobian": 31500179.947,
    "hessian": 26660.0874806,
    "examples": 92057.253683,
    "process": 225.311074785,
    "volatility": 6426.03998636,
    "markov": 1708.10333442,
    "kinematics": 9063.40880582,
    "rollouts": 174.900354397,
    "bounce": 10357.0472644,
}


def write_contender(path, us_per_call, first_call_us, check=1.0):
    """A script that reports these figures, whatever it is asked to run."""
    report = json.dumps({"us_per_call": us_per_call, "first_call_us": first_call_us, "check": check})
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho '{report}'\n")
    path.chmod(0o755)


class Programs(unittest.TestCase):
    def test_every_mode_computes_what_jax_does(self):
        cache = {"TAPEFLOW_CACHE_DIR": temporary_folder()}
        for name, expected in JAX_CHECKS.items():
            for mode in ("eager", "traced", "compiled"):
                with self.subTest(name=name, mode=mode):
                    check = json.loads(output(PROGRAMS, name, mode, env=cache))["check"]
                    self.assertAlmostEqual(check, expected, delta=1e-8 * expected)

    def test_the_gradient_by_hand_is_that_of_jax(self):
        check = json.loads(output(PROGRAMS, "ode", "by-hand"))["check"]
        self.assertAlmostEqual(check, JAX_CHECKS["ode"], delta=1e-8 * JAX_CHECKS["ode"])

    def test_an_unknown_name_or_mode_is_refused(self):
        for arguments in [(), ("ode",), ("odd", "eager"), ("ode", "lazy"), ("kalman", "by-hand")]:
            with self.subTest(arguments):
                result = attempt(PROGRAMS, *arguments)
                self.assertEqual(result.returncode, 2)
                self.assertIn("usage:", result.stderr)


class Verdicts(unittest.TestCase):
    """Scripts stand in for all the contenders, so JAX is not needed."""

    def setUp(self):
        self.cache = temporary_folder()
        self.executable = self.cache / "programs"
        self.install("jax-0.12.2", us_per_call=900, first_call_us=8000)
        self.install("jax-0.4.30", us_per_call=600, first_call_us=2000)

    def install(self, peer, **figures):
        prefix = self.cache / "tapeflow-peers" / peer
        (prefix / f"lib/python3.12/site-packages/{peer}.dist-info").mkdir(parents=True)
        write_contender(prefix / "bin/python", **figures)

    def compare(self, *arguments):
        command = [sys.executable, ROOT / "bench/compare_programs.py", "--executable", self.executable, *arguments]
        return attempt(*command, env={"XDG_CACHE_HOME": self.cache})

    def test_a_call_is_held_against_the_faster_jax_and_the_first_against_the_newer(self):
        write_contender(self.executable, us_per_call=200, first_call_us=1000)
        result = self.compare("--modes", "traced", "kalman")
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("| kalman | 3 | 2 |", result.stdout)
        self.assertIn("| kalman | 0.12 | 0.25 |", result.stdout)

    def test_each_mode_has_its_own_targets_and_eager_has_none(self):
        write_contender(self.executable, us_per_call=400, first_call_us=20000)
        result = self.compare("kalman")
        self.assertEqual(result.returncode, 1)
        self.assertIn("kalman: traced 1.5x, target 2x", result.stdout)
        self.assertIn("kalman: compiled 1.5x, target 8x", result.stdout)
        self.assertIn("kalman: first traced call 2.5 of JAX's, at most 0.25", result.stdout)
        self.assertIn("kalman: first compiled call 2.5 of JAX's, at most 2\n", result.stdout)
        self.assertEqual(self.compare("--modes", "eager", "kalman").returncode, 0)

    def test_every_run_starts_with_an_empty_cache(self):
        write_contender(self.executable, us_per_call=50, first_call_us=1000)
        with self.executable.open("a") as script:
            script.write('mkdir "${TAPEFLOW_CACHE_DIR:?}/compiled"\n')  # Fails if an earlier run has left it.
        result = self.compare("--modes", "compiled", "--rounds", "2", "kalman")
        self.assertEqual(result.returncode, 0, result.stderr)

    def test_ode_is_shown_beside_its_floor(self):
        write_contender(self.executable, us_per_call=200, first_call_us=1000)
        result = self.compare("ode")
        self.assertIn("| by-hand | 200 | 1 |", result.stdout)
        self.assertIn("| jax-0.4.30 | 600 | 3 |", result.stdout)

    def test_a_result_that_disagrees_ends_the_comparison(self):
        write_contender(self.executable, us_per_call=200, first_call_us=1000, check=1.0000001)
        result = self.compare("kalman")
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn("kalman: traced computed", result.stderr)


if __name__ == "__main__":
    unittest.main()
