"""Builds tapeflow's side of the comparisons, installs the peers, and runs any of them."""

import hashlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = Path(os.environ.get("TAPEFLOW_BUILD_DIR") or ROOT / "build").resolve()
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tapeflow-peers"
PACKAGES = {
    "libtorch-mkl": ["libtorch=2.14.1=cpu_mkl*"],
    "libtorch-openblas": ["libtorch=2.13.0=cpu_generic*", "libblas=*=*openblas", "libopenblas=*=openmp*"],
}
JAX = "jax-0.12.2"
LIBTORCH = list(PACKAGES)
PEERS = [*LIBTORCH, "jax"]
# A pinned OpenBLAS core type would handicap whichever contender uses it, and TAPEFLOW_GEMM is set per contender.
IGNORED_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "TAPEFLOW_GEMM")

Command = list[str]
Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Measurement:
    """The median time and the largest peak resident memory over the rounds, and what each round computed."""

    us_per_step: float
    peak_mb: float
    checks: list[float]


def require(program: str, source: str) -> str:
    return shutil.which(program) or sys.exit(f"the comparison needs the program {program}: install {source}")


def build_tapeflow(*targets: str) -> dict[str, str]:
    """Brings the library and these Ninja targets up to date, and gives what `tapeflow info` says."""
    info = subprocess.check_output([ROOT / "tapeflow", "info"], text=True)
    subprocess.run(["ninja", "-C", BUILD, *targets], check=True, stdout=sys.stderr)
    return {name: value.strip() for name, _, value in (line.partition("  ") for line in info.splitlines())}


def install(peer: str, packages: list[str]) -> Path:
    """The peer's conda environment."""
    prefix = CACHE / peer
    if not prefix.exists():
        print(f"installing {peer} in {prefix}", file=sys.stderr)
        create = [require("micromamba", "it from conda-forge"), "create", "-y", "-p", str(prefix), "-c", "conda-forge"]
        subprocess.run([*create, *packages], check=True, stdout=subprocess.DEVNULL)
    return prefix


def install_from_pypi(peer: str) -> Path:
    """The environment of the peer jax-VERSION. PyPI has versions of JAX that conda-forge lacks."""
    prefix = install(peer, ["python=3.12", "pip"])
    # The environment alone proves nothing, since pip may have failed or been interrupted.
    if not any(prefix.glob(f"lib/python*/site-packages/{peer}.dist-info")):
        version = peer.removeprefix("jax-")
        pip = [str(prefix / "bin/python"), "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, f"jax=={version}", f"jaxlib=={version}"], check=True, stdout=sys.stderr)
    return prefix


def libtorch_program(peer: str) -> Path:
    """Named for its source's contents, so that a fresh checkout does not spend a minute on building it again."""
    prefix, source = install(peer, PACKAGES[peer]), HERE / "libtorch.cpp"
    program = prefix / f"workloads-{hashlib.sha256(source.read_bytes()).hexdigest()[:12]}"
    if not program.exists():
        print(f"building the workloads for {peer}", file=sys.stderr)
        includes = [f"-I{prefix}/include", f"-I{prefix}/include/torch/csrc/api/include"]
        libraries = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-ltorch", "-ltorch_cpu", "-lc10"]
        unfinished = program.with_suffix(".partial")
        subprocess.run(["g++", "-std=c++20", "-O2", source, *includes, *libraries, "-o", unfinished], check=True)
        unfinished.replace(program)
    return program


def peer_command(peer: str, workload: str, sizes: list[str], threads: int) -> Command:
    if peer == "jax":
        python = install_from_pypi(JAX) / "bin/python"
        return [str(python), "-B", str(HERE / "jax_jit.py"), workload, *sizes]
    return [str(libtorch_program(peer)), workload, str(threads), *sizes]


def tapeflow_command(mode: str, workload: str, sizes: list[str], threads: int) -> Command:
    return [str(BUILD / "bench/workloads"), workload, str(threads), mode, *sizes]


def tape_length_command(ops: int) -> Command:
    return [str(BUILD / "bench/tape_length"), str(ops)]


def run_pinned(command: Command, threads: int) -> dict[str, float]:
    """Runs a contender on one core for each thread, and gives the JSON that it prints."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[-threads:]))
    environment = {name: value for name, value in os.environ.items() if name not in IGNORED_VARIABLES}
    printed: dict[str, float] = json.loads(subprocess.check_output(["taskset", "-c", cores, *command], env=environment))
    return printed


def take_turns(
    commands: Mapping[str, Command], rounds: int, run: Callable[[Command], Outcome]
) -> dict[str, list[Outcome]]:
    """Each contender's outcome in each round. They take turns, so that a slow spell of the machine hits them all."""
    turns = [{name: run(command) for name, command in commands.items()} for _ in range(rounds)]
    return {name: [turn[name] for turn in turns] for name in commands}


def run_once(command: Command, threads: int) -> Measurement:
    with tempfile.NamedTemporaryFile("r") as kilobytes:
        # The peak of a child of this script would count the interpreter's memory, which exceeds tapeflow's.
        meter = [require("time", "GNU time"), "--format=%M", f"--output={kilobytes.name}"]
        printed = run_pinned([*meter, *command], threads)
        return Measurement(printed["us_per_step"], int(kilobytes.read()) * 1024 / 1e6, [printed["check"]])


def measure(commands: Mapping[str, Command], threads: int, rounds: int) -> dict[str, Measurement]:
    outcomes = take_turns(commands, rounds, lambda command: run_once(command, threads))
    return {
        name: Measurement(
            statistics.median(run.us_per_step for run in runs),
            max(run.peak_mb for run in runs),
            [check for run in runs for check in run.checks],
        )
        for name, runs in outcomes.items()
    }
