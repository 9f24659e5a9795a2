// Written-out normalisations. Each may be followed by a Mul with a scale, and then by an Add with an offset.

#include "lib/onnx/load/ops/normalization.hpp"

#include "lib/onnx/load/fusion/pattern.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::onnx {
namespace {

// Matches the normalisation itself. The scale and the offset may be kNoSlot.
using Core = std::optional<Fused> (*)(Match& match, Slot value, Slot scale, Slot offset);

std::optional<Fused> with_scale(Match& match, Slot value, Slot offset, Core core) {
  return on_either_side(match, value, "Mul", [&](Match& attempt, Slot input, Slot scale) {
    return core(attempt, attempt.take_casts(input), scale, offset);
  });
}

std::optional<Fused> with_optional_scale(Match& match, Slot result, Core core) {
  if (auto fused = with_scale(match, result, kNoSlot, core)) return fused;
  return core(match, result, kNoSlot, kNoSlot);
}

std::optional<Fused> with_optional_scale_and_offset(Match& match, Slot result, Core core) {
  const auto scaled = [&](Match& attempt, Slot input, Slot offset) { return with_scale(attempt, input, offset, core); };
  if (auto fused = on_either_side(match, result, "Add", scaled)) return fused;
  return with_optional_scale(match, result, core);
}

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

// The x for which the value is 1 / x.
std::optional<Slot> take_reciprocal(Match& match, Slot value) {
  if (const Node* node = match.take(value, "Reciprocal")) return node->inputs[0];
  const Node* quotient = match.peek(value, "Div");
  if (quotient == nullptr || match.number(quotient->inputs[0]) != 1) return std::nullopt;
  return match.take(value, "Div")->inputs[1];
}

// The numerator and the denominator of a / b, or of a * (1 / b).
std::optional<std::pair<Slot, Slot>> take_quotient(Match& match, Slot value) {
  if (const Node* node = match.take(value, "Div")) return std::pair(node->inputs[0], node->inputs[1]);
  const Node* product = match.take(value, "Mul");
  if (product == nullptr) return std::nullopt;
  for (const int side : {1, 0}) {
    const std::optional<Slot> denominator = take_reciprocal(match, product->inputs[side]);
    if (denominator) return std::pair(product->inputs[1 - side], *denominator);
  }
  return std::nullopt;
}

// numerator / sqrt(mean(squared^2) + epsilon)
struct OverRootMeanSquare {
  Slot numerator;
  Slot squared;
  Integers axes;
  double epsilon;
};

std::optional<OverRootMeanSquare> take_over_root_mean_square(Match& match, Slot value) {
  const auto quotient = take_quotient(match, value);
  const Node* root = quotient ? match.take(quotient->second, "Sqrt") : nullptr;
  if (root == nullptr) return std::nullopt;
  const auto sum = match.with_number(match.take(root->inputs[0], "Add"));
  const std::optional<Mean> mean = sum && sum->first >= 0 ? take_mean(match, sum->second) : std::nullopt;
  if (!mean) return std::nullopt;

  const Product square = match.take_product(mean->of);
  if (square.coefficient != 1 || square.factors.size() != 2 || square.factors[0] != square.factors[1]) return {};
  return OverRootMeanSquare{quotient->first, square.factors[0], mean->axes, sum->first};
}

std::optional<Fused> rms_norm(Match& match, Slot value, Slot scale, Slot /*offset*/) {
  const auto found = take_over_root_mean_square(match, value);
  if (!found || found->numerator != found->squared) return std::nullopt;
  const auto translation = [form = *found](const Call& call) {
    return rms_normalized(call[0], form.axes, form.epsilon, call[1]);
  };
  return Fused{"RMSNormalization", {found->numerator, scale}, translation};
}

// It is RMS normalisation of x - mean(x), which some models compute twice.
std::optional<Fused> layer_norm(Match& match, Slot value, Slot scale, Slot offset) {
  const auto found = take_over_root_mean_square(match, value);
  const std::optional<Mean> mean = found ? take_centred(match, found->numerator) : std::nullopt;
  if (!mean || mean != take_centred(match, found->squared) || mean->axes != found->axes) return std::nullopt;
  const auto translation = [form = *found](const Call& call) {
    return layer_normalized(call[0], form.axes, form.epsilon, call[1], call[2]);
  };
  return Fused{"LayerNormalization", {mean->of, scale, offset}, translation};
}

// Before opset 21, PyTorch writes group normalisation as a Reshape to [0, groups, -1], an InstanceNormalization with
// ones and zeros, and a Reshape back. For an image that is stored channels-last, each Reshape would be a transpose.

struct GroupNormForm {
  int64_t groups;
  double epsilon;
  bool is_reshaped_back;
};

bool is_filled(const Value& constant, int64_t length, double number) {
  return constant.defined() && constant.shape() == Shape{length} &&
         reduce_all(constant.stored() == number).item<bool>();
}

// The input 3 is the shape to go back to, unless the pattern has seen that it is that of x.
Values normalize_groups(const Call& call, const GroupNormForm& form) {
  const Value& x = call[0];
  const int64_t channels = x.rank() > 1 ? x.shape().dim(1) : Shape::kUnknown;
  if (channels == Shape::kUnknown || channels % form.groups != 0) return {};
  if (!form.is_reshaped_back && (x.rank() != 3 || channels != form.groups)) return {};
  if (call.has(3) && (!call[3].is_constant() || call[3].known_integers() != x.shape().to_vector())) return {};
  return group_normalized(x, form.groups, form.epsilon, call[1], call[2]);
}

bool is_shape_of(Match& match, Slot value, Slot x) {
  Node* node = match.peek(value, "Shape");
  return node != nullptr && node->inputs[0] == x && node->attributes.integer("start", 0) == 0 &&
         !node->attributes.find<int64_t>("end");
}

std::optional<Fused> group_norm(Match& match, Slot value, Slot scale, Slot offset) {
  const Node* back = match.take(value, "Reshape");
  Node* norm = match.take(back != nullptr ? back->inputs[0] : value, "InstanceNormalization");
  Node* grouped = norm != nullptr ? match.take(norm->inputs[0], "Reshape") : nullptr;
  if (grouped == nullptr || grouped->attributes.flag("allowzero")) return std::nullopt;
  const Integers shape = match.integers(grouped->inputs[1]).value_or(Integers());
  if (shape.size() != 3 || shape[0] != 0 || shape[1] < 1 || shape[2] != -1) return std::nullopt;
  const GroupNormForm form{shape[1], epsilon_of(norm->attributes), back != nullptr};
  if (!is_filled(match.constant(norm->inputs[1]), form.groups, 1)) return std::nullopt;
  if (!is_filled(match.constant(norm->inputs[2]), form.groups, 0)) return std::nullopt;

  const Slot x = grouped->inputs[0];
  const Slot target = back == nullptr || is_shape_of(match, back->inputs[1], x) ? kNoSlot : back->inputs[1];
  return Fused{"GroupNormalization", {x, scale, offset, target}, [form](const Call& call) {
                 return normalize_groups(call, form);
               }};
}

}  // namespace

std::optional<Fused> match_group_norm(Match& match, Slot result) {
  return with_optional_scale_and_offset(match, result, group_norm);
}

std::optional<Fused> match_layer_norm(Match& match, Slot result) {
  return with_optional_scale_and_offset(match, result, layer_norm);
}

std::optional<Fused> match_rms_norm(Match& match, Slot result) { return with_optional_scale(match, result, rms_norm); }

}  // namespace tapeflow::onnx
