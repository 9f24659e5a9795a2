"""Replicas on two hosts that talk over TCP. The hosts are network namespaces, which on_two_hosts.sh makes."""

import subprocess
import unittest
from pathlib import Path

from support.harness import BUILD, ROOT, attempt, output, temporary_folder

SCENARIOS = BUILD / "test/distribute/scenarios"
ON_TWO_HOSTS = ROOT / "test/distribute/on_two_hosts.sh"
PATIENCE = ("timeout", "--signal=KILL", "120")
MPIRUN = (
    *"mpirun --host node1,node2 --bind-to none -x TAPEFLOW_NUM_THREADS=1 --allow-run-as-root".split(),
    *"--mca mpi_yield_when_idle 1".split(),  # The two hosts share this machine's cores.
    *"--mca odls_base_sigkill_timeout 0".split(),  # Seconds that an aborted job's ranks get to clean up.
)
LARGE_GRADIENT_BYTES = 2 * 2_500_000 * 4  # Of the case "several buckets".


def setUpModule():
    # The probe leaves out on_two_hosts.sh, so that a fault in that script fails the tests and does not skip them.
    namespaces = "unshare --user --map-root-user --net --uts --mount --pid --mount-proc --kill-child"
    probe = attempt("sh", "-c", f"PATH=$PATH:/usr/sbin:/sbin; {namespaces} ip link add type veth")
    if probe.returncode != 0:
        raise unittest.SkipTest(f"it needs user and network namespaces, veth and iproute2: {probe.stderr.strip()}")


class TwoHosts(unittest.TestCase):
    def setUp(self):
        self.folder = temporary_folder()

    def start(self, *command: str | Path) -> subprocess.CompletedProcess[str]:
        """Runs a command as one rank on each host."""
        return attempt(*PATIENCE, ON_TWO_HOSTS, self.folder, *MPIRUN, *command)

    def lines(self, *command: str | Path) -> list[str]:
        result = self.start(*command)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertNotIn("error:", result.stderr)
        return result.stdout.splitlines()

    def test_each_rank_has_a_host_of_its_own(self):
        self.assertEqual(sorted(self.lines("uname", "-n")), ["node1", "node2"])

    def test_gradients_cross_the_link_and_give_the_weights_of_one_process(self):
        cases = [f"{mode} {reduction}" for mode in ("eager", "traced", "session") for reduction in ("mean", "sum")]
        expected = [f"{case} agrees" for case in [*cases, "L-BFGS", "several buckets"]]
        self.assertEqual(self.lines(SCENARIOS, "whole_batch"), expected)

        received, sent = map(int, (self.folder / "traffic").read_text().split())
        self.assertGreater(received, LARGE_GRADIENT_BYTES)
        self.assertGreater(sent, LARGE_GRADIENT_BYTES)

    def test_everyday_programs_are_right_or_refused(self):
        self.assertEqual(self.lines(SCENARIOS, "everyday"), ["done"])

    def test_a_job_ends_when_the_remote_rank_is_killed_and_resumes_from_its_checkpoint(self):
        off_the_network = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self", "OMPI_MCA_oob_tcp_if_include": "lo"}
        _, *uninterrupted = output(SCENARIOS, "resumable", self.folder / "alone", env=off_the_network).splitlines()
        self.assertEqual(len(uninterrupted), 18)

        killed = self.start(SCENARIOS, "resumable", self.folder / "run", "kill")
        self.assertNotEqual(killed.returncode, 0)
        # With Open MPI 5, rank 0 may notice the lost connection before mpirun notices the signal.
        self.assertRegex(killed.stderr, r"rank 1 .* on node node2 exited on\ssignal 9|\[node1:.* Socket closed")

        resumed_at, *weights = self.lines(SCENARIOS, "resumable", self.folder / "run")
        self.assertIn(resumed_at, ("4", "5"))  # Rank 0 may or may not have had time to save once more.
        for got, want in zip(weights, uninterrupted, strict=True):
            self.assertAlmostEqual(float(got), float(want), places=6)

    def test_a_checkpoint_that_only_one_host_sees_is_an_error(self):
        self.lines(SCENARIOS, "resumable", self.folder / "local/run")
        self.assertEqual([path.parent.name for path in self.folder.glob("*/run")], ["disk-of-node1"])

        result = self.start(SCENARIOS, "resumable", self.folder / "local/run")
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("see the same files (such as a checkpoint to resume from)", result.stderr)


if __name__ == "__main__":
    unittest.main()
