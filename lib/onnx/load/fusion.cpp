#include "lib/onnx/load/fusion.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "lib/onnx/load/ops/normalization.hpp"
#include "lib/onnx/load/ops/product.hpp"
#include "lib/onnx/load/pattern.hpp"
#include "lib/ops/support/extent_formula.hpp"
#include "tapeflow/activation.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/nn/attention.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// What replaces a match. Shapes are not known before a model runs, so the translation gives no outputs if they do not
// suit it, and the matched nodes then run after all.
struct Fused {
  std::string_view op;
  Slots inputs;
  Translation translation;
};

using Pattern = std::optional<Fused> (*)(Match& match, Slot result);

// GELU is x / 2 * (1 + erf(x / sqrt(2))), or x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))).

bool is_cubic_of_gelu(Match& match, Slot value, Slot x) {
  constexpr double kCubicCoefficient = 0.044715;
  const Product scaled = match.take_product(value);
  if (scaled.factors.size() != 1 || !is_close(scaled.coefficient, std::sqrt(2 / std::numbers::pi))) return false;
  const Node* sum = match.take(scaled.factors[0], "Add");
  if (sum == nullptr || std::ranges::count(sum->inputs, x) != 1) return false;
  const Product cube = match.take_product(sum->inputs[sum->inputs[0] == x ? 1 : 0]);
  return cube.factors == Slots{x, x, x} && is_close(cube.coefficient, kCubicCoefficient);
}

std::optional<Fused> gelu(Match& match, Slot result) {
  const Product whole = match.take_product(result);
  if (whole.factors.size() != 2 || whole.coefficient != 0.5) return std::nullopt;
  const Slot x = whole.factors[0];  // It comes before the factor that is computed from it.
  const auto sum = match.with_number(match.take(whole.factors[1], "Add"));
  if (!sum || sum->first != 1) return std::nullopt;

  const Node* erf = match.take(sum->second, "Erf");
  const Node* tanh = match.take(sum->second, "Tanh");
  if (erf != nullptr) {
    const Product argument = match.take_product(erf->inputs[0]);
    if (argument.factors != Slots{x} || !is_close(argument.coefficient, 1 / std::numbers::sqrt2)) return std::nullopt;
  } else if (tanh == nullptr || !is_cubic_of_gelu(match, tanh->inputs[0], x)) {
    return std::nullopt;
  }
  return Fused{"Gelu", {x}, [approximate = erf == nullptr](const Call& call) {
                 return call[0].with_stored(nn::gelu(call[0].stored(), {.approximate = approximate}));
               }};
}

// Layer normalisation is (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon) * scale + offset.

struct Mean {
  Slot of;
  Integers axes;

  bool operator==(const Mean&) const = default;
};

std::optional<Mean> take_mean(Match& match, Slot value) {
  Node* node = match.take(value, "ReduceMean");
  if (node == nullptr || node->attributes.integer("keepdims", 1) == 0) return std::nullopt;
  const auto axes = node->inputs.size() > 1 ? match.integers(node->inputs[1]) : node->attributes.find<Integers>("axes");
  if (!axes || axes->empty()) return std::nullopt;
  return Mean{node->inputs[0], *axes};
}

// The mean that was subtracted to give the value.
std::optional<Mean> take_centred(Match& match, Slot value) {
  const Node* difference = match.take(value, "Sub");
  std::optional<Mean> mean = difference != nullptr ? take_mean(match, difference->inputs[1]) : std::nullopt;
  return mean && mean->of == difference->inputs[0] ? mean : std::nullopt;
}

std::optional<Fused> normalized(Match& match, Slot value, Slot scale, Slot offset) {
  const Node* quotient = match.take(value, "Div");
  const Node* root = quotient != nullptr ? match.take(quotient->inputs[1], "Sqrt") : nullptr;
  if (root == nullptr) return std::nullopt;
  const auto sum = match.with_number(match.take(root->inputs[0], "Add"));
  const std::optional<Mean> variance = sum && sum->first >= 0 ? take_mean(match, sum->second) : std::nullopt;
  if (!variance) return std::nullopt;

  const Product square = match.take_product(variance->of);
  if (square.coefficient != 1 || square.factors.size() != 2 || square.factors[0] != square.factors[1]) return {};
  const std::optional<Mean> mean = take_centred(match, quotient->inputs[0]);
  if (!mean || mean != take_centred(match, square.factors[0]) || mean->axes != variance->axes) return std::nullopt;

  const auto translation = [axes = mean->axes, epsilon = sum->first](const Call& call) {
    return layer_normalized(call[0], axes, epsilon, call[1], call[2]);
  };
  return Fused{"LayerNormalization", {mean->of, scale, offset}, translation};
}

