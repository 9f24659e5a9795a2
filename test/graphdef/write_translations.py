"""Writes translations.pb and translations.jsonl in test/fixtures/reference/graphs/. It needs TensorFlow.

The graph has a case for each of the calls below, under the name "caseN". The JSON file has each case's inputs, and the
results and the gradient that TensorFlow computes for them. Run it from the top folder.
"""

import inspect
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

FOLDER = Path("test/fixtures/reference/graphs")
RANDOM = np.random.default_rng(0)
NAN, INF = np.nan, np.inf

# TensorFlow's gradient of the first has the alignment of V3, and those of the others are not the slope where x is 0.
WRONG_GRADIENTS = {"MatrixDiagV2", "Xdivy", "Xlog1py"}

# A description, a function of one tensor, and a value for that tensor.
Case = tuple[str, Callable[[Any], Any], Any]


def draw(*shape: int) -> Any:
    return (RANDOM.integers(-24, 25, shape) / 8 + RANDOM.integers(0, 64, shape) / 512).astype(np.float32)


def floats(*values: float) -> Any:
    return np.array(values, np.float32)


def raw(op: str, x: Any, *others: Any, **attrs: Any) -> Case:
    """A call of one op, whose first input is fed and whose others are constants."""
    function = getattr(tf.raw_ops, op)
    names = list(inspect.signature(function).parameters)

    def call(fed: Any) -> Any:
        return function(**dict(zip(names, [fed, *others], strict=False)), **attrs)

    return f"{op} {attrs}", call, x


def array_cases() -> Iterator[Case]:
    yield "Select by rows", lambda x: tf.raw_ops.Select(condition=x[:, 0] > 0, x=x, y=-2 * x), draw(3, 3)
    yield "Select by a scalar", lambda x: tf.raw_ops.Select(condition=x[0, 0] > 0, x=x, y=-2 * x), draw(2, 3)
    yield "Select by elements", lambda x: tf.raw_ops.Select(condition=x > 0, x=x, y=-2 * x), draw(2, 3)
    yield "Concat", lambda x: tf.raw_ops.Concat(concat_dim=1, values=[x, x * x]), draw(2, 2)
    yield "ShapeN", lambda x: tf.concat(tf.raw_ops.ShapeN(input=[x, x[0]], out_type=tf.int64), 0), draw(2, 3)
    yield raw("Snapshot", draw(2))
    yield raw("Gather", draw(3, 2), [[2, 0], [2, 1]], validate_indices=False)
    yield raw("Reverse", draw(2, 3), [False, True])
    yield raw("ReverseSequence", draw(4, 2, 3), [4, 0, 2], seq_dim=0, batch_dim=2)
    yield raw("TensorScatterSub", draw(3, 2), [[2], [2]], draw(2, 2))
    for mode in ["REFLECT", "SYMMETRIC"]:
        yield raw("MirrorPad", draw(2, 3), [[1, 0], [2, 1]], mode=mode)
    yield raw("SpaceToBatchND", draw(2, 3, 4, 1), [2, 3], [[1, 0], [0, 2]])
    yield raw("BatchToSpaceND", draw(12, 2, 2), [2, 3], [[1, 0], [0, 2]])
    yield raw("SpaceToBatch", draw(1, 3, 2, 2), [[1, 0], [0, 2]], block_size=2)
    yield raw("BatchToSpace", draw(4, 2, 2, 1), [[1, 0], [0, 2]], block_size=2)


def diagonal_cases() -> Iterator[Case]:
    for align in ["LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"]:
        yield raw("MatrixDiagPartV3", draw(3, 4), [-2, 2], 9.0, align=align)
        yield raw("MatrixSetDiagV3", draw(4, 3), draw(5, 3), [-2, 2], align=align)
        yield raw("MatrixDiagV3", draw(3, 2), [-1, 1], -1, -1, 9.0, align=align)
    for k in [0, 1, -2]:
        yield raw("MatrixDiagPartV3", draw(2, 3, 2), k, 0.0)
        yield raw("MatrixDiagV3", draw(2, 2), k, -1, -1, 0.0)
    yield raw("MatrixDiagV3", draw(2), -1, -1, 4, 9.0)
    yield raw("MatrixDiagV2", draw(2, 2), [1, 2], 3, -1, 9.0)
    yield raw("MatrixDiagPartV2", draw(4, 3), [-3, -1], 9.0)
    yield raw("MatrixSetDiagV2", draw(2, 3, 3), draw(2, 2, 2), [1, 2])
    yield "MatrixSetDiag", lambda x: tf.raw_ops.MatrixSetDiag(input=x, diagonal=x[:, 2] * 3), draw(2, 3)
    yield "eye", lambda x: tf.eye(tf.shape(x)[0], tf.shape(x)[1]) * x, draw(2, 3)
    yield raw("Diag", draw(2, 2))
    yield raw("DiagPart", draw(2, 3, 2, 3))


