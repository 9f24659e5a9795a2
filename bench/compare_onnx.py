#!/usr/bin/env python3
"""Times published ONNX models beside onnxruntime on one core, and exits with 1 if tapeflow is slower on any.

It needs `pip install onnx==1.22.0 onnxruntime huggingface_hub`. docs/reference/performance.md has the method.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from peers import contenders
from peers.options import positive
from peers.results import markdown_table

TOLERANCE = 1e-4  # Of the largest output.
SECONDS_A_ROUND = 1
RANDOM = np.random.default_rng(1)

Inputs = dict[str, Any]


def image_model(name: str, folder: Path) -> tuple[Path, Inputs]:
    """One of the networks that come with onnx. Their files fill all weights with one number, so this draws others."""
    model = onnx.load(Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx")
    graph = model.graph
    shapes = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    variances = {node.input[4] for node in graph.node if node.op_type == "BatchNormalization"}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = shapes[node.input[0]]
        values = RANDOM.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        if node.output[0] in variances:
            values = 1 + np.abs(values)
        graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), node.output[0]))
        graph.node.remove(node)
    model.ir_version = 4  # The first in which an initializer need not be listed as an input.
    onnx.save(model, folder / f"{name}.onnx")

    (image,) = (value.name for value in graph.input if value.name not in shapes)
    return folder / f"{name}.onnx", {image: RANDOM.random((1, 3, 224, 224), dtype=np.float32)}


def text_model(batch: int, length: int) -> tuple[Path, Inputs]:
    ids = RANDOM.integers(1000, 20000, (batch, length))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), inputs


def median_seconds(session: Any, inputs: Inputs) -> float:
    times: list[float] = []
    while sum(times) < SECONDS_A_ROUND:
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(model: Path, inputs: Inputs, folder: Path, rounds: int) -> tuple[float, float]:
    """The median seconds of onnxruntime and of tapeflow, which take turns."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    want = session.run(None, inputs)[0]

    np.savez(folder / "inputs.npz", **inputs)
    command = [contenders.BUILD / "bench/onnx_model", model, folder / "inputs.npz", folder / "output.npy"]
    theirs, ours = [], []
    for _ in range(rounds):
        theirs.append(median_seconds(session, inputs))
        ours.append(contenders.run_pinned([str(word) for word in command], threads=1)["seconds"])

    error = np.abs(np.load(folder / "output.npy") - want).max() / np.abs(want).max()
    if not error <= TOLERANCE:
        sys.exit(f"{model}: the outputs differ by {error:.3g} of the largest")
    return statistics.median(theirs), statistics.median(ours)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=positive, default=5)
    rounds = parser.parse_args().rounds
    contenders.build_tapeflow("bench/onnx_model")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cases = {
            "MiniLM, 1 x 16 tokens": text_model(1, 16),
            "MiniLM, 16 x 64 tokens": text_model(16, 64),
            "ResNet-50": image_model("resnet50", folder),
            "SqueezeNet": image_model("squeezenet", folder),
            "ShuffleNet": image_model("shufflenet", folder),
        }
        times = {title: compare(*case, folder, rounds) for title, case in cases.items()}

    header = ["Model", f"onnxruntime {onnxruntime.__version__}, ms", "tapeflow, ms", "Times onnxruntime"]
    rows = [
        [title, f"{theirs * 1e3:.3g}", f"{ours * 1e3:.3g}", f"{theirs / ours:.2f}"]
        for title, (theirs, ours) in times.items()
    ]
    print(markdown_table(header, rows))
    return 0 if all(ours <= theirs for theirs, ours in times.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