// Tries `rest` on each input of a node of that op, with the other input as its second argument.
template <class Rest>
std::optional<Fused> on_either_side(Match& match, Slot value, std::string_view op, const Rest& rest) {
  for (const int side : {0, 1}) {
    Match attempt = match;
    const Node* node = attempt.take(value, op);
    if (node == nullptr) break;
    if (std::optional<Fused> fused = rest(attempt, node->inputs[side], node->inputs[1 - side])) {
      match = attempt;
      return fused;
    }
  }
  return std::nullopt;
}

std::optional<Fused> scaled_and_normalized(Match& match, Slot value, Slot offset) {
  return on_either_side(match, value, "Mul", [&](Match& attempt, Slot input, Slot scale) {
    return normalized(attempt, input, scale, offset);
  });
}

std::optional<Fused> layer_norm(Match& match, Slot result) {
  if (auto fused = on_either_side(match, result, "Add", scaled_and_normalized)) return fused;
  if (auto fused = scaled_and_normalized(match, result, kNoSlot)) return fused;
  return normalized(match, result, kNoSlot, kNoSlot);
}

// Attention is softmax(query * keys * scale + bias) * values. A Where may hide scores in place of the bias, and another
// may turn the NaN weights of a query that sees no key into zeros.

struct AttentionForm {
  int64_t softmax_axis;
  bool gives_zeros = false;
  double scale = 1;
  bool condition_hides = false;  // Whether the Where's condition is true at the hidden scores.
};

enum AttentionInput : uint8_t { kQuery, kKeys, kValues, kBias, kCondition };

bool suits_attention(const Call& call, int64_t softmax_axis) {
  const int rank = call[kQuery].rank();
  if (rank < 2 || call[kKeys].rank() != rank || call[kValues].rank() != rank) return false;
  if (softmax_axis != -1 && softmax_axis != rank - 1) return false;
  Shape scores = call[kQuery].shape();
  scores.set(-1, call[kKeys].shape().dim(-1));
  for (int axis = 0; axis < rank - 2; ++axis) {
    const int64_t extent = scores.dim(axis);
    if (call[kKeys].shape().dim(axis) != extent || call[kValues].shape().dim(axis) != extent) return false;
  }
  for (const Value* mask : {&call[kBias], &call[kCondition]}) {
    if (!mask->defined()) continue;
    if (mask->rank() > rank) return false;
    for (int axis = -mask->rank(); axis < 0; ++axis) {
      if (scores.dim(axis) == 1 && mask->shape().dim(axis) != 1) return false;  // It would enlarge the scores.
    }
  }
  return true;
}

// The fused op gives zeros for a query that sees no key, where a softmax gives NaN.
Tensor with_nan_where_all_hidden(const Tensor& result, const Tensor& is_hidden) {
  const Tensor sees_nothing = compute_extent(
      {is_hidden}, [&] { return is_hidden.rank() == 0 ? is_hidden : reduce_all(is_hidden, -1, {.keepdims = true}); });
  const Tensor has_any = compute_extent({sees_nothing}, [&] { return reduce_any(sees_nothing); });
  if (!has_any.is_symbolic() && !has_any.item<bool>()) return result;
  const Tensor nan = Operand(std::numeric_limits<double>::quiet_NaN()).tensor(result.dtype());
  return result + where(sees_nothing, nan, 0);
}

