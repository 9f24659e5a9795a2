"""The training examples learn, resume, and explain what they cannot use."""

import ctypes
import json
import math
import random
import struct
import subprocess
import unittest
from xml.etree import ElementTree

from support.harness import BUILD, COMPILER, ROOT, attempt, output, temporary_folder

EXAMPLES = BUILD / "docs/examples"


def last_number(text):
    return float(text.split()[-1])


def write_tiny_gpt2(folder):
    """Two random blocks of width 16 with a context of 48, and a token for each byte and for each of a few merges."""
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    stand_ins = iter(range(256, 512))
    merges = ["Ġ Ġ", "h e", "t he", "Ġ the", "' s", "e 1", "1 2", "Ċ Ċ", "Ã ©", "f Ã©", "Ã© !"]
    tokens = [chr(byte if byte in visible else next(stand_ins)) for byte in range(256)]
    tokens += [merge.replace(" ", "") for merge in merges] + ["<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *merges, ""]), encoding="utf-8")
    config = {"activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "n_embd": 16, "n_head": 2, "n_layer": 2}
    (folder / "config.json").write_text(json.dumps(config))

    layers = {"ln_f": [16]}
    for block in ("h.0", "h.1"):
        layers |= {f"{block}.ln_1": [16], f"{block}.attn.c_attn": [16, 48], f"{block}.attn.c_proj": [16, 16]}
        layers |= {f"{block}.ln_2": [16], f"{block}.mlp.c_fc": [16, 64], f"{block}.mlp.c_proj": [64, 16]}
    shapes = {"wte.weight": [len(tokens), 16], "wpe.weight": [48, 16]}
    for layer, shape in layers.items():
        shapes |= {f"{layer}.weight": shape, f"{layer}.bias": shape[-1:]}

    generator = random.Random(1)
    header, data = {}, b""
    for name, shape in shapes.items():
        mean = 1 if "ln_" in name and name.endswith("weight") else 0
        values = b"".join(struct.pack("<f", mean + generator.random() - 0.5) for _ in range(math.prod(shape)))
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + len(values)]}
        data += values
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)


class Gpt2(unittest.TestCase):
    """The expected ids are those that transformers gives with the same files."""

    def setUp(self):
        self.folder = temporary_folder()
        write_tiny_gpt2(self.folder)
        self.command = [EXAMPLES / "gpt2", "--model", self.folder]

    def ids(self, *arguments):
        return [int(word) for word in output(*self.command, "--ids", *arguments).split()]

    def test_one_trace_with_a_cache_gives_the_tokens_of_the_whole_sequence(self):
        arguments = ["--prompt", "the sea", "--tokens", "43"]
        cached = self.ids(*arguments)
        self.assertEqual(cached, self.ids(*arguments, "--no-cache"))
        self.assertEqual(
            cached[:20], [258, 32, 115, 101, 97, 13, 167, 167, 167, 167, 7, 43, 92, 167, 167, 167, 154, 154, 154, 7]
        )
        self.assertRegex(attempt(*self.command, "--ids", *arguments).stderr, r"43 tokens .* from 1 trace\n")

    def test_awkward_text_is_cut_into_words_and_merged(self):
        prompt = "he's   the12\n\n\nfé é!中👍<|endoftext|>"
        self.assertEqual(
            self.ids("--prompt", prompt, "--tokens", "1")[:-1],
            [257, 260, 256, 259, 262, 263, 10, 265, 32, 264, 33, 228, 184, 173, 240, 159, 145, 141, 267],
        )
        printed = subprocess.run([*self.command, "--prompt", prompt, "--tokens", "1"], capture_output=True).stdout
        self.assertTrue(printed.startswith(prompt.encode()))

    def test_a_contraction_follows_a_number_but_not_a_sign(self):
        for character, ending in [("⅕", [260]), ("⑩", [260]), ("Ⓐ", [39, 115])]:
            ids = self.ids("--prompt", character + "'s", "--tokens", "1")[:-1]
            self.assertEqual(ids, [*character.encode(), *ending])

    def test_lora_lowers_the_loss_and_is_saved(self):
        (self.folder / "text").write_text("abc" * 200)
        adapter = self.folder / "lora.safetensors"
        arguments = ["--prompt", "abcabc", "--tokens", "8"]
        training = ["--train", self.folder / "text", "--steps", "200", "--save", adapter]
        *_, losses, tuned = output(*self.command, "--ids", *arguments, *training).splitlines()
        self.assertLess(float(losses.split()[4]), float(losses.split()[2]) - 1)
        self.assertEqual(self.ids(*arguments, "--load", adapter), [int(word) for word in tuned.split()])
        self.assertNotEqual(self.ids(*arguments, "--load", adapter), self.ids(*arguments))

    def test_mistakes_get_a_message(self):
        (self.folder / "short").write_text("abc")
        (self.folder / "latin1").write_bytes(b"caf\xe9 au lait")
        for arguments, message in [
            (["--model", "nowhere"], "nowhere/vocab.json"),
            (["--prompt", ""], "empty"),
            (["--prompt", "a" * 9], "context of 48"),
            (["--tokens", "1", "--train", "short"], "too short"),
            (["--tokens", "1", "--train", "latin1"], "UTF-8"),
            (["--tokens", "1", "--train", "nothing.txt"], "nothing.txt"),
        ]:
            result = attempt(*self.command, *arguments, cwd=self.folder)
            self.assertEqual((result.returncode, result.stdout), (1, ""), arguments)
            self.assertIn(message, result.stderr)
        (self.folder / "model.safetensors").unlink()
        self.assertIn("model.safetensors", attempt(*self.command).stderr)


