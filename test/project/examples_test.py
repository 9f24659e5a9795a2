"""The training examples learn, resume, and explain what they cannot use."""

import ctypes
import math
import subprocess
import unittest
from xml.etree import ElementTree

from support.harness import BUILD, COMPILER, ROOT, attempt, output, temporary_folder

EXAMPLES = BUILD / "docs/examples"


def last_number(text):
    return float(text.split()[-1])


class Examples(unittest.TestCase):
    def setUp(self):
        self.folder = temporary_folder()

    def test_one_traced_epoch_tells_most_clothes_apart(self):
        printed = output(EXAMPLES / "fashion_mnist", "--epochs", "1", "--traced")
        self.assertRegex(printed, r"\ntest accuracy 0\.\d{4}\n$")
        self.assertGreater(last_number(printed), 0.84)

    def test_a_killed_run_resumes_to_the_same_weights(self):
        command = [EXAMPLES / "fashion_cnn", "--epochs", "4", "--examples", "150", "--checkpoint"]
        output(*command, self.folder / "whole")
        with subprocess.Popen([*command, self.folder / "resumed"], stdout=subprocess.PIPE, text=True) as run:
            next(line for line in run.stdout if line.startswith("epoch 2 3/3"))
            run.kill()
        self.assertNotIn("epoch 1", output(*command, self.folder / "resumed"))
        self.assertEqual((self.folder / "resumed").read_bytes(), (self.folder / "whole").read_bytes())

    def test_the_boundary_value_problem_is_solved_and_plotted(self):
        self.assertLess(last_number(output(EXAMPLES / "pinn", cwd=self.folder)), 1e-4)
        texts = set(ElementTree.parse(self.folder / "pinn.svg").getroot().itertext())
        self.assertLessEqual({"exact", "network"}, texts)

    def test_the_planted_matrix_is_recovered(self):
        self.assertLess(last_number(output(EXAMPLES / "embeddings", "--epochs", "7")), 0.04)

    def test_the_transformer_learns_what_a_bigram_cannot(self):
        (self.folder / "text").write_text("aαaβaγaδ" * 200, encoding="utf-8")
        printed = output(EXAMPLES / "char_transformer", "--text", self.folder / "text", "--steps", "60")
        held_out, bigram = printed.splitlines()[-1].split(",")
        self.assertAlmostEqual(last_number(bigram), 0.693, delta=0.01)
        self.assertLess(last_number(held_out), 0.5)

    def test_the_generator_spreads_over_the_whole_ring(self):
        generated = output(EXAMPLES / "gan", "--steps", "500").splitlines()[-1]
        self.assertAlmostEqual(float(generated.split()[2]), 2, delta=0.5)
        self.assertGreater(last_number(generated), 0.06)

    def test_the_rates_of_the_equations_are_recovered(self):
        self.assertLess(last_number(output(EXAMPLES / "lotka_volterra")), 0.02)

    @unittest.skipUnless((EXAMPLES / "fit_curve").exists(), "this build reads no CSV")
    def test_a_curve_is_fitted_in_any_units_and_plotted_or_else_refused(self):
        def fit(curve, rows=200):
            lines = [f"{i / 20},{curve(i / 20)}" for i in range(rows)]
            (self.folder / "data.csv").write_text("\n".join(["time,position", *lines]))
            return attempt(EXAMPLES / "fit_curve", "--data", "data.csv", cwd=self.folder)

        for unit in (1, 1e-12):
            result = fit(lambda t, unit=unit: unit * (2 * math.exp(-t / 4) * math.cos(3.2 * t) + math.sin(t * t) / 100))
            values = {line.split()[0]: float(line.split()[1]) for line in result.stdout.splitlines()}
            self.assertAlmostEqual(values["amplitude"] / unit, 2, delta=0.02)
            self.assertAlmostEqual(values["frequency"], 3.2, delta=0.01)
        texts = set(ElementTree.parse(self.folder / "fit.svg").getroot().itertext())
        self.assertLessEqual({"measured", "fit", "residuals"}, texts)

        for result in (fit(lambda t: 1), fit(lambda t: math.sin(t**3)), fit(math.cos, rows=5)):
            self.assertEqual((result.returncode, result.stdout), (1, ""))
            self.assertIn("error: ", result.stderr)

    def test_a_second_table_that_lacks_a_category_is_still_classified(self):
        self.assertGreater(last_number(output(EXAMPLES / "tabular", cwd=ROOT)), 0.85)

    def test_the_chain_finds_the_exact_posterior_means_and_is_plotted(self):
        cache = {"TAPEFLOW_CACHE_DIR": self.folder / "cache"}
        self.assertLess(last_number(output(EXAMPLES / "hamiltonian_monte_carlo", cwd=self.folder, env=cache)), 0.01)
        texts = set(ElementTree.parse(self.folder / "traces.svg").getroot().itertext())
        self.assertLessEqual({"intercept", "slope", "variance"}, texts)

    def test_the_exported_controller_swings_a_pendulum_up(self):
        self.assertGreaterEqual(last_number(output(EXAMPLES / "pendulum_controller", cwd=self.folder)), 95)
        library = self.folder / "controller.so"
        output(COMPILER, "-x", "c", "-std=c99", "-shared", "-fPIC", self.folder / "controller.c", "-lm", "-o", library)
        controller = ctypes.CDLL(str(library)).controller

        angle, speed = 3.0, 0.0
        torque = (ctypes.c_float * 1)()
        for _ in range(200):
            state = (ctypes.c_float * 3)(math.cos(angle), math.sin(angle), speed)
            self.assertEqual(controller(state, torque), 0)
            speed += 0.05 * (10 * math.sin(angle) + torque[0])
            angle += 0.05 * speed
        self.assertGreater(math.cos(angle), math.cos(0.1))
        self.assertLess(abs(speed), 0.1)

    def test_early_stopping_keeps_its_best_weights_and_its_patience_across_a_resume(self):
        command = [EXAMPLES / "early_stopping", "--patience", "20", "--checkpoint"]
        whole = output(*command, self.folder / "whole")
        stopped, best, restored = whole.splitlines()
        best_epoch = int(best.split()[4])
        self.assertEqual(int(stopped.split()[3]), best_epoch + 20)
        self.assertLess(last_number(best), last_number(stopped))
        self.assertEqual(last_number(restored), last_number(best))

        output(*command, self.folder / "resumed", "--epochs", str(best_epoch + 5))
        self.assertEqual(output(*command, self.folder / "resumed"), f"resuming after epoch {best_epoch + 5}\n{whole}")
        self.assertEqual((self.folder / "resumed").read_bytes(), (self.folder / "whole").read_bytes())

    def test_mistakes_get_a_message(self):
        for name, arguments, message in [
            ("fashion_mnist", ["--epochs", "2x"], "'2x'"),
            ("fashion_mnist", ["--epochs", "0"], "positive"),
            ("fashion_mnist", ["--data", "nowhere"], "nowhere/train-images"),
            ("fashion_cnn", ["--colour"], "--checkpoint"),
            ("pinn", ["stray"], "'stray'"),
            ("char_transformer", ["--text", "nothing.txt"], "nothing.txt"),
        ]:
            result = attempt(EXAMPLES / name, *arguments, cwd=self.folder)
            self.assertIn(result.returncode, (1, 2), arguments)
            self.assertIn(message, result.stderr)


if __name__ == "__main__":
    unittest.main()
