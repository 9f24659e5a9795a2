#include "lib/graphdef/tensorflow_ops.hpp"

#include <algorithm>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/convolution.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow::graphdef {
namespace {

// clang-format off
constexpr std::string_view kTensorFlowOps[] = {
    "Abs", "Acos", "Acosh", "AddN", "AddV2", "All", "Any", "ArgMax", "ArgMin", "Asin", "Asinh", "Atan", "Atan2",
    "Atanh", "AvgPool", "BatchMatMulV2", "BiasAdd", "BroadcastTo", "Cast", "Ceil", "Cholesky", "ClipByValue",
    "ConcatV2", "Const", "Conv2D", "Conv2DBackpropInput", "Cos", "Cosh", "Cumprod", "Cumsum", "DepthwiseConv2dNative",
    "Digamma", "DivNoNan", "Einsum", "Elu", "EnsureShape", "Equal", "Erf", "Erfc", "Exp", "ExpandDims", "Expm1", "Fill",
    "Floor", "FloorDiv", "FloorMod", "FusedBatchNormV3", "GatherNd", "GatherV2", "Greater", "GreaterEqual", "Identity",
    "IdentityN", "IsFinite", "IsInf", "IsNan", "L2Loss", "LeakyRelu", "Less", "LessEqual", "Lgamma", "Log", "Log1p",
    "LogMatrixDeterminant", "LogSoftmax", "LogicalAnd", "LogicalNot", "LogicalOr", "Lu", "MatMul", "MatrixBandPart",
    "MatrixDeterminant", "MatrixDiag", "MatrixDiagPart", "MatrixInverse", "MatrixSolve", "MatrixTriangularSolve", "Max",
    "MaxPool", "Maximum", "Mean", "Min", "Minimum", "Mul", "Neg", "NoOp", "NotEqual", "OneHot", "OnesLike", "Pack",
    "Pad", "PadV2", "Placeholder", "Polygamma", "Pow", "Prod", "Qr", "Range", "Rank", "RealDiv", "Reciprocal", "Relu",
    "Relu6", "ReluGrad", "Reshape", "ReverseV2", "Roll", "Round", "Rsqrt", "ScatterNd", "SelectV2", "SelfAdjointEigV2",
    "Selu", "Shape", "Sigmoid", "SigmoidGrad", "Sign", "Sin", "Sinh", "Size", "Slice", "Softmax",
    "SoftmaxCrossEntropyWithLogits", "Softplus", "Softsign", "SparseSoftmaxCrossEntropyWithLogits", "Split", "SplitV",
    "Sqrt", "Square", "SquaredDifference", "Squeeze", "StopGradient", "StridedSlice", "StridedSliceGrad", "Sub", "Sum",
    "Svd", "Tan", "Tanh", "TanhGrad", "TensorScatterAdd", "TensorScatterUpdate", "Tile", "TopKV2", "Transpose",
    "TridiagonalSolve", "Unique", "Unpack", "UnsortedSegmentSum", "Where", "Xlogy", "ZerosLike",
    // The special functions.
    "BesselI0e", "BesselI1e", "BesselK0e", "BesselK1e", "Betainc", "Erfinv", "Igamma", "IgammaGradA", "Igammac",
    "Ndtri",
};
// clang-format on

// The entries for the height and the width in a convolution's `strides` or `dilations`.
Size2D spatial_entries(const Operation& node, std::string_view attr) {
  const auto entries = node.attr(attr).get<std::vector<int64_t>>();
  const int height_axis = node.attr("data_format").get<std::string>() == "NCHW" ? 2 : 1;
  return {entries[height_axis], entries[height_axis + 1]};
}

// TensorFlow's depthwise kernels need the same stride along both axes. So this runs a plain convolution, with a filter
// that is zero between different channels.
Tensors depthwise_as_plain_convolution(const Operation& node, const Tensors& inputs) {
  const Tensor& filter = inputs[1];  // [height, width, channels, multiplier]
  const int64_t height = filter.shape()[0];
  const int64_t width = filter.shape()[1];
  const int64_t channels = filter.shape()[2];
  const Tensor block_diagonal = expand_dims(filter, 3) * expand_dims(eye(channels, filter.dtype()), -1);

  Attrs attrs = node.attrs();
  attrs.erase("T");
  return execute_op("Conv2D", {inputs[0], reshape(block_diagonal, {height, width, channels, -1})}, attrs);
}

// The filter with zeros between its taps, so that it acts without dilations as the original does with them.
Tensor dilated_filter(const Tensor& filter, Size2D dilations) {
  const Shape extents = filter.shape();
  const int64_t height = extents[0];
  const int64_t width = extents[1];

  // Put zeros after every tap, and then cut off those after the last row and the last column.
  const Tensor single_taps = reshape(filter, {height, 1, width, 1, -1});
  const Tensor padded = pad(single_taps, {{0, 0}, {0, dilations.height - 1}, {0, 0}, {0, dilations.width - 1}, {0, 0}});
  const Tensor spread = reshape(padded, {height * dilations.height, width * dilations.width, extents[2], extents[3]});
  return slice(spread, {0, 0, 0, 0}, {(height - 1) * dilations.height + 1, (width - 1) * dilations.width + 1, -1, -1});
}

// On a CPU, TensorFlow ignores or refuses the dilations of depthwise and transposed convolutions.
Tensors without_dilations(const Operation& node, const Tensors& inputs) {
  Tensors new_inputs = inputs;
  new_inputs[1] = dilated_filter(inputs[1], spatial_entries(node, "dilations"));

  Attrs attrs = node.attrs();
  attrs.erase("T");
  attrs.erase("dilations");
  return execute_op(node.type(), new_inputs, attrs);
}

// TensorFlow's Betainc broadcasts only scalars.
bool has_unequal_shapes(const Operation& node) {
  Tensors inputs = node.inputs();
  std::erase_if(inputs, [](const Tensor& input) { return input.rank() == 0; });
  return std::ranges::any_of(inputs, [&](const Tensor& input) { return input.shape() != inputs[0].shape(); });
}

Tensors with_broadcast_inputs(const Operation& node, const Tensors& inputs) {
  const Tensor common = zeros_like(inputs[0] + inputs[1] + inputs[2]);
  return execute_op(node.type(), {inputs[0] + common, inputs[1] + common, inputs[2] + common});
}

}  // namespace

bool is_tensorflow_op(std::string_view type) {
  return std::find(std::begin(kTensorFlowOps), std::end(kTensorFlowOps), type) != std::end(kTensorFlowOps);
}

Rewrite find_workaround(const Operation& node) {
  if (node.type() == "Betainc" && has_unequal_shapes(node)) return with_broadcast_inputs;
  const bool is_depthwise = node.type() == "DepthwiseConv2dNative";
  const bool is_transposed = node.type() == "Conv2DBackpropInput";
  if (is_depthwise) {
    const Size2D strides = spatial_entries(node, "strides");
    if (strides.height != strides.width) return depthwise_as_plain_convolution;
  }
  if ((is_depthwise || is_transposed) && node.attr("dilations") != Attr({1, 1, 1, 1})) return without_dilations;
  return nullptr;
}

}  // namespace tapeflow::graphdef