def convolution_cases() -> Iterator[Case]:
    first = {"data_format": "NCHW", "strides": [1, 1, 2, 1]}
    yield raw("Conv2D", draw(2, 3, 2, 4), draw(2, 2, 2, 6), strides=[1, 2, 1, 1], padding="SAME")
    yield raw("Conv2D", draw(1, 2, 3, 3), draw(2, 2, 1, 4), padding="SAME", **first)
    amounts = [0, 0, 0, 0, 1, 0, 0, 2]
    yield raw("Conv2D", draw(1, 2, 3, 2), draw(2, 2, 2, 3), padding="EXPLICIT", explicit_paddings=amounts, **first)
    unit = {"data_format": "NCHW", "strides": [1, 1, 1, 1], "padding": "VALID"}
    yield raw("DepthwiseConv2dNative", draw(1, 2, 3, 4), draw(2, 2, 2, 2), **unit)
    transposed = partial(tf.nn.conv2d_transpose, filters=draw(2, 2, 3, 2), output_shape=[1, 3, 4, 2], **first)
    yield "Conv2DBackpropInput NCHW", transposed, draw(1, 2, 2, 2)
    for pool in ["MaxPool", "AvgPool"]:
        yield raw(pool, draw(1, 2, 3, 4), ksize=[1, 1, 2, 3], padding="SAME", **first)
        yield raw(pool + "3D", draw(2, 3, 3, 2, 1), ksize=[1, 2, 2, 2, 1], strides=[1, 2, 1, 2, 1], padding="SAME")
    yield raw("MaxPoolV2", draw(1, 3, 4, 2), [1, 2, 3, 1], [1, 1, 2, 1], padding="SAME")
    for padding in ["SAME", "VALID"]:
        yield raw("Conv3D", draw(1, 4, 2, 3, 2), draw(3, 1, 2, 2, 2), strides=[1, 2, 1, 1, 1], padding=padding)
        windows = {"ksizes": [1, 2, 2, 1], "strides": [1, 2, 1, 1], "rates": [1, 1, 2, 1]}
        yield raw("ExtractImagePatches", draw(1, 3, 4, 2), padding=padding, **windows)
    dilated = partial(tf.nn.convolution, filters=draw(2, 2, 1, 2), padding="SAME", dilations=[2, 3])
    yield "a dilated convolution", dilated, draw(2, 3, 4, 1)

    # This is how Keras freezes a Reshape layer and a grouped convolution.
    grouped = tf.function(partial(tf.nn.conv2d, filters=draw(1, 2, 2, 2), strides=1, padding="SAME"), jit_compile=True)
    yield "a compiled function", lambda x: grouped(tf.reshape(x, [tf.shape(x)[0], 1, 3, 4])), draw(2, 12)


def image_cases() -> Iterator[Case]:
    for op in ["ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic"]:
        for options in [{}, {"align_corners": True}, {"half_pixel_centers": True}]:
            yield raw(op, draw(1, 3, 5, 1), [5, 3], **options)
        yield raw(op, np.uint8([[[[3], [200]], [[70], [0]]]]), [1, 3], align_corners=True)
    # In float32, 41 * (2 / 82) is just below 1.
    yield raw("ResizeNearestNeighbor", draw(1, 1, 2, 1), [1, 82])
    yield "a computed size", lambda x: tf.image.resize(x, tf.shape(x)[1:3] * 2, "nearest"), draw(1, 2, 2, 1)
    yield raw("DepthToSpace", draw(1, 2, 1, 8), block_size=2)
    yield raw("DepthToSpace", draw(1, 8, 1, 2), block_size=2, data_format="NCHW")
    yield raw("SpaceToDepth", draw(1, 2, 4, 2), block_size=2)
    yield raw("SpaceToDepth", draw(1, 2, 2, 4), block_size=2, data_format="NCHW")
    yield raw("LRN", draw(1, 2, 1, 5), depth_radius=1, bias=2.0, alpha=0.3, beta=0.75)
    yield raw("LRN", draw(1, 1, 2, 3))


def math_cases() -> Iterator[Case]:
    for op in ["Div", "TruncateDiv", "Mod", "TruncateMod"]:
        yield raw(op, floats(7.5, -7.5, 7.5, -7.5), floats(2, 2, -2, -2))
        yield raw(op, np.int32([7, -7, 7, -7]), [2, 2, -2, -2])
    yield raw("Rint", floats(0.5, 1.5, -2.5, 2.6))
    yield raw("Inv", draw(3))
    yield raw("MulNoNan", floats(NAN, INF, 2, 3), floats(0, 0, 0, 2))
    yield raw("Xdivy", floats(0, 0, 0, 3), floats(0, NAN, 2, 2))
    yield raw("Xlog1py", floats(0, 0, 0, 3), floats(-1, NAN, 2, 2))
    yield raw("ApproximateEqual", floats(1, 1.2), floats(1.05, 1), tolerance=0.1)
    yield raw("BatchMatMul", draw(2, 2, 3), draw(2, 2, 3), adj_y=True)
    yield raw("BatchMatMulV3", draw(2, 2, 3), draw(2, 1), Tout=tf.float32, adj_x=True)
    yield raw("Cross", draw(2, 3), draw(2, 3))
    yield raw("BroadcastArgs", np.int32([3, 1]), [2, 1, 4])
    yield "LinSpace", lambda x: tf.raw_ops.LinSpace(start=x[0], stop=x[1], num=5), draw(2)
    top = tf.function(lambda x: tf.math.top_k(x, 2).indices, jit_compile=True)
    yield "a function's second output", top, draw(2, 4)
    for half in [tf.float16, tf.bfloat16]:
        yield f"{half.name} constants", partial(scale_by_halves, half), draw(2)
        hard = floats(0.1, 2049, 2051, 257, 65519, -65520, 3e-8, 1e-6, 0, INF, NAN)
        yield f"a cast to {half.name}", partial(cast_through, half), hard


