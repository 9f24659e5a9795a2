"""Replicas under a real mpirun, which is kept to shared memory and the loopback interface."""

import os
import subprocess
import unittest
from pathlib import Path

from support.harness import BUILD, attempt, temporary_folder

FOLDER = temporary_folder()
SCENARIOS = BUILD / "test/distribute/scenarios"
SETTINGS = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",  # Seconds that an aborted job's ranks get to clean up.
    "TAPEFLOW_NUM_THREADS": "1",
}
PATIENCE = ("timeout", "120")  # Ends a job that hangs, with the status 124.
SCRIPT = """
#include <tapeflow/distribute.hpp>
#include <tapeflow/measure/runtime.hpp>
#include <cstdio>
int main(int argc, char** argv) {
  const tapeflow::distribute::Replicas replicas;
  std::printf("%d replicas of %d threads\\n", replicas.size(), tapeflow::num_threads());
  for (int i = 1; i < argc; ++i) std::printf("[%s]", argv[i]);
}
"""


def run(ranks: int, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    """Runs a scenario under mpirun, or alone for 0 ranks."""
    options = f"-n {ranks} --host localhost --oversubscribe --bind-to none --allow-run-as-root"
    launcher = ["mpirun", *options.split()] if ranks else []
    return attempt(*PATIENCE, *launcher, SCENARIOS, *arguments, env=SETTINGS)


class Replicas(unittest.TestCase):
    def lines(self, ranks: int, *arguments: str | Path) -> list[str]:
        result = run(ranks, *arguments)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertNotIn("error:", result.stderr)
        return result.stdout.splitlines()

    def failure(self, ranks: int, *arguments: str | Path) -> str:
        result = run(ranks, *arguments)
        self.assertNotIn(result.returncode, (0, 124), result.stderr)
        return result.stderr

    def test_ranks_give_the_weights_of_one_process_on_the_whole_batch(self):
        cases = [f"{mode} {reduction}" for mode in ("eager", "traced", "session") for reduction in ("mean", "sum")]
        for ranks in (2, 3):
            with self.subTest(ranks=ranks):
                expected = [f"{case} agrees" for case in [*cases, "L-BFGS", "several buckets"]]
                self.assertEqual(self.lines(ranks, "whole_batch"), expected)

    def test_ranks_share_variables_but_not_draws_and_only_one_prints(self):
        result = run(3, "services")
        self.assertEqual((result.returncode, result.stdout), (0, "rank 0 of 3\n"), result.stderr)
        self.assertEqual(result.stderr.count("progress"), 1)

    def test_ranks_that_differ_get_an_error(self):
        for what, mention in [
            ("shape", "kernel float32[3], but rank 1 is making the variable kernel float32[4]"),
            ("count", "rank 1 is making the variable extra"),
            ("data", "rank 1 is sharding 9 examples"),
            ("values", "make variables inside the scope"),
        ]:
            with self.subTest(what):
                self.assertIn(mention, self.failure(2, "differing", what))

    def test_a_gradient_has_the_weight_of_its_own_batch_or_is_refused(self):
        for ranks in (2, 3):
            with self.subTest(ranks=ranks):
                self.assertEqual(self.lines(ranks, "batch_weights"), ["done"])

    def test_an_empty_shard_spoils_no_gradient_loss_or_metric(self):
        self.assertEqual(self.lines(3, "empty_shards"), ["done"] * 3)

    def test_every_rank_gets_an_error_when_weights_or_rates_drift_apart(self):
        self.assertEqual(self.lines(3, "drifting"), ["done"])

    def test_everyday_programs_are_right_or_refused(self):
        self.assertEqual(self.lines(2, "everyday"), ["done"])

    def test_exit_on_one_rank_ends_the_job(self):
        for meanwhile in ("step", "sleep"):
            with self.subTest(meanwhile):
                self.assertEqual(run(2, "exiting", "3", meanwhile).returncode, 3)
        self.assertEqual(run(2, "exiting", "256", "sleep").returncode, 1)
        for meanwhile, mention in [("step", "rank 1 is leaving the scope"), ("start again", "rank 1 is exiting")]:
            with self.subTest(meanwhile):
                self.assertIn(mention, self.failure(2, "exiting", "0", meanwhile))

    def test_exit_is_no_failure_if_no_rank_needs_another(self):
        for meanwhile in ("exit", "return"):
            with self.subTest(meanwhile):
                self.assertEqual(self.lines(2, "exiting", "0", meanwhile), [])

    def test_a_failed_job_ends_and_resumes_on_any_number_of_ranks(self):
        uninterrupted = self.lines(0, "resumable", FOLDER / "alone")
        self.assertEqual(len(uninterrupted), 19)
        for how, mention, ranks in [("throw", "gives up", 2), ("kill", "signal 9", 3), ("return", "leaving", 0)]:
            with self.subTest(how):
                self.assertIn(mention, self.failure(2, "resumable", FOLDER / how, how))
                resumed_at, *weights = self.lines(ranks, "resumable", FOLDER / how)
                self.assertIn(resumed_at, ("4", "5"))  # Rank 0 may or may not have had time to save once more.
                for got, want in zip(weights, uninterrupted[1:], strict=True):
                    self.assertAlmostEqual(float(got), float(want), places=6)

    def test_the_command_divides_the_cores_and_passes_arguments_as_they_are(self):
        def start(source: str, *arguments: str) -> subprocess.CompletedProcess[str]:
            (FOLDER / "script.cpp").write_text(source)
            command = (BUILD / "lib/cli/tapeflow", "run", "--replicas", "2", FOLDER / "script.cpp", *arguments)
            return attempt(
                *PATIENCE, "env", "-u", "TAPEFLOW_NUM_THREADS", *command, env={"TAPEFLOW_CACHE_DIR": FOLDER / "cache"}
            )

        threads = max(len(os.sched_getaffinity(0)) // 2, 1)
        result = start(SCRIPT, ":", "--mca", "", "a b")
        self.assertEqual(result.stdout, f"2 replicas of {threads} threads\n[:][--mca][][a b]", result.stderr)
        self.assertIn("separate copies", start("int main() {}").stderr)


if __name__ == "__main__":
    unittest.main()
