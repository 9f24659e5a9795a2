#!/usr/bin/env python3
"""Times tapeflow beside libtorch and JAX, taking turns in one run, and exits with 1 if it misses a target.

The peers are installed from conda-forge and PyPI on first use. docs/reference/performance.md has the method.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from peers import contenders
from peers.chart import chart
from peers.contenders import Command, Measurement, measure, peer_command, tapeflow_command
from peers.options import mode_names, positive
from peers.results import MODES, RIVALS, Result, markdown_table, microseconds, second_thread_gains, tables

# Times faster than the fastest peer: eager against libtorch, traced against libtorch and JAX.
TARGETS = {
    "ops": {"eager": 15.0},
    "tape": {"eager": 35.0},
    "tiny": {"eager": 7.0, "traced": 12.0},
    "mlp": {"eager": 1.25, "traced": 1.4},
    "cnn": {"eager": 2.3, "traced": 3.2},
    "lstm": {"eager": 3.5, "traced": 4.2},
    "transformer": {"eager": 1.8, "traced": 2.3},
    "pinn": {"eager": 5.0, "traced": 3.3},
}
# What a second thread must gain in a traced step. Nothing else may lose by it, beyond the noise.
TRACED_GAINS = {"mlp": 1.7, "cnn": 1.8, "lstm": 1.6, "transformer": 1.8, "pinn": 1.7}
NO_LOSS = 0.93
MEMORY_TARGET = 0.5  # Of libtorch's peak, at the default sizes.
# The default batch and width, as in the three programs.
MODELS = {
    "tiny": (32, 32),
    "mlp": (128, 256),
    "cnn": (64, 16),
    "lstm": (32, 64),
    "transformer": (16, 64),
    "pinn": (256, 32),
}
TAPE_LENGTHS = (10_000, 100_000)
GROWTH = 10


def workload_spec(text: str) -> str:
    name, *sizes = text.split(":")
    if name not in TARGETS:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(TARGETS)}")
    if sizes and (name not in MODELS or len(sizes) != 2):
        raise argparse.ArgumentTypeError(f"{text}: sizes are NAME:BATCH:WIDTH, for {', '.join(MODELS)}")
    return ":".join([name, *(str(positive(size)) for size in sizes)])


def thread_counts(text: str) -> list[int]:
    counts, cores = sorted(set(map(positive, text.split(",")))), len(os.sched_getaffinity(0))
    if counts[-1] > cores:
        raise argparse.ArgumentTypeError(f"{counts[-1]} threads are more than the {cores} core(s) available")
    return counts


def modes_of(spec: str, asked: list[str]) -> list[str]:
    return [mode for mode in TARGETS[spec.split(":")[0]] if mode in asked]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", type=workload_spec, help=f"NAME or NAME:BATCH:WIDTH, of {', '.join(TARGETS)}")
    add("--modes", type=mode_names(MODES), default="eager,traced", help="default: %(default)s")
    add("--threads", type=thread_counts, default="1,2", help="default: %(default)s")
    add("--rounds", type=positive, default=3, help="default: %(default)s")
    add("--output", type=Path, default=contenders.BUILD / "comparison", help="a folder; default: %(default)s")
    goal = parser.add_mutually_exclusive_group().add_argument
    goal("--share", type=float, default=1.0, help="the part of each target that must be reached")
    goal("--target", type=float, help="one ratio for every workload, in place of the targets")
    goal("--scaling", action="store_true", help="run tapeflow alone, at ten times the batch and tape length")
    args = parser.parse_args()
    if not (args.share > 0 and (args.target is None or args.target > 0)):
        parser.error("--share and --target must be above 0")
    available = [name for name in TARGETS if modes_of(name, args.modes) and not (args.scaling and name == "ops")]
    for spec in args.workloads:
        if spec.split(":")[0] not in available:
            parser.error(f"with these options the workloads are {', '.join(available)}, and not {spec}")
    args.workloads = list(dict.fromkeys(args.workloads)) or available
    return args


def describe_machine(info: dict[str, str]) -> dict[str, str]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    peers = {peer: " ".join(packages) for peer, packages in contenders.PACKAGES.items()}
    peers["jax"] = contenders.JAX
    return {"cpu": model[1] if model else platform.machine(), "system": platform.platform(), **info, **peers}


def compare(spec: str, threads: int, args: argparse.Namespace) -> Result:
    name, *sizes = spec.split(":")
    modes = modes_of(spec, args.modes)
    commands = {peer: peer_command(peer, name, sizes, threads) for mode in modes for peer in RIVALS[mode]}
    for mode in modes:
        commands[mode] = tapeflow_command(mode, name, sizes, threads)
        if name in MODELS:
            commands[f"{mode}-blas"] = ["env", "TAPEFLOW_GEMM=blas", *commands[mode]]
    measurements = measure(commands, threads, args.rounds)

    expected = measurements["libtorch-mkl"].checks[0]
    for contender, measurement in measurements.items():
        if not all(abs(check - expected) <= 1e-3 * abs(expected) for check in measurement.checks):
            sys.exit(f"{spec}: {contender} computed {measurement.checks}, not {expected}")
    targets = {mode: args.target or TARGETS[name][mode] * args.share for mode in modes}
    result = Result(spec, threads, measurements, targets)
    ratios = ", ".join(f"{contender} {ratio:.2f}x" for contender, ratio in result.ratios().items())
    print(f"{spec}, {threads} thread(s): {ratios}", file=sys.stderr)
    return result


def misses(result: Result) -> list[str]:
    found = [
        f"{mode} {result.ratio(mode):.2f}x, target {target:.3g}x"
        for mode, target in result.targets.items()
        if result.ratio(mode) < target
    ]
    if result.workload in TARGETS and result.memory_share() > MEMORY_TARGET:
        found.append(f"memory {result.memory_share():.0%} of libtorch's, target {MEMORY_TARGET:.0%}")
    return [f"{result.workload}, {result.threads} thread(s): {miss}" for miss in found]


def missed_gains(results: list[Result]) -> list[str]:
    found = []
    for workload, gains in second_thread_gains(results).items():
        for mode, gain in gains.items():
            target = TRACED_GAINS.get(workload, NO_LOSS) if mode == "traced" else NO_LOSS
            if gain < target:
                found.append(f"{workload}: a second thread gains {gain:.2f}x {mode}, target {target:.3g}x")
    return found


def growing_commands(spec: str, threads: int, modes: list[str]) -> dict[str, list[Command]]:
    """Commands for a size and for ten times that size, under the label of their row."""
    if spec == "tape":
        return {
            f"tape, {ops:,} to {GROWTH * ops:,} ops": [contenders.tape_length_command(n) for n in (ops, GROWTH * ops)]
            for ops in TAPE_LENGTHS
        }
    name, *sizes = spec.split(":")
    batch, width = map(int, sizes or MODELS[name])
    return {
        f"{name}, {mode}, batch {batch:,} to {GROWTH * batch:,}": [
            tapeflow_command(mode, name, [str(n), str(width)], threads) for n in (batch, GROWTH * batch)
        ]
        for mode in modes
    }


def growth_cells(small: Measurement, large: Measurement, idle_mb: float) -> list[str]:
    small_mb, large_mb = small.peak_mb - idle_mb, large.peak_mb - idle_mb
    return [
        f"{microseconds(small.us_per_step)} to {microseconds(large.us_per_step)}",
        f"{large.us_per_step / small.us_per_step:.1f}",
        f"{small_mb:.1f} to {large_mb:.1f}",
        f"{large_mb / small_mb:.1f}" if small_mb >= 0.5 else "",  # Less than that is within the noise of the idle peak.
    ]


def save(args: argparse.Namespace, stem: str, machine: dict[str, str], results: object, markdown: str) -> None:
    record = {"machine": machine, "rounds": args.rounds, "results": results}
    (args.output / f"{stem}.json").write_text(json.dumps(record, indent=1) + "\n")
    (args.output / f"{stem}.md").write_text(markdown)
    print(markdown)
    print(f"wrote {args.output / stem}.*", file=sys.stderr)


def run_scaling(args: argparse.Namespace, machine: dict[str, str]) -> int:
    rows, records = [], []
    for threads in args.threads:
        idle_mb = contenders.run_once(tapeflow_command("eager", "ops", [], threads), threads).peak_mb
        for spec in args.workloads:
            for label, (small, large) in growing_commands(spec, threads, args.modes).items():
                print(f"{label}, {threads} thread(s)", file=sys.stderr)
                pair = measure({"small": small, "large": large}, threads, args.rounds)
                rows.append([label, str(threads), *growth_cells(pair["small"], pair["large"], idle_mb)])
                sizes = {size: asdict(measurement) for size, measurement in pair.items()}
                records.append({"workload": label, "threads": threads, "idle_mb": idle_mb, **sizes})
    header = ["Workload", "Threads", "Microseconds a step", "Growth", "MB above an idle process", "Growth"]
    save(args, "scaling", machine, records, markdown_table(header, rows))
    return 0


def run_comparison(args: argparse.Namespace, machine: dict[str, str]) -> int:
    results = [compare(spec, threads, args) for spec in args.workloads for threads in args.threads]
    (args.output / "comparison.svg").write_text(chart(results), encoding="utf-8")
    records = [{**asdict(result), "ratios": result.ratios()} for result in results]
    save(args, "comparison", machine, records, tables(results))
    missed = [miss for result in results for miss in misses(result)] + missed_gains(results)
    print("\n  ".join([f"{len(missed)} below target:", *missed]) if missed else "every target met")
    return 1 if missed else 0


def main() -> int:
    args = parse_arguments()
    try:
        machine = describe_machine(contenders.build_tapeflow("bench/workloads", "bench/tape_length"))
        args.output.mkdir(parents=True, exist_ok=True)
        return run_scaling(args, machine) if args.scaling else run_comparison(args, machine)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"compare.py: {error}")


if __name__ == "__main__":
    sys.exit(main())
