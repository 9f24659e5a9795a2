"""tapeflow inspect, on a file of each format."""

import gzip
import json
import struct
import unittest
import zipfile

from support.harness import BUILD, ROOT, attempt, output, temporary_folder

COMMAND = BUILD / "lib/cli/tapeflow"
FOLDER = temporary_folder()


def written(name, content):
    path = FOLDER / name
    path.write_bytes(content)
    return path


def listing(*arguments):
    return [" ".join(line.split()) for line in output(COMMAND, "inspect", *arguments).splitlines()]


def npy(values):
    header = repr({"descr": "<f4", "fortran_order": False, "shape": (len(values),)}).encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + struct.pack(f"<{len(values)}f", *values)


class Inspect(unittest.TestCase):
    def test_numpy_files(self):
        self.assertEqual(listing(written("a.npy", npy(range(7)))), ["float32[7] 0, 1, 2, 3, 4, 5, ..."])
        with zipfile.ZipFile(FOLDER / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("w.npy", npy([0.1, -2]))
        self.assertEqual(listing(FOLDER / "a.npz"), ["w float32[2] 0.1, -2"])

    def test_files_with_no_telling_suffix(self):
        labels = gzip.compress(b"\0\0\x08\1\0\0\0\2\x09\x07")
        self.assertEqual(listing(written("labels-ubyte.gz", labels)), ["uint8[2] 9, 7"])
        entries = {"__metadata__": {"by": "\x1b[2J"}, "n": {"dtype": "I32", "shape": [], "data_offsets": [0, 4]}}
        header = json.dumps(entries).encode()
        checkpoint = written("model.ckpt", struct.pack("<Q", len(header)) + header + struct.pack("<i", 5))
        self.assertEqual(listing(checkpoint), ["by metadata ?[2J", "n int32[] 5"])

    @unittest.skipUnless((BUILD / "libtapeflow-graphdef.so").exists(), "it is built without protobuf")
    def test_graphs(self):
        lines = listing(ROOT / "test/fixtures/reference/graphs/mlp.pb")
        self.assertEqual(lines[0], "x float32[-1, 13] Placeholder()")
        self.assertEqual(lines[-1], "Identity float32[-1, 13] Identity(functional_1/dense_2_2/Softmax:0)")

    @unittest.skipUnless((BUILD / "libtapeflow-onnx.so").exists(), "it is built without protobuf")
    def test_onnx_models(self):
        lines = listing(ROOT / "test/fixtures/reference/onnx/resnet_script.onnx")
        self.assertEqual(lines[:2], ["input.1 float32[2, 3, 20, 20] input", "20 float32[2, 4] output"])
        self.assertRegex(lines[2], r"^0\.weight float32\[7, 7, 3, 8\] weight: 0\.021")
        self.assertIn("Conv op 2", lines)

    def test_options_settle_a_table(self):
        table = written("my data.CSV", b"kind;mass\n;kg\nb;1.234\na;\n")
        self.assertIn("line 3", attempt(COMMAND, "inspect", "--skip-lines", "2", table).stderr)
        self.assertEqual(
            listing("--skip-lines", "2", "--decimal", ",", table), ["kind text[2] b, a", "mass float64[2] 1234, nan"]
        )

    def test_a_table_has_the_values_and_the_advice_of_load_csv(self):
        table = written("days.txt", b"st\xe4dt  day  hit\nAlby  02/01/1970  true\nBode  03/01/1970  true\n")
        self.assertIn(".encoding", attempt(COMMAND, "inspect", table).stderr)
        options = ["--encoding", "latin1", "--separator", " "]
        self.assertIn(".date_format", attempt(COMMAND, "inspect", table, *options).stderr)
        options += ["--date-format", "%d/%m/%Y"]
        self.assertEqual(listing(table, *options)[1:], ["day float64[2] 86400, 172800", "hit float64[2] 1, 1"])
        self.assertIn(".exclude or .categorical", attempt(COMMAND, "inspect", table, *options).stderr)

        totals = written("totals.csv", b"kind,n\na,1\nb,2\nTotal,3\n")
        self.assertIn("row of totals", attempt(COMMAND, "inspect", totals).stderr)
        self.assertEqual(listing(totals, "--keep-totals", "true")[1], "n float64[3] 1, 2, 3")

    def test_failures_name_the_file(self):
        for arguments, reason in [
            ([FOLDER / "absent.npy"], "No such file"),
            ([written("cut.npy", npy([1, 2])[:-1])], "truncated"),
            ([written("b.npy", npy([1])), "--decimal", ","], "--decimal"),
            ([written("notes.txt", b"Water the fern\nand the moss\n")], "no table"),
            ([written("config.json", b'{"sizes": [1, 2, 3]}')], "no table"),
        ]:
            result = attempt(COMMAND, "inspect", *arguments)
            self.assertEqual((result.returncode, result.stdout), (1, ""))
            self.assertIn(f"{arguments[0]}: ", result.stderr)
            self.assertIn(reason, result.stderr)

    def test_an_error_cannot_steer_the_terminal(self):
        self.assertIn("/?[2J.npy: ", attempt(COMMAND, "inspect", FOLDER / "\x1b[2J.npy").stderr)


if __name__ == "__main__":
    unittest.main()
