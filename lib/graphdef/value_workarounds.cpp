// Workarounds for the values on which TensorFlow gives another result: NaN, infinities, the edges of a domain, and
// numbers that are out of range. A graph cannot know whether they will come, so most of these apply to every call.
#include <cmath>
#include <limits>

#include "lib/graphdef/axes.hpp"
#include "lib/graphdef/tensorflow_ops.hpp"
#include "lib/ops/nn/cross_entropy_formula.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::graphdef {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

bool takes_floats(const Operation& node) { return is_floating(node.input(0).dtype()); }
bool takes_float64(const Operation& node) { return node.input(0).dtype() == float64; }
bool takes_int64(const Operation& node) { return node.input(0).dtype() == int64; }
bool casts_floats_to_integers(const Operation& node) { return takes_floats(node) && is_integer(node.output().dtype()); }

// TensorFlow leaves the result undefined for NaN and for a number that is out of range.
Tensors saturating_cast(const Operation& node, const Tensors& inputs) {
  const Tensor& x = inputs[0];
  return visit_dtype(node.output().dtype(), [&]<class T>() -> Tensors {
    using Limits = std::numeric_limits<T>;
    const Tensor is_too_large = x >= std::ldexp(1.0, Limits::digits);
    const Tensor in_range = where(is_too_large | is_nan(x), 0, maximum(x, static_cast<double>(Limits::lowest())));
    return {where(is_too_large, Limits::max(), run_like(node, {in_range})[0])};
  });
}

// TensorFlow's op takes no bounds that broadcast, and ignores one that is NaN.
Tensors clip_in_two_steps(const Operation& /*node*/, const Tensors& inputs) {
  return {maximum(minimum(inputs[0], inputs[2]), inputs[1])};
}

// TensorFlow's sum can overflow. Those of the quotients and of the remainders cannot.
Tensors mean_without_overflow(const Operation& node, const Tensors& inputs) {
  const Tensor& x = inputs[0];
  const auto sum = [&](const Tensor& terms) { return execute_op("Sum", {terms, inputs[1]}, given_attrs(node))[0]; };
  const Tensor count = maximum(floordiv(size(x, int64), maximum(size(sum(x), int64), 1)), 1);
  const Tensor remainders = sum(floormod(x, count));
  const Tensor below = sum(floordiv(x, count)) + floordiv(remainders, count);
  return {below + cast((below < 0) & (floormod(remainders, count) != 0), int64)};
}

Tensors first_nan_or_extreme(const Operation& node, const Tensors& inputs) {
  const Tensor nans = is_nan(inputs[0]);
  const Tensor first_nan = execute_op("ArgMax", {cast(nans, int32), inputs[1]}, given_attrs(node))[0];
  return {where(reduce_any(nans, inputs[1]), first_nan, run_like(node, inputs)[0])};
}

bool is_unsorted(const Operation& node) { return !node.attr("sorted").get<bool>(); }

Tensors sorted_top_k(const Operation& node, const Tensors& inputs) {
  return run_like(node, inputs, {{"sorted", true}});
}

// One search ranks NaN with infinity, which gets the other elements right. A second tells those two apart.
Tensors top_k_with_nan_first(const Operation& node, const Tensors& inputs) {
  const Tensor& x = inputs[0];
  const Tensor others = run_like(node, {where(is_nan(x), kInfinity, x), inputs[1]})[1];
  const Tensors highest = run_like(node, {2 * cast(is_nan(x), int32) + cast(x == kInfinity, int32), inputs[1]});
  const Tensor indices = where(highest[0] > 0, highest[1], others);
  return {gather(x, indices, {.batch_dims = x.rank() - 1}), indices};
}

// TensorFlow starts from the lowest finite number, and passes over NaN.
Tensors max_pool_of_any_values(const Operation& node, const Tensors& inputs) {
  const Tensor& x = inputs[0];
  const Tensor kinds = where(is_nan(x), 2, cast(x > -kInfinity, x.dtype()));
  const Tensor highest_kind = run_like(node, {kinds})[0];
  return {where(highest_kind == 2, kNan, where(highest_kind == 0, -kInfinity, run_like(node, inputs)[0]))};
}

// With oneDNN, TensorFlow can give zeros for such a row.
Tensors softmax_with_nan_rows(const Operation& node, const Tensors& inputs) {
  return {where(is_finite(reduce_max(inputs[0], -1, {.keepdims = true})), run_like(node, inputs)[0], kNan)};
}

// TensorFlow's op takes only matrices, assumes that the labels sum to 1, and gives NaN for a masked class.
Tensors cross_entropy_in_steps(const Operation& /*node*/, const Tensors& inputs) {
  return cross_entropy_formula(inputs[0], inputs[1]);
}

// TensorFlow multiplies by the slope, which makes NaN of an infinite gradient where the slope is 0.
Tensors select_gradient(const Operation& /*node*/, const Tensors& inputs) {
  return {where(inputs[1] > 0, inputs[0], 0)};
}

// The decompositions multiply x by a factor that is 0 far below zero, which would give NaN at minus infinity.
Tensors activation_of_bounded_input(const Operation& node, const Tensors& inputs) {
  constexpr double kFarBelowZero = -1e4;
  return find_op(node.type()).decompose({maximum(inputs[0], kFarBelowZero)});
}

// In float64, TensorFlow gives NaN for a huge argument.
Tensors error_function_of_bounded_input(const Operation& node, const Tensors& inputs) {
  constexpr double kSaturated = 30;
  return run_like(node, {clip_by_value(inputs[0], -kSaturated, kSaturated)});
}

Tensors nan_below_zero(const Operation& node, const Tensors& inputs) {
  return {where(inputs[0] < 0, kNan, run_like(node, inputs)[0])};
}

