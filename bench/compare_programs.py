#!/usr/bin/env python3
"""Times loops, Jacobians and small programs beside JAX on one core, and exits with 1 if tapeflow misses a target.

Two versions of JAX are installed with micromamba and pip on first use. docs/reference/performance.md has the method.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from peers import contenders
from peers.contenders import Command
from peers.options import mode_names, positive
from peers.results import markdown_table, microseconds

NEW_JAX = contenders.JAX
OLD_JAX = "jax-0.4.30"  # Its runtime is faster on some small loops.
PEERS = [NEW_JAX, OLD_JAX]
MODES = ["eager", "traced", "compiled"]
BY_HAND = "by-hand"  # A mode of `ode` alone: its gradient in plain C++.

# How many times as fast as the faster JAX a call must be. Eager calls have no target.
TARGETS = {
    "ode": {"traced": 0.2, "compiled": 1.0},
    "recurrence": {"traced": 0.4, "compiled": 1.1},
    "trajectory": {"traced": 1.0, "compiled": 1.2},
    "kalman": {"traced": 2.0, "compiled": 8.0},
    "schools": {"traced": 0.2, "compiled": 1.1},
    "logistic": {"traced": 0.9, "compiled": 1.0},
    "jacobian": {"traced": 0.7, "compiled": 1.1},
    "hessian": {"traced": 1.5, "compiled": 1.5},
    "examples": {"traced": 1.0, "compiled": 1.1},
    "process": {"traced": 1.5, "compiled": 1.5},
    "volatility": {"traced": 0.1, "compiled": 0.8},
    "markov": {"traced": 0.1, "compiled": 0.8},
    "kinematics": {"traced": 0.1, "compiled": 0.8},
    "rollouts": {"traced": 0.1, "compiled": 0.8},
    "bounce": {"traced": 0.1, "compiled": 0.8},
}
# The most that the first call may take, as a share of the newer JAX's.
FIRST_CALL_LIMITS = {"traced": 0.25, "compiled": 2.0}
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
    add("--modes", type=mode_names(MODES), default="traced,compiled", help="or eager; default: %(default)s")
    add("--rounds", type=positive, default=3, help="default: %(default)s")
    add("--executable", type=Path, help="a build of bench/peers/programs/ to run; default: build it")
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


def run_with_empty_cache(command: Command) -> dict[str, float]:
    """No run finds machine code from an earlier one, so its first call includes the compiler."""
    with tempfile.TemporaryDirectory() as cache:
        return contenders.run_pinned(["env", f"TAPEFLOW_CACHE_DIR={cache}", *command], threads=1)


def compare(program: str, executable: Path, modes: list[str], rounds: int) -> Result:
    commands = {peer: jax_command(peer, program) for peer in PEERS}
    commands |= {mode: [str(executable), program, mode] for mode in modes}
    if program == "ode":
        commands[BY_HAND] = [str(executable), program, BY_HAND]
    reports = contenders.take_turns(commands, rounds, run_with_empty_cache)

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


def with_targets(modes: list[str]) -> list[str]:
    return [mode for mode in modes if mode != "eager"]


def ratio_table(results: list[Result], modes: list[str]) -> str:
    held = with_targets(modes)
    rows = []
    for result in results:
        ratios = [f"{result.ratio(mode):.3g}" for mode in modes]
        targets = [f"{TARGETS[result.program][mode]:g}" for mode in held]
        rows.append([result.program, *ratios, *targets])
    return markdown_table(["Program", *modes, *(f"{mode} target" for mode in held)], rows)


def first_call_table(results: list[Result], modes: list[str]) -> str:
    held = with_targets(modes)
    limits = [f"{FIRST_CALL_LIMITS[mode]:g}" for mode in held]
    rows = []
    for result in results:
        shares = [f"{result.first_call_share(mode):.2g}" for mode in modes]
        rows.append([result.program, *shares, *limits])
    return markdown_table(["Program", *modes, *(f"{mode}, at most" for mode in held)], rows)


def floor_table(result: Result) -> str:
    floor = result.timings[BY_HAND].us_per_call
    rows = [
        [name, microseconds(timing.us_per_call), f"{timing.us_per_call / floor:.3g}"]
        for name, timing in result.timings.items()
    ]
    return markdown_table(["Contender", "Microseconds a call", "Times the floor"], rows)


def tables(results: list[Result], modes: list[str]) -> str:
    names = [*PEERS, *modes]
    calls, first_calls = [], []
    for result in results:
        calls.append([result.program, *(microseconds(result.timings[name].us_per_call) for name in names)])
        first_calls.append([result.program, *(microseconds(result.timings[name].first_call_us) for name in names)])
    sections = {
        "Times as fast as the faster JAX": ratio_table(results, modes),
        f"The first call as a share of {NEW_JAX}'s": first_call_table(results, modes),
        "Microseconds a call": markdown_table(["Program", *names], calls),
        "Microseconds for the first call": markdown_table(["Program", *names], first_calls),
    }
    for result in results:
        if BY_HAND in result.timings:
            sections[f"The floor: {result.program} by hand in C++"] = floor_table(result)
    return "\n".join(f"### {title}\n\n{table}" for title, table in sections.items())


def misses(result: Result, mode: str) -> list[str]:
    found = []
    ratio, target = result.ratio(mode), TARGETS[result.program][mode]
    if ratio < target:
        found.append(f"{result.program}: {mode} {ratio:.3g}x, target {target:g}x")
    share, limit = result.first_call_share(mode), FIRST_CALL_LIMITS[mode]
    if share > limit:
        found.append(f"{result.program}: first {mode} call {share:.3g} of JAX's, at most {limit:g}")
    return found


def main() -> int:
    args = parse_arguments()
    try:
        executable = find_executable(args.executable)
        results = [compare(program, executable, args.modes, args.rounds) for program in args.programs or TARGETS]
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"compare_programs.py: {error}")
    print(tables(results, args.modes))
    held = with_targets(args.modes)
    if not held:
        return 0
    missed = [miss for result in results for mode in held for miss in misses(result, mode)]
    print("\n  ".join([f"{len(missed)} below target:", *missed]) if missed else "every target met")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
