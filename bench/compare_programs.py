#!/usr/bin/env python3
"""Times loops, Jacobians and small programs beside JAX on one core, and exits with 1 if tapeflow misses a target.

Two versions of JAX are installed with micromamba and pip on first use. docs/benchmarking.md has the method.
"""

import argparse
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from peers import contenders
from peers.contenders import Command
from peers.options import mode_names, positive
from peers.results import markdown_table, microseconds

NEW_JAX = "jax-0.12.2"
OLD_JAX = "jax-0.4.30"  # Its runtime is faster on some small loops.
PEERS = [NEW_JAX, OLD_JAX]

# How many times as fast as the faster JAX a traced call must be.
TARGETS = {
    "ode": 0.2,
    "recurrence": 0.4,
    "trajectory": 1.0,
    "kalman": 2.0,
    "schools": 0.2,
    "logistic": 0.9,
    "jacobian": 0.7,
    "hessian": 1.5,
    "examples": 1.0,
    "process": 1.5,
}
FIRST_CALL_TARGET = 0.25  # The most that the first traced call may take, as a share of the newer JAX's.
TOLERANCE = 1e-8


@dataclass(frozen=True)
class Timing:
    """One contender's medians over the rounds."""

    us_per_call: float
    first_call_us: float


@dataclass(frozen=True)
class Result:
    """One program. tapeflow's contenders are named after their modes."""

    program: str
    timings: dict[str, Timing]

    def ratio(self, mode: str) -> float:
        return min(self.timings[peer].us_per_call for peer in PEERS) / self.timings[mode].us_per_call

    def first_call_share(self, mode: str) -> float:
        return self.timings[mode].first_call_us / self.timings[NEW_JAX].first_call_us


def program_name(text: str) -> str:
    if text not in TARGETS:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(TARGETS)}")
    return text


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("programs", nargs="*", type=program_name, help=f"of {', '.join(TARGETS)}; default: all")
    add("--modes", type=mode_names, default="eager,traced", help="default: %(default)s")
    add("--rounds", type=positive, default=3, help="default: %(default)s")
    add("--executable", type=Path, help="a build of bench/peers/programs.cpp to run; default: build it")
    return parser.parse_args()


def find_executable(given: Path | None) -> Path:
    if given is None:
        contenders.build_tapeflow("bench/programs")
        return contenders.BUILD / "bench/programs"
    if not given.is_file():
        sys.exit(f"compare_programs.py: there is no file {given}")
    return given.resolve()


def jax_command(peer: str, program: str) -> Command:
    python = contenders.install_from_pypi(peer) / "bin/python"
    return [str(python), "-B", str(contenders.HERE / "programs_jax.py"), program]


def compare(program: str, executable: Path, modes: list[str], rounds: int) -> Result:
    commands = {peer: jax_command(peer, program) for peer in PEERS}
    commands |= {mode: [str(executable), program, mode] for mode in modes}
    reports = contenders.take_turns(commands, rounds, lambda command: contenders.run_pinned(command, threads=1))

    expected = reports[NEW_JAX][0]["check"]
    timings = {}
    for contender, runs in reports.items():
        checks = [run["check"] for run in runs]
        if not all(abs(check - expected) <= TOLERANCE * abs(expected) for check in checks):
            sys.exit(f"{program}: {contender} computed {checks}, not {expected}")
        timings[contender] = Timing(
            us_per_call=statistics.median(run["us_per_call"] for run in runs),
            first_call_us=statistics.median(run["first_call_us"] for run in runs),
        )
    print(f"{program}: all computed {expected:.8g}", file=sys.stderr)
    return Result(program, timings)


def tables(results: list[Result], modes: list[str]) -> str:
    names = [*PEERS, *modes]
    ratios, calls, first_calls = [], [], []
    for result in results:
        speeds = [f"{result.ratio(mode):.3g}" for mode in modes]
        shares = [f"{result.first_call_share(mode):.2g}" for mode in modes]
        ratios.append([result.program, *speeds, f"{TARGETS[result.program]:g}", *shares, f"{FIRST_CALL_TARGET:g}"])
        calls.append([result.program, *(microseconds(result.timings[name].us_per_call) for name in names)])
        first_calls.append([result.program, *(microseconds(result.timings[name].first_call_us) for name in names)])
    share_columns = [f"first call, {mode}" for mode in modes]
    ratio_header = ["Program", *modes, "traced target", *share_columns, "traced, at most"]
    sections = {
        f"Times the faster JAX, and the first call as a share of {NEW_JAX}'s": markdown_table(ratio_header, ratios),
        "Microseconds a call": markdown_table(["Program", *names], calls),
        "Microseconds for the first call": markdown_table(["Program", *names], first_calls),
    }
    return "\n".join(f"### {title}\n\n{table}" for title, table in sections.items())


def misses(result: Result) -> list[str]:
    found = []
    ratio, target = result.ratio("traced"), TARGETS[result.program]
    if ratio < target:
        found.append(f"{result.program}: traced {ratio:.3g}x, target {target:g}x")
    share = result.first_call_share("traced")
    if share > FIRST_CALL_TARGET:
        found.append(f"{result.program}: first call {share:.3g} of JAX's, at most {FIRST_CALL_TARGET:g}")
    return found


def main() -> int:
    args = parse_arguments()
    try:
        executable = find_executable(args.executable)
        results = [compare(program, executable, args.modes, args.rounds) for program in args.programs or TARGETS]
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"compare_programs.py: {error}")
    print(tables(results, args.modes))
    if "traced" not in args.modes:  # Eager calls have no target.
        return 0
    missed = [miss for result in results for miss in misses(result)]
    print("\n  ".join([f"{len(missed)} below target:", *missed]) if missed else "every target met")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
