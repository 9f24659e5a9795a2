#include "lib/graphdef/tensorflow_ops.hpp"

#include <algorithm>
#include <string>

#include "tapeflow/extend/registry.hpp"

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

bool is_for(const Workaround& workaround, const Operation& node) {
  const bool names_op = ('|' + std::string(workaround.ops) + '|').find('|' + node.type() + '|') != std::string::npos;
  return (names_op || workaround.ops == Workaround::kEveryOp) &&
         (workaround.is_needed == nullptr || workaround.is_needed(node));
}

}  // namespace

bool is_tensorflow_op(std::string_view type) {
  return std::find(std::begin(kTensorFlowOps), std::end(kTensorFlowOps), type) != std::end(kTensorFlowOps);
}

std::vector<Rewrite> workarounds_for(const Operation& node) {
  std::vector<Rewrite> rewrites;
  for (const auto family : {value_workarounds(), kernel_workarounds()}) {
    for (const Workaround& workaround : family) {
      if (is_for(workaround, node)) rewrites.push_back(workaround.rewrite);
    }
  }
  return rewrites;
}

Attrs given_attrs(const Operation& node) {
  Attrs attrs = node.attrs();
  for (const AttrDef& attr : find_op(node.type()).signature().attrs) {
    if (attr.bound_by >= 0) attrs.erase(std::string(attr.name));
  }
  return attrs;
}

Tensors run_like(const Operation& node, const Tensors& inputs, Attrs changed) {
  changed.merge(given_attrs(node));
  return execute_op(node.type(), inputs, changed);
}

}  // namespace tapeflow::graphdef