def scale_by_halves(dtype: Any, x: Any) -> Any:
    return x * tf.cast(tf.constant([1.5, -0.1], dtype), tf.float32) + tf.cast(tf.constant(0.3, dtype), tf.float32)


def cast_through(dtype: Any, x: Any) -> Any:
    return tf.cast(tf.cast(x, dtype), tf.float32)


def branch_cases() -> Iterator[Case]:
    def nested(x: Any) -> Any:
        return tf.cond(x[0] > 0, lambda: tf.cond(x[1] > 0, lambda: tf.sqrt(x), lambda: x[:1] * 3), lambda: x * x)

    for x in [floats(4, 9), floats(4, -9), floats(-4, 9)]:
        yield "nested branches", nested, x

    def checked(x: Any) -> Any:
        tf.debugging.assert_less(x, 3.0, message="too large")
        tf.Assert(tf.size(x) > 1, ["too few", tf.size(x)])
        return x * 2

    yield "assertions", checked, floats(1, 2)


def as_json(array: Any) -> dict[str, Any]:
    array = np.asarray(array)
    data = [json.loads(str(x).lower()) if np.isfinite(x) else str(x) for x in array.ravel()]
    return {"dtype": array.dtype.name, "shape": array.shape, "data": data}


def reference_values(function: Callable[[Any], Any], x: Any) -> dict[str, Any]:
    """The result y, and where there is one, the gradient of sum(sin(y))."""

    def run(fed: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(fed)
            loss = tf.reduce_sum(tf.sin(tf.cast(function(fed), tf.float32)))
        return tape.gradient(loss, fed)

    try:
        y = function(tf.constant(x))
    except tf.errors.OpError:  # Only XLA runs some layouts on a CPU.
        y = tf.function(function, autograph=False, jit_compile=True)(x)
    values = {"x": as_json(x), "y": as_json(y)}
    if x.dtype != np.float32 or not np.isfinite(x).all() or not np.isfinite(y).all():
        return values
    try:
        try:
            gradient = run(tf.constant(x))
        except tf.errors.OpError:
            gradient = tf.function(run, autograph=False, jit_compile=True)(x)
    except LookupError:  # The op has no gradient rule.
        return values
    return values if gradient is None else values | {"gradient": as_json(tf.convert_to_tensor(gradient))}


def declared_shape(description: str, x: Any) -> list[int | None]:
    """As little as can be known of the input's shape. The tests also import each case with all of it."""
    if description.startswith(("MatrixDiagV", "MatrixSetDiagV")):  # TensorFlow cannot trace a band otherwise.
        return list(x.shape)
    if "conv" in description.lower():  # The channels, which are first or last, decide the number of groups.
        return [None, x.shape[1], None, *x.shape[3:]]
    return [None] * x.ndim


def traced_as(function: Callable[[Any], Any], spec: Any) -> Any:
    # The lambda keeps the arrays that a `partial` holds from becoming inputs.
    return tf.function(lambda x: function(x), autograph=False).get_concrete_function(spec)


def main() -> None:
    families = [array_cases, diagonal_cases, convolution_cases, image_cases, math_cases, branch_cases]
    graph = tf.compat.v1.GraphDef()
    references = []
    for number, (description, function, x) in enumerate(case for family in families for case in family()):
        spec = tf.TensorSpec(declared_shape(description, x), x.dtype, name="x")
        traced = traced_as(function, spec)
        frozen = convert_variables_to_constants_v2(traced).graph.as_graph_def()
        for node in frozen.node:
            node.name = f"case{number}/{node.name}"
            node.input[:] = [f"^case{number}/{s[1:]}" if s[0] == "^" else f"case{number}/{s}" for s in node.input]
        graph.MergeFrom(frozen)
        references.append({"name": f"case{number}", "description": description} | reference_values(function, x))
        if description.split()[0] in WRONG_GRADIENTS:
            del references[-1]["gradient"]

    (FOLDER / "translations.pb").write_bytes(graph.SerializeToString(deterministic=True))
    lines = [json.dumps(reference, separators=(",", ":")) + "\n" for reference in references]
    (FOLDER / "translations.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
