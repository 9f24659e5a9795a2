"""Runs an export of every op that can be exported in TensorFlow, and compares the results with tapeflow's.

usage: check_exports.py FOLDER [OP...]

It reads the cases that write_exports has put in FOLDER. docs/internals/contributing.md has the commands.
"""

import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

# The signs of the vectors in these factorisations are free.
UP_TO_SIGNS = {"Qr", "SelfAdjointEigV2", "Svd"}

# Outputs that mean nothing are empty in tapeflow and scalars in TensorFlow.
HAS_SPARE_OUTPUTS = {"FusedBatchNormV3", "SelfAdjointEigV2", "Svd"}

# The cases that may differ, as docs/reference/graph_def.md says. They are counted, and are no faults.
MAY_DIFFER = re.compile(
    # A product of zero and a value that is not finite is in one of the two computations.
    r"(AttentionV2|CholeskyGrad|Conv2D|Conv2DBackpropInput|DepthwiseConv2dNative)-\d+-float\d+_(nan|infinite|long)"
    # A power underflows to zero before it is multiplied by infinity.
    r"|ScaledPow-\d+-float32"
    # Large terms cancel, and leave their rounding errors.
    r"|(Attention|Conv2D|Conv2DBackpropInput|MatrixInverse|MatrixSolve)-\d+-float32_large"
)


def run_in_tensorflow(path: Path, feeds: dict[str, Any], fetches: list[str]) -> Any:
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
    names = {node.name for node in graph.get_operations()}
    with tf.compat.v1.Session(graph=graph) as session:
        return session.run([f"{y}:0" for y in fetches], {f"{x}:0": feeds[x] for x in feeds if x in names})


def difference(op: str, got: Any, want: Any) -> str | None:
    if op in HAS_SPARE_OUTPUTS and want.shape == (0,) and got.shape == ():
        return None
    if got.dtype != want.dtype or got.shape != want.shape:
        return f"{got.dtype}{list(got.shape)} and not {want.dtype}{list(want.shape)}"
    if op in UP_TO_SIGNS:
        got, want = np.abs(got), np.abs(want)
    tolerance = {"float32": 1e-4, "float64": 1e-9}.get(want.dtype.name)
    agrees = got == want if tolerance is None else np.isclose(got, want, tolerance, tolerance, equal_nan=True)
    return None if agrees.all() else f"{got[~agrees][:3]} and not {want[~agrees][:3]}"


def fault(path: Path) -> str | None:
    arrays = dict(np.load(path.with_suffix(".npz")))
    fetches = [name for name in arrays if name.startswith("y")]
    try:
        results = run_in_tensorflow(path, {name: arrays[name] for name in arrays if name.startswith("x")}, fetches)
    except (ValueError, tf.errors.OpError) as error:
        return "is rejected: " + " ".join(str(error).split("Original stack")[0].split("Node: ")[-1].split())[:200]
    for name, got in zip(fetches, results, strict=True):
        if found := difference(op_of(path), np.asarray(got), arrays[name]):
            return f"gives {name} = {found}"
    return None


def op_of(path: Path) -> str:
    return path.stem.split("-")[0]


def main() -> int:
    folder, *ops = sys.argv[1:]
    paths = [path for path in sorted(Path(folder).glob("*.pb")) if not ops or op_of(path) in ops]
    faults = allowed = 0
    for path in paths:
        found = fault(path)
        if found and found.startswith("gives") and MAY_DIFFER.fullmatch(path.stem):
            allowed += 1
        elif found:
            print(path.stem, found, flush=True)
            faults += 1
    print(f"{len(paths)} cases of {len(set(map(op_of, paths)))} ops: {faults} faults, {allowed} known differences")
    return 1 if faults or not paths else 0


if __name__ == "__main__":
    sys.exit(main())
