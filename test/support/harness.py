"""What the Python tests share. Meson sets the two variables."""

import os
import subprocess
import tempfile
import unittest
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TEST_BUILD_DIR", ROOT / "build")).resolve()
COMPILER = os.environ.get("TEST_COMPILER", "c++")


def temporary_folder() -> Path:
    """A folder that is removed when the test module ends."""
    folder = tempfile.TemporaryDirectory(prefix="tapeflow-")
    unittest.addModuleCleanup(folder.cleanup)
    return Path(folder.name).resolve()


def attempt(
    *command: str | Path, cwd: Path | None = None, env: Mapping[str, str | Path] | None = None, stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end, with `env` added to the environment."""
    variables = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    return subprocess.run(command, cwd=cwd, env=variables, input=stdin, capture_output=True, text=True)


def output(*command: str | Path, cwd: Path | None = None, env: Mapping[str, str | Path] | None = None) -> str:
    """What a command prints. It has to succeed."""
    result = attempt(*command, cwd=cwd, env=env)
    if result.returncode != 0:
        raise AssertionError(f"{result.args} ended with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout
