// Attention is softmax(query * keys * scale + bias) * values. A Where may hide scores in place of the bias, and another
// may turn the NaN weights of a query that sees no key into zeros.

#include "tapeflow/nn/attention.hpp"

#include <algorithm>
#include <cmath>

#include "lib/onnx/load/fusion/pattern.hpp"
#include "lib/onnx/load/ops/product.hpp"
#include "lib/ops/support/extent_formula.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A Where hides scores if it puts this or less in their place. Models write -1e9, or the lowest finite number.
constexpr double kHighestFill = -1e9;

struct AttentionForm {
  int64_t softmax_axis;
  bool gives_zeros = false;
  double scale = 1;
  bool factor_divides = false;   // Whether the scores are divided by kFactor.
  bool condition_hides = false;  // Whether the Where's condition is true at the hidden scores.
  bool fill_is_finite = false;
};

// kFactor scales the scores too, but is not known until the model runs.
enum AttentionInput : uint8_t { kQuery, kKeys, kValues, kBias, kCondition, kFactor, kNumInputs };

// Of two extents that broadcast against each other.
Extent broadcast(const Extent& a, const Extent& b) {
  if (a.is(1) || b.is(1)) return a.is(1) ? b : a;
  if (a.is_known() || b.is_known()) return a.is_known() ? a : b;
  return Extent(where(a.tensor() == 1, b.tensor(), a.tensor()));
}

// The batch extents (all but the last two) to which the products broadcast. The fused op needs all three operands to
// have them. Returns nothing if one is known not to, since broadcasting it could cost more than computing the scores.
std::optional<Extents> leading_extents(const Call& call) {
  const int rank = call[kQuery].rank();
  if (rank < 2 || call[kKeys].rank() != rank || call[kValues].rank() != rank) return std::nullopt;
  Extents leading;
  for (int axis = 0; axis < rank - 2; ++axis) {
    const Extents extents = {call[kQuery].extent(axis), call[kKeys].extent(axis), call[kValues].extent(axis)};
    const Extent& common = leading.emplace_back(broadcast(broadcast(extents[0], extents[1]), extents[2]));
    for (const Extent& extent : extents) {
      if (extent.is_known() && !common.is(extent.number())) return std::nullopt;
    }
  }
  return leading;
}

bool would_enlarge(const Value& operand, const Shape& scores) {
  if (!operand.defined()) return false;
  if (operand.rank() > scores.rank()) return true;
  for (int axis = -operand.rank(); axis < 0; ++axis) {
    if (scores.dim(axis) == 1 && operand.shape().dim(axis) != 1) return true;
  }
  return false;
}

bool is_one_number(const Value& value) {
  return std::ranges::all_of(value.shape(), [](int64_t extent) { return extent == 1; });
}

// Only a trace with unknown extents gets a broadcast, and its plans drop that if it changes nothing.
Tensor with_leading_extents(const Value& operand, Extents extents) {
  Tensor tensor = operand.tensor();
  const auto is_known = [](int64_t extent) { return extent != Shape::kUnknown; };
  const Shape shape = tensor.shape();
  if (std::all_of(shape.begin(), shape.end() - 2, is_known)) return tensor;
  extents.insert(extents.end(), {operand.extent(-2), operand.extent(-1)});
  return expand_to(tensor, extents);
}

// True for the queries that see no key, or an empty handle if it is known that there are none.
Tensor find_fully_masked_queries(const Tensor& is_hidden) {
  const Tensor is_fully_masked = compute_extent(
      {is_hidden}, [&] { return is_hidden.rank() == 0 ? is_hidden : reduce_all(is_hidden, -1, {.keepdims = true}); });
  const Tensor has_any = compute_extent({is_fully_masked}, [&] { return reduce_any(is_fully_masked); });
  return has_any.is_symbolic() || has_any.item<bool>() ? is_fully_masked : Tensor();
}

Values attend(const Call& call, const AttentionForm& form) {
  const std::optional<Extents> leading = leading_extents(call);
  if (!leading || (form.softmax_axis != -1 && form.softmax_axis != call[kQuery].rank() - 1)) return {};
  Shape scores = known_shape(*leading);
  scores.push_back(call[kQuery].shape().dim(-2));
  scores.push_back(call[kKeys].shape().dim(-1));
  for (const AttentionInput input : {kBias, kCondition, kFactor}) {
    if (would_enlarge(call[input], scores)) return {};
  }
  if (call.has(kFactor) && !is_one_number(call[kFactor])) return {};

  Tensor query = with_leading_extents(call[kQuery], *leading);
  if (call.has(kFactor)) query = form.factor_divides ? query / call.tensor(kFactor) : query * call.tensor(kFactor);
  nn::AttentionOptions options{.scale = form.scale};
  Tensor is_fully_masked;
  const bool minds_blind_queries = form.fill_is_finite || !form.gives_zeros;
  if (call.has(kBias)) {
    options.bias = call.tensor(kBias);
    const auto is_hidden = [&] { return options.bias == -kInfinity; };
    if (minds_blind_queries) is_fully_masked = find_fully_masked_queries(compute_extent({options.bias}, is_hidden));
  } else if (call.has(kCondition)) {
    const Tensor condition = call.tensor(kCondition);
    const Tensor opposite = compute_extent({condition}, [&] { return ~condition; });
    options.mask = form.condition_hides ? opposite : condition;
    if (minds_blind_queries) is_fully_masked = find_fully_masked_queries(form.condition_hides ? condition : opposite);
  }

  // The fused op gives zeros for a query that sees no key. A softmax weighs all keys equally if the fill is finite,
  // and otherwise gives NaN.
  if (is_fully_masked.defined() && form.fill_is_finite) {
    query = where(is_fully_masked, 0, query);
    options.mask = options.mask | is_fully_masked;
  }
  const Tensor keys = with_leading_extents(with_last_axes_swapped(call[kKeys]), *leading);
  Tensor result = nn::scaled_dot_product_attention(query, keys, with_leading_extents(call[kValues], *leading), options);
  if (!is_fully_masked.defined() || form.fill_is_finite) return result;
  const Tensor nan = Operand(std::numeric_limits<double>::quiet_NaN()).tensor(result.dtype());
  return result + where(is_fully_masked, nan, 0);
}

// Multiplies the positive constant factors of a value into `scale`, and returns the remaining factor.
Slot take_scale(Match& match, Slot value, double& scale) {
  if (!match.is_read_once(value)) return value;
  Match attempt = match;
  const Product product = attempt.take_product(value);
  const auto combined = static_cast<float>(scale * product.coefficient);
  if (product.factors.size() != 1 || !std::isnormal(combined) || combined < 0) return value;
  match = attempt;
  scale *= product.coefficient;
  return product.factors[0];
}

std::optional<Fused> scaled_scores(Match& match, Slot value, Slots inputs, AttentionForm form) {
  value = take_scale(match, value, form.scale);
  form.factor_divides = match.peek(value, "Div") != nullptr;
  if (const Node* scaled = match.take(value, form.factor_divides ? "Div" : "Mul")) {
    value = scaled->inputs[0];
    inputs[kFactor] = scaled->inputs[1];
  }
  const Node* product = match.take(value, "MatMul");
  if (product == nullptr) return std::nullopt;
  // PyTorch scales the query and the keys, each by the square root.
  inputs[kQuery] = take_scale(match, product->inputs[0], form.scale);
  inputs[kKeys] = take_scale(match, product->inputs[1], form.scale);
  return Fused{"Attention", inputs, [form](const Call& call) { return attend(call, form); }};
}

std::optional<Fused> hidden_scores(Match& match, const Node& choice, Slots inputs, AttentionForm form) {
  form.condition_hides = match.constant(choice.inputs[1]).defined();
  const std::optional<double> fill = match.number(choice.inputs[form.condition_hides ? 1 : 2]);
  if (!fill || std::isnan(*fill) || *fill > kHighestFill) return std::nullopt;
  form.fill_is_finite = std::isfinite(*fill);
  inputs[kCondition] = choice.inputs[0];
  return scaled_scores(match, choice.inputs[form.condition_hides ? 2 : 1], inputs, form);
}

}  // namespace

std::optional<Fused> match_attention(Match& match, Slot result) {
  const Node* product = match.take(result, "MatMul");
  if (product == nullptr) return std::nullopt;
  Slots inputs(kNumInputs, kNoSlot);
  inputs[kValues] = product->inputs[1];
  Slot weights = match.take_casts(product->inputs[0]);

  const Node* guard = match.take(weights, "Where");
  if (guard != nullptr) {
    weights = guard->inputs[2];
    const Node* test = match.take(guard->inputs[0], "IsNaN");
    if (test == nullptr || test->inputs[0] != weights || match.number(guard->inputs[1]) != 0) return std::nullopt;
  }
  Node* softmax = match.take(weights, "Softmax");
  if (softmax == nullptr) return std::nullopt;
  AttentionForm form{.softmax_axis = softmax->attributes.integer("axis", softmax->attributes.opset() < 13 ? 1 : -1),
                     .gives_zeros = guard != nullptr};

  const Slot scores = match.take_casts(softmax->inputs[0]);
  if (const Node* choice = match.take(scores, "Where")) return hidden_scores(match, *choice, inputs, form);
  if (match.peek(scores, "Add") == nullptr) return scaled_scores(match, scores, inputs, form);
  return on_either_side(match, scores, "Add", [&](Match& attempt, Slot unbiased, Slot bias) {
    inputs[kBias] = bias;
    return scaled_scores(attempt, unbiased, inputs, form);
  });
}

}  // namespace tapeflow::onnx