Values attend(const Call& call, const AttentionForm& form) {
  if (!suits_attention(call, form.softmax_axis)) return {};
  nn::AttentionOptions options{.scale = form.scale};
  Tensor is_hidden;
  if (call.has(kBias)) {
    options.bias = call.tensor(kBias);
    is_hidden = compute_extent({options.bias}, [&] { return options.bias == -kInfinity; });
  } else if (call.has(kCondition)) {
    const Tensor condition = call.tensor(kCondition);
    const Tensor opposite = compute_extent({condition}, [&] { return ~condition; });
    options.mask = form.condition_hides ? opposite : condition;
    is_hidden = form.condition_hides ? condition : opposite;
  }
  const Tensor keys = with_last_axes_swapped(call[kKeys]).tensor();
  const Tensor result = nn::scaled_dot_product_attention(call.tensor(kQuery), keys, call.tensor(kValues), options);
  return form.gives_zeros || !is_hidden.defined() ? result : with_nan_where_all_hidden(result, is_hidden);
}

std::optional<Fused> scaled_scores(Match& match, Slot value, Slots inputs, AttentionForm form) {
  const Product scaled = match.take_product(value);
  const Node* product = scaled.factors.size() == 1 ? match.take(scaled.factors[0], "MatMul") : nullptr;
  if (product == nullptr || !std::isnormal(scaled.coefficient) || scaled.coefficient < 0) return std::nullopt;
  form.scale = scaled.coefficient;
  inputs[kQuery] = product->inputs[0];
  inputs[kKeys] = product->inputs[1];
  return Fused{"Attention", inputs, [form](const Call& call) { return attend(call, form); }};
}

std::optional<Fused> attention(Match& match, Slot result) {
  const Node* product = match.take(result, "MatMul");
  if (product == nullptr) return std::nullopt;
  Slots inputs = {kNoSlot, kNoSlot, product->inputs[1], kNoSlot, kNoSlot};
  Slot weights = product->inputs[0];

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

  const Slot scores = softmax->inputs[0];
  if (const Node* choice = match.take(scores, "Where")) {
    form.condition_hides = match.number(choice->inputs[1]) == -kInfinity;
    if (!form.condition_hides && match.number(choice->inputs[2]) != -kInfinity) return std::nullopt;
    inputs[kCondition] = choice->inputs[0];
    return scaled_scores(match, choice->inputs[form.condition_hides ? 2 : 1], inputs, form);
  }
  if (match.peek(scores, "Add") == nullptr) return scaled_scores(match, scores, inputs, form);
  return on_either_side(match, scores, "Add", [&](Match& attempt, Slot unbiased, Slot bias) {
    inputs[kBias] = bias;
    return scaled_scores(attempt, unbiased, inputs, form);
  });
}

constexpr Pattern kPatterns[] = {attention, gelu, layer_norm};

// Moves the matched nodes into one, which takes the place of the last. The others are left without outputs.
void replace(Graph& graph, const Match& match, Fused fused) {
  Node& last = graph.nodes[*match.parts().rbegin()];
  Node node{.op = std::string(fused.op), .name = last.name, .inputs = fused.inputs, .outputs = last.outputs};
  node.translation = [translation = std::move(fused.translation), rank = match.rank_of_numbers()](const Call& call) {
    return call[0].rank() >= rank && is_floating(call[0].dtype()) ? translation(call) : Values();
  };

  std::set<Slot> inside;
  for (const size_t position : match.parts()) {
    Node& part = node.parts.emplace_back(std::exchange(graph.nodes[position], Node()));
    for (const Slot input : part.inputs) {
      if (!inside.contains(input)) node.captures.push_back(input);
    }
    inside.insert(part.outputs[0]);
  }
  last = std::move(node);
}

}  // namespace

void fuse_layers(Model& model) {
  for_each_graph(model.graph, [&](Graph& graph) {
    const GraphIndex index(graph);
    // Backwards, so that a pattern is found with all of its optional last nodes.
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      if (node->outputs.size() != 1) continue;
      for (const Pattern pattern : kPatterns) {
        Match match(graph, index, model.constants);
        std::optional<Fused> fused = pattern(match, node->outputs[0]);
        if (!fused || !match.is_closed()) continue;
        replace(graph, match, *std::move(fused));
        break;
      }
    }
  });
}

}  // namespace tapeflow::onnx