@unittest.skipUnless((BUILD / "libtapeflow-onnx.so").exists(), "it is built without protobuf")
class FineTuneOnnx(unittest.TestCase):
    def test_the_saved_model_has_learned(self):
        command = [EXAMPLES / "fine_tune_onnx", "--model", ROOT / "test/fixtures/reference/onnx/resnet_script.onnx"]
        arguments = ["--features", "/2/Add_output_0", "--examples", "2000"]
        self.assertGreater(last_number(output(*command, *arguments, cwd=temporary_folder())), 0.6)

    def test_a_model_of_another_kind_gets_a_message(self):
        model = ROOT / "test/fixtures/reference/onnx/lstm_script.onnx"
        result = attempt(EXAMPLES / "fine_tune_onnx", "--model", model)
        self.assertEqual(result.returncode, 1)
        self.assertIn("[batch, 3, height, width]", result.stderr)


@unittest.skipUnless((BUILD / "libtapeflow-onnx.so").exists(), "it is built without protobuf")
class SequenceTagger(unittest.TestCase):
    def test_it_stops_early_and_the_saved_model_tags_longer_sentences_whatever_their_padding(self):
        printed = output(EXAMPLES / "sequence_tagger", cwd=temporary_folder())
        *_, with_object, without_object, saving, padding, accuracy = printed.splitlines()
        self.assertIn("epoch 3 ", printed)
        self.assertNotIn("epoch 100 ", printed)
        self.assertIn("police/noun train/verb the/article guard/modifier duck/noun", with_object)
        self.assertIn("police/modifier train/noun guard/verb", without_object)
        self.assertLess(last_number(saving), 1e-4)
        self.assertLess(last_number(padding), 1e-4)
        self.assertGreater(last_number(accuracy), 0.97)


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

    def test_a_resumed_neural_ode_predicts_the_oscillator(self):
        command = [EXAMPLES / "neural_ode", "--checkpoint", "run", "--epochs"]
        self.assertIn("derivatives match", output(*command, "5", cwd=self.folder))
        resumed = output(*command, "20", cwd=self.folder)
        self.assertNotIn("epoch 5 ", resumed)
        self.assertLess(last_number(resumed), 0.1)
        texts = set(ElementTree.parse(self.folder / "neural_ode.svg").getroot().itertext())
        self.assertLessEqual({"exact", "network"}, texts)

    def test_the_cameras_and_points_are_recovered_despite_outliers(self):
        _, *cameras, outliers, points = output(EXAMPLES / "bundle_adjustment").splitlines()
        self.assertEqual(len(cameras), 6)
        for camera in cameras:
            _, _, fitted, _, error, _, truth = camera.replace(",", "").split()
            self.assertLess(float(error), 10)
            self.assertAlmostEqual(float(fitted), float(truth), delta=3 * float(error))
        self.assertRegex(outliers, r"\[ *40 +81 122 163 204\]")
        self.assertLess(last_number(points), 0.02)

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
