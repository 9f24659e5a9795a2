"""tapeflow bench: which cases run and how their figures relate, never how long they take."""

import json
import unittest

from support.harness import BUILD, attempt, output, temporary_folder

BENCH = (BUILD / "lib/cli/tapeflow", "bench")
FOLDER = temporary_folder()
SMALL_SHAPES = ("--product", "3x5x7", "--convolution", "2x5x4x3x2x2", "--shape", "3x9")


def run(*arguments):
    """The table, the JSON's context, and its median rows by the names of their cases."""
    path = FOLDER / "results.json"
    table = output(*BENCH, *arguments, "--seconds", "0.001", "--json", path)
    report = json.loads(path.read_text())
    medians = [row for row in report["benchmarks"] if row["aggregate_name"] == "median"]
    return table, report["context"], {row["name"].split("/min_time")[0]: row for row in medians}


class Bench(unittest.TestCase):
    def assert_work(self, row, rate, amount):
        self.assertEqual(row["time_unit"], "ns")
        self.assertAlmostEqual(row[rate] * row["real_time"] * 1e-9 / amount, 1, places=3)
        self.assertAlmostEqual(row["share_of_peak"] * row["peak"] / row[rate], 1, places=3)

    def test_every_listed_case_is_in_the_table_and_the_json(self):
        table, context, rows = run(*SMALL_SHAPES, "--dtype", "float64", "--threads", "2")
        self.assertEqual((context["dtype"], context["threads"]), ("float64", "2"))
        self.assertEqual(list(rows), output(*BENCH, *SMALL_SHAPES, "--list").split())
        self.assertEqual(list(rows), [line.split()[0] for line in table.splitlines() if line.endswith("%")])
        self.assert_work(rows["product/matmul_ta/3x5x7/openblas"], "flops_per_second", 2 * 3 * 5 * 7)
        self.assert_work(rows["convolution/conv2d/2x5x4x3x2x2/tapeflow"], "flops_per_second", 2 * 40 * 24)
        self.assert_work(rows["elementwise/add/3x9/xtensor"], "bytes_per_second", 3 * 27 * 8)
        self.assert_work(rows["reduction/sum/3x9/tapeflow"], "bytes_per_second", 27 * 8)

    def test_a_filter_picks_among_the_default_cases(self):
        _, context, rows = run("^dispatch.*(eager|recorded|traced)$")
        self.assertEqual(context["dtype"], "float32")
        self.assertEqual(list(rows), [f"dispatch/add/1x16/{mode}" for mode in ("eager", "recorded", "traced")])
        self.assert_work(rows["dispatch/add/1x16/eager"], "bytes_per_second", 3 * 16 * 4)

    def test_a_sweep_has_a_row_for_each_product_and_a_summary(self):
        self.assertGreater(len(output(*BENCH, "--sweep", "--list").split()), 2 * 300)
        lines = output(*BENCH, "--sweep", "matmul_ta/(17|32)x", "--seconds", "0.001").splitlines()
        rows = [line for line in lines if line.startswith("product/matmul_ta/")]
        slower = sum(row.endswith("slower") for row in rows)
        self.assertGreater(len(rows), 10)
        self.assertIn(f"{len(rows)} products, {slower} of them over 5% slower", lines[-1])

    def test_bad_options_are_named(self):
        for arguments, reason in [
            (["--product", "3x4"], "MxKxN"),
            (["--shape", "3x0"], "3x0"),
            (["--shape", "3x4.5"], "3x4.5"),
            (["--shape", "2000000000x2000000000"], "the limit is"),
            (["--dtype", "int32"], "int32"),
            (["--threads", "0"], "--threads"),
            (["--seconds", "nan"], "--seconds"),
            (["("], "not a regular expression"),
            (["absent"], "no name matches absent"),
            (["dispatch", "--json", FOLDER / "absent/results.json"], "absent/results.json"),
        ]:
            with self.subTest(arguments):
                result = attempt(*BENCH, *arguments)
                self.assertIn(result.returncode, (1, 2))
                self.assertIn(reason, result.stderr)


if __name__ == "__main__":
    unittest.main()
