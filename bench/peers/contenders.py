"""Builds tapeflow's side of the comparison, installs the peers, and runs any of them."""

import hashlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = Path(os.environ.get("TAPEFLOW_BUILD_DIR") or ROOT / "build").resolve()
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tapeflow-peers"
PACKAGES = {
    "libtorch-mkl": ["libtorch=2.14.1=cpu_mkl*"],
    "libtorch-openblas": ["libtorch=2.13.0=cpu_generic*", "libblas=*=*openblas", "libopenblas=*=openmp*"],
    "jax": ["python=3.12", "jax=0.10.2", "jaxlib=*=cpu*"],
}
LIBTORCH = ["libtorch-mkl", "libtorch-openblas"]
# A pinned OpenBLAS core type would handicap whichever contender uses it, and TAPEFLOW_GEMM is set per contender.
IGNORED_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "TAPEFLOW_GEMM")

Command = list[str]


@dataclass(frozen=True)
class Measurement:
    """The median time and the largest peak resident memory over the rounds, and what each round computed."""

    us_per_step: float
    peak_mb: float
    checks: list[float]


def require(program: str, source: str) -> str:
    return shutil.which(program) or sys.exit(f"compare.py needs the program {program}: install {source}")


def build_tapeflow() -> dict[str, str]:
    """Brings the library and the workloads up to date, and gives what `tapeflow info` says."""
    info = subprocess.check_output([ROOT / "tapeflow", "info"], text=True)
    subprocess.run(["ninja", "-C", BUILD, "bench/workloads", "bench/tape_length"], check=True, stdout=sys.stderr)
    return {name: value.strip() for name, _, value in (line.partition("  ") for line in info.splitlines())}


def install(peer: str) -> Path:
    """The peer's conda environment."""
    prefix = CACHE / peer
    if not prefix.exists():
        print(f"installing {peer} in {prefix}", file=sys.stderr)
        create = [require("micromamba", "it from conda-forge"), "create", "-y", "-p", str(prefix), "-c", "conda-forge"]
        subprocess.run([*create, *PACKAGES[peer]], check=True, stdout=subprocess.DEVNULL)
    return prefix


def libtorch_program(peer: str) -> Path:
    """Named for its source's contents, so that a fresh checkout does not spend a minute on building it again."""
    prefix, source = install(peer), HERE / "libtorch.cpp"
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
        return [str(install(peer) / "bin/python"), "-B", str(HERE / "jax_jit.py"), workload, *sizes]
    return [str(libtorch_program(peer)), workload, str(threads), *sizes]


def tapeflow_command(mode: str, workload: str, sizes: list[str], threads: int) -> Command:
    return [str(BUILD / "bench/workloads"), workload, str(threads), mode, *sizes]


def tape_length_command(ops: int) -> Command:
    return [str(BUILD / "bench/tape_length"), str(ops)]


def run_once(command: Command, threads: int) -> Measurement:
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[-threads:]))
    environment = {name: value for name, value in os.environ.items() if name not in IGNORED_VARIABLES}
    with tempfile.NamedTemporaryFile("r") as kilobytes:
        # The peak of a child of this script would count the interpreter's memory, which exceeds tapeflow's.
        meter = [require("time", "GNU time"), "--format=%M", f"--output={kilobytes.name}"]
        printed = json.loads(subprocess.check_output([*meter, "taskset", "-c", cores, *command], env=environment))
        return Measurement(printed["us_per_step"], int(kilobytes.read()) * 1024 / 1e6, [printed["check"]])


def measure(commands: Mapping[str, Command], threads: int, rounds: int) -> dict[str, Measurement]:
    """The contenders take turns on the same cores, so that a slow spell of the machine hits them all."""
    turns = [{name: run_once(command, threads) for name, command in commands.items()} for _ in range(rounds)]
    return {
        name: Measurement(
            statistics.median(turn[name].us_per_step for turn in turns),
            max(turn[name].peak_mb for turn in turns),
            [check for turn in turns for check in turn[name].checks],
        )
        for name in commands
    }