Tensors nan_at_zero(const Operation& node, const Tensors& inputs) {
  return {where(inputs[0] == 0, kNan, run_like(node, inputs)[0])};
}

Tensors polygamma_with_edges(const Operation& node, const Tensors& inputs) {
  return {where(inputs[1] == -kInfinity, kNan, run_like(node, inputs)[0])};
}

// docs/reference/numerics.md has the values at the edges, for this function and the next.
Tensors incomplete_gamma_with_edges(const Operation& node, const Tensors& inputs) {
  const Tensor& a = inputs[0];
  const Tensor& x = inputs[1];
  const Tensor is_whole = (a == 0) | (x == kInfinity);
  const Tensor is_nothing = (x == 0) | (a == kInfinity);
  const Tensor at_edge = cast(node.type() == "Igamma" ? is_whole : is_nothing, x.dtype());
  const Tensor is_defined = (a >= 0) & (x >= 0) & ~(is_whole & is_nothing);
  return {where(is_defined, where(is_whole | is_nothing, at_edge, run_like(node, inputs)[0]), kNan)};
}

Tensors incomplete_beta_with_edges(const Operation& node, const Tensors& inputs) {
  const Tensor& a = inputs[0];
  const Tensor& b = inputs[1];
  const Tensor& x = inputs[2];
  const Tensor is_whole = (a == 0) | (b == kInfinity);
  const Tensor is_nothing = (b == 0) | (a == kInfinity);
  const Tensor inside = where(is_whole | is_nothing, cast(is_whole, x.dtype()), run_like(node, inputs)[0]);
  const Tensor is_defined = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(is_whole & is_nothing);
  return {where(is_defined, where((x == 0) | (x == 1), x, inside), kNan)};
}

// A matrix that is not finite gives NaN, where TensorFlow throws or computes on. It gets a harmless one instead.
Tensors nan_for_matrices_not_finite(const Operation& node, const Tensors& inputs) {
  const Tensor& matrices = inputs[0];
  const bool reads_lower_triangle = node.type() == "Cholesky" || node.type() == "SelfAdjointEigV2";
  const Tensor read = reads_lower_triangle ? linalg::band_part(matrices, -1, 0) : matrices;
  const Tensor is_sound = reduce_all(is_finite(read), {-2, -1});
  const auto where_sound = [&](const Tensor& x, Operand otherwise) {
    Tensor condition = is_sound;
    while (condition.rank() < x.rank()) condition = expand_dims(condition, -1);
    return where(condition, x, std::move(otherwise));
  };

  Tensors arguments = inputs;
  arguments[0] = where_sound(read, linalg::band_part(ones_like(matrices), 0, 0));
  Tensors outputs = run_like(node, arguments);
  for (int i = 0; i < std::ssize(outputs); ++i) {
    const bool is_left_out = i > 0 && node.type() != "LogMatrixDeterminant" && outputs[i].rank() < matrices.rank();
    if (is_floating(outputs[i].dtype()) && !is_left_out) outputs[i] = where_sound(outputs[i], kNan);
  }
  // A triangular factor stays so, also after a failure, where TensorFlow leaves the other triangle as it was.
  if (node.type() == "Cholesky") outputs[0] = linalg::band_part(outputs[0], -1, 0);
  if (node.type() == "Qr") outputs[1] = linalg::band_part(outputs[1], 0, -1);
  return outputs;
}

// The rows are the superdiagonal, the diagonal and the subdiagonal, and the outer two have an element to spare.
Tensors nan_for_diagonals_not_finite(const Operation& node, const Tensors& inputs) {
  const Tensor& diagonals = inputs[0];
  const Tensor length = extent_at(diagonals, -1).tensor();
  const Tensor partners = range(length) + constant({{1}, {0}, {-1}}, int64);
  const Tensor is_spare = (partners < 0) | (partners == length);
  const Tensor is_sound = reduce_all(is_finite(diagonals) | is_spare, {-2, -1}, {.keepdims = true});
  const Tensor harmless = where(is_sound, diagonals, constant({{0}, {1}, {0}}, diagonals.dtype()));
  return {where(is_sound, run_like(node, {harmless, inputs[1]})[0], kNan)};
}

constexpr Workaround kValueWorkarounds[] = {
    {"Cast", saturating_cast, casts_floats_to_integers},
    {"ClipByValue", clip_in_two_steps},
    {"Mean", mean_without_overflow, takes_int64},
    {"ArgMax|ArgMin", first_nan_or_extreme, takes_floats},
    {"TopKV2", sorted_top_k, is_unsorted},
    {"TopKV2", top_k_with_nan_first, takes_floats},
    {"MaxPool", max_pool_of_any_values, takes_floats},
    {"Softmax", softmax_with_nan_rows},
    {"SoftmaxCrossEntropyWithLogits", cross_entropy_in_steps},
    {"ReluGrad", select_gradient},
    {"Gelu|GeluTanh|Silu", activation_of_bounded_input},

    {"Erf|Erfc", error_function_of_bounded_input, takes_float64},
    {"BesselK0e|BesselK1e", nan_below_zero},
    {"Digamma", nan_at_zero},
    {"Polygamma", polygamma_with_edges},
    {"Igamma|Igammac", incomplete_gamma_with_edges},
    {"Betainc", incomplete_beta_with_edges},

    {"Cholesky|LogMatrixDeterminant|Lu|MatrixDeterminant|MatrixInverse|MatrixSolve|Qr|SelfAdjointEigV2|Svd",
     nan_for_matrices_not_finite},
    {"TridiagonalSolve", nan_for_diagonals_not_finite},
};

}  // namespace

std::span<const Workaround> value_workarounds() { return kValueWorkarounds; }

}  // namespace tapeflow::graphdef
