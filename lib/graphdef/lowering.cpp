#include "lib/graphdef/lowering.hpp"

#include <numbers>

#include "lib/ops/nn/attention_formula.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/statistics.hpp"

namespace tapeflow::graphdef {
namespace {

constexpr std::string_view kTensorFlowOps =
    " Abs Acos Acosh AddN AddV2 All Any ArgMax ArgMin Asin Asinh Atan Atan2 Atanh AvgPool BatchMatMulV2 BiasAdd "
    "BroadcastTo Cast Ceil Cholesky ClipByValue ConcatV2 Const Conv2D Conv2DBackpropInput Cos Cosh Cumprod Cumsum "
    "DepthwiseConv2dNative Digamma DivNoNan Einsum Elu EnsureShape Equal Erf Erfc Exp ExpandDims Expm1 Fill Floor "
    "FloorDiv FloorMod FusedBatchNormV3 GatherNd GatherV2 Greater GreaterEqual Identity IdentityN IsFinite IsInf IsNan "
    "L2Loss LeakyRelu Less LessEqual Lgamma Log Log1p LogMatrixDeterminant LogSoftmax LogicalAnd LogicalNot "
    "LogicalOr MatMul MatrixBandPart MatrixDeterminant MatrixDiag MatrixDiagPart MatrixInverse MatrixSolve "
    "MatrixTriangularSolve Max MaxPool Maximum Mean Min Minimum Mul Neg NoOp NotEqual OneHot OnesLike Pack Pad "
    "PadV2 Placeholder Polygamma Pow Prod Qr Range Rank RealDiv Reciprocal Relu Relu6 ReluGrad Reshape ReverseV2 "
    "Round Rsqrt ScatterNd SelectV2 SelfAdjointEigV2 Selu Shape Sigmoid SigmoidGrad Sign Sin Sinh Size Slice "
    "Softmax SoftmaxCrossEntropyWithLogits Softplus Softsign SparseSoftmaxCrossEntropyWithLogits Split SplitV Sqrt "
    "Square SquaredDifference Squeeze StopGradient StridedSlice StridedSliceGrad Sub Sum Svd Tan Tanh TanhGrad "
    "TensorScatterAdd TensorScatterUpdate Tile TopKV2 Transpose Unique Unpack UnsortedSegmentSum Where Xlogy "
    "ZerosLike ";

Tensors lower_silu(const Operation& /*node*/, const Tensors& inputs) { return {inputs[0] * sigmoid(inputs[0])}; }

Tensors lower_gelu(const Operation& /*node*/, const Tensors& inputs) {
  return {inputs[0] * 0.5 * erfc(inputs[0] * (-1 / std::numbers::sqrt2))};
}

Tensors lower_gelu_tanh(const Operation& /*node*/, const Tensors& inputs) {
  const Tensor& x = inputs[0];
  const Tensor inner = (x + x * square(x) * 0.044715) * (std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  return {x * sigmoid(inner * 2)};
}

Tensor normalized(const Operation& node, const Tensors& inputs, const nn::Moments& moments) {
  const Tensor &x = inputs[0], &scale = inputs[1], &offset = inputs[2];
  return (x - moments.mean) * (rsqrt(moments.variance + node.attr("epsilon").get<double>()) * scale) + offset;
}

Tensors lower_layer_norm(const Operation& node, const Tensors& inputs) {
  const auto row_means = [](const Tensor& x) { return reduce_mean(x, -1, {.keepdims = true}); };
  const Tensor mean = row_means(inputs[0]);
  return {normalized(node, inputs, {mean, row_means(square(inputs[0] - mean))})};
}

// At inference its other outputs are the given moments, twice, and an empty vector.
Tensors lower_batch_norm(const Operation& node, const Tensors& inputs) {
  const Tensor &mean = inputs[3], &variance = inputs[4];
  return {normalized(node, inputs, {mean, variance}), mean, variance, mean, variance, zeros({0}, mean.dtype())};
}

Tensors lower_attention(const Operation& node, const Tensors& inputs) {
  using attention_formula::finite_part;
  using attention_formula::has_non_finite;
  const Tensor &query = inputs[0], &key = inputs[1], &value = inputs[2];
  Tensor visible = inputs[3];
  if (node.attr("causal").get<bool>()) {
    visible = visible & attention_formula::causal_mask(query, key, inputs.size() > 4 ? inputs[4] : Tensor());
  }
  const auto scale = node.attr("scale").get<double>();
  const Tensor products = matmul(finite_part(query), finite_part(key), {.transpose_b = true});
  const Tensor scores = scale > 0 ? products * scale : products * rsqrt(cast(shape(query)(-1), query.dtype()));
  const Tensor mixed = matmul(attention_formula::weights(scores, visible), finite_part(value));
  const Tensor spoiled =
      expand_dims(has_non_finite(query), -1) | expand_dims(has_non_finite(key) | has_non_finite(value), -2);
  return {mixed + attention_formula::nan_where_any(visible & spoiled, query.dtype())};
}

// The largest magnitude, to divide by first, so that no power overflows or vanishes.
Tensor unit_along(const Tensor& x, const Tensor& axes) {
  const Tensor largest = reduce_max(abs(stop_gradient(x)), axes, {.keepdims = true});
  return where((largest > 0) & is_finite(largest), largest, 1);
}

Tensors lower_norm(const Operation& node, const Tensors& inputs) {
  const Tensor &x = inputs[0], &axes = inputs[1];
  const auto ord = node.attr("ord").get<double>();
  const Tensor unit = unit_along(x, axes);
  const Tensor powers = ord == 2 ? square(x / unit) : pow(abs(x / unit), ord);
  const auto reduce = node.attr("average").get<bool>() ? reduce_mean : reduce_sum;
  const Tensor total = reduce(powers, axes, {node.attr("keep_dims").get<bool>()});
  // The root's slope at zero is infinite, and the norm's is taken as zero.
  const Tensor is_zero = total == 0;
  return {where(is_zero, 0, pow(where(is_zero, 1, total), 1 / ord)) * reshape(unit, shape(total))};
}

Tensors lower_mean_square(const Operation& node, const Tensors& inputs) {
  const Tensor &x = inputs[0], &axes = inputs[1];
  const Tensor unit = unit_along(x, axes);
  const Tensor mean = reduce_mean(square(x / unit), axes, {node.attr("keep_dims").get<bool>()});
  const Tensor scale = reshape(unit, shape(mean));
  return {mean * scale * scale};
}

Tensors lower_guard(const Operation& /*node*/, const Tensors& inputs) { return {identity(inputs[0])}; }

Tensors lower_sort(const Operation& node, const Tensors& inputs) {
  const Tensor& x = inputs[0];
  Tensor keys = x;
  if (!node.attr("descending").get<bool>())
    keys = is_floating(x.dtype()) ? -x : -1 - cast(x, int64);  // Never overflows.
  const Tensor order = execute_op("TopKV2", {keys, shape(x)(-1)})[1];
  return {gather(x, order, {.batch_dims = x.rank() - 1}), cast(order, node.output(1).dtype())};
}

Tensors lower_repeated_range(const Operation& /*node*/, const Tensors& inputs) {
  const Tensor counts = broadcast_to(reshape(inputs[1], {-1}), expand_dims(inputs[0], 0));
  return {where(range(maximum(reduce_max(counts), 0)) < expand_dims(counts, -1))(all, 0)};
}

// The entries of a convolution's strides or dilations that are for the height and the width.
std::pair<int64_t, int64_t> down_and_across(const Operation& node, std::string_view attr) {
  const auto steps = node.attr(attr).get<std::vector<int64_t>>();
  const int first = node.attr("data_format").get<std::string>() == "NCHW" ? 2 : 1;
  return {steps[first], steps[first + 1]};
}

// TensorFlow's depthwise kernels take one stride, so this is a full convolution that has zeros between channels.
Tensors lower_unequal_strides(const Operation& node, const Tensors& inputs) {
  const Shape taps = inputs[1].shape();
  const Tensor diagonal = expand_dims(inputs[1], 3) * expand_dims(eye(taps[2], inputs[1].dtype()), -1);
  Attrs attrs = node.attrs();
  attrs.erase("T");
  return execute_op("Conv2D", {inputs[0], reshape(diagonal, {taps[0], taps[1], taps[2], -1})}, attrs);
}

// Puts zeros between the filter's taps, because on a CPU TensorFlow ignores or refuses the dilations of these ops.
Tensors lower_dilations(const Operation& node, const Tensors& inputs) {
  const auto [down, across] = down_and_across(node, "dilations");
  const Shape taps = inputs[1].shape();
  const Tensor spread =
      pad(reshape(inputs[1], {taps[0], 1, taps[1], 1, -1}), {{0, 0}, {0, down - 1}, {0, 0}, {0, across - 1}, {0, 0}});
  Tensors undilated = inputs;
  undilated[1] = slice(reshape(spread, {taps[0] * down, taps[1] * across, taps[2], taps[3]}), {0, 0, 0, 0},
                       {(taps[0] - 1) * down + 1, (taps[1] - 1) * across + 1, -1, -1});
  Attrs attrs = node.attrs();
  attrs.erase("T");
  attrs.erase("dilations");
  return execute_op(node.type(), undilated, attrs);
}

}  // namespace

bool is_tensorflow_op(const std::string& type) {
  return kTensorFlowOps.find(" " + type + " ") != std::string_view::npos;
}

Lowering find_lowering(const Operation& node) {
  const std::string type = node.type();
  if (type == "DepthwiseConv2dNative") {
    const auto [down, across] = down_and_across(node, "strides");
    if (down != across) return lower_unequal_strides;
  }
  if (type == "DepthwiseConv2dNative" || type == "Conv2DBackpropInput") {
    return node.attr("dilations") == Attr({1, 1, 1, 1}) ? nullptr : lower_dilations;
  }
  if (type == "BatchNorm") {
    return node.attr("is_training").get<bool>() || node.attr("data_format") != Attr("NHWC") ? nullptr
                                                                                            : lower_batch_norm;
  }
  constexpr std::pair<std::string_view, Lowering> kLowerings[] = {
      {"Attention", lower_attention},
      {"Gelu", lower_gelu},
      {"GeluTanh", lower_gelu_tanh},
      {"LayerNorm", lower_layer_norm},
      {"GuardNormGradient", lower_guard},
      {"MeanSquare", lower_mean_square},
      {"Norm", lower_norm},
      {"RepeatedRange", lower_repeated_range},
      {"Silu", lower_silu},
      {"Sort", lower_sort},
  };
  for (const auto& [name, lowering] : kLowerings) {
    if (name == type) return lowering;
  }
  return nullptr;
}

}  // namespace tapeflow::graphdef
