#include "lib/onnx/load/weights.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "lib/io/support/files.hpp"
#include "lib/onnx/format.hpp"
#include "lib/onnx/schema.pb.h"
#include "tapeflow/comparison.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::onnx {
namespace {

// What an op does with an input. If an initializer has several uses, the last in this list counts.
enum class Use : uint8_t {
  setting,         // It says how the op works, and is not learned.
  rarely_learned,  // A bound or an exponent.
  optional,        // A scale, an offset or an initial state, which an exporter makes up if the layer has none.
  operand,         // It may be a weight, such as a bias, or a constant, such as a factor of 0.5.
  weight,
  filter,  // A weight that a convolution takes with its axes in another order.
  state,
};

struct InputUse {
  std::string_view op;
  size_t first_input;
  size_t last_input;
  Use use;
};

// Any other input is an operand.
constexpr InputUse kInputUses[] = {
    {"BatchNormalization", 1, 2, Use::weight},
    {"BatchNormalization", 3, 4, Use::state},
    {"CastLike", 1, 1, Use::setting},
    {"Clip", 1, 2, Use::rarely_learned},
    {"Conv", 1, 1, Use::filter},
    {"Conv", 2, 2, Use::weight},
    {"ConvTranspose", 1, 1, Use::filter},
    {"ConvTranspose", 2, 2, Use::weight},
    {"DeformConv", 1, 1, Use::filter},
    {"DeformConv", 3, 3, Use::weight},
    {"Dropout", 1, 1, Use::setting},
    {"Equal", 0, 1, Use::setting},
    {"GRU", 5, 5, Use::optional},
    {"Gemm", 0, 2, Use::weight},
    {"Greater", 0, 1, Use::setting},
    {"GreaterOrEqual", 0, 1, Use::setting},
    {"GroupNormalization", 1, 2, Use::optional},
    {"InstanceNormalization", 1, 2, Use::optional},
    {"LSTM", 5, 6, Use::optional},
    {"LayerNormalization", 1, 2, Use::optional},
    {"Less", 0, 1, Use::setting},
    {"LessOrEqual", 0, 1, Use::setting},
    {"MatMul", 0, 1, Use::weight},
    {"MelWeightMatrix", 3, 4, Use::setting},
    {"NegativeLogLikelihoodLoss", 2, 2, Use::setting},
    {"NonMaxSuppression", 3, 4, Use::setting},
    {"OneHot", 1, 2, Use::setting},
    {"PRelu", 1, 1, Use::weight},
    {"Pad", 2, 2, Use::setting},
    {"Pow", 1, 1, Use::rarely_learned},
    {"RMSNormalization", 1, 1, Use::optional},
    {"RNN", 5, 5, Use::optional},
    {"Range", 0, 2, Use::setting},
    {"Resize", 1, 2, Use::setting},
    {"RotaryEmbedding", 1, 2, Use::setting},
    {"STFT", 2, 2, Use::setting},
    {"Shape", 0, 0, Use::setting},
    {"SoftmaxCrossEntropyLoss", 2, 2, Use::setting},
    {"Upsample", 1, 1, Use::setting},
};

// An input of one of these ops has the same use as the op's result.
constexpr std::string_view kOpsThatPassOn[] = {"Cast", "Concat", "Expand", "Reshape", "Squeeze", "Tile", "Unsqueeze"};

// `uses` must be complete for the node's outputs.
Use use_of(const Node& node, size_t input, const std::vector<Use>& uses) {
  if (std::ranges::count(kOpsThatPassOn, node.op) > 0) {
    const Use of_result = uses[node.outputs[0]];
    return of_result == Use::filter && node.op != "Cast" ? Use::weight : of_result;
  }
  for (const InputUse& row : kInputUses) {
    if (row.op == node.op && row.first_input <= input && input <= row.last_input) return row.use;
  }
  return Use::operand;
}

// `uses` has an entry for each slot.
void find_uses(const Graph& graph, std::vector<Use>& uses) {
  for (const Slot slot : graph.outputs) uses[slot] = std::max(uses[slot], Use::operand);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (const auto& body : node->bodies) find_uses(*body, uses);
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const Slot slot = node->inputs[i];
      if (slot != kNoSlot) uses[slot] = std::max(uses[slot], use_of(*node, i, uses));
    }
  }
}

// Masks hide scores with minus infinity, or with the lowest finite number.
bool is_mask(const Tensor& tensor) {
  constexpr double kLowestWeight = -6e4;  // The lowest half is -65504.
  return tensor.size() > 0 && reduce_min(tensor).item<double>() < kLowestWeight;
}

// Exporters number the constants that they make, as in "val_12". A learned scalar has a path, as in "block.gain".
bool is_plain_number(const std::string& name, const Tensor& tensor) {
  if (tensor.size() != 1) return false;
  const bool is_numbered = !name.empty() && std::isdigit(static_cast<unsigned char>(name.back())) != 0;
  return is_numbered || (tensor.rank() == 0 && name.find('.') == std::string::npos);
}

// PyTorch's exporter gives a layer without parameters ones and zeros, under names such as "val_8".
bool is_made_up(const std::string& name, const Tensor& tensor) {
  return name.starts_with("val_") && (reduce_all(tensor == 1) | reduce_all(tensor == 0)).item<bool>();
}

bool looks_learned(const std::string& name, const Tensor& tensor, Use use) {
  if (use == Use::optional) return !is_made_up(name, tensor);
  if (use == Use::operand) return !is_plain_number(name, tensor) && !is_mask(tensor);
  return use > Use::rarely_learned;
}

bool is_marked_as_state(const schema::Tensor& stored) {
  return std::ranges::any_of(stored.metadata(), [](const schema::Entry& entry) { return entry.key() == kStateKey; });
}

// Such names identify the statistics of a batch norm that is written out as arithmetic.
bool is_named_as_statistic(const std::string& name) {
  constexpr std::string_view kNames[] = {"running_mean", "running_var", "moving_mean", "moving_variance"};
  return std::ranges::any_of(kNames, [&](std::string_view part) { return name.find(part) != std::string::npos; });
}

bool is_state(const Initializer& initializer, Use use) {
  return use == Use::state || is_marked_as_state(*initializer.stored) || is_named_as_statistic(initializer.name);
}

// Whether a floating initializer becomes a weight or state.
bool is_variable(const Initializer& initializer, const Tensor& tensor, Use use, const Origins& origins) {
  if (use == Use::setting) return false;
  if (is_state(initializer, use)) return true;
  const auto origin = origins.find(initializer.name);
  if (origin != origins.end()) return origin->second == Origin::learned;
  return looks_learned(initializer.name, tensor, use);
}

// A module's names have no slashes, and differ from each other.
class VariableNames {
 public:
  std::string claim(std::string name) {
    std::ranges::replace(name, '/', '.');
    if (name.empty()) name = "weight";
    std::string unique = name;
    while (!taken_.insert(unique).second) unique = fmt::format("{}_{}", name, ++repeats_[name]);
    return unique;
  }

 private:
  std::set<std::string> taken_;
  std::map<std::string, int> repeats_;
};

}  // namespace

Tensors read_initializers(ReadModel& read, const std::set<Slot>& used, TensorReader& reader, const WeightRules& rules) {
  Model& model = read.model;
  std::vector<Use> uses(model.constants.size(), Use::setting);
  find_uses(model.graph, uses);
  std::set<std::string> forced(rules.forced_weights.begin(), rules.forced_weights.end());
  VariableNames names;
  Tensors values;
  for (const Initializer& initializer : read.initializers) {
    if (!used.contains(initializer.slot)) continue;
    const std::string& name = initializer.name;
    const Tensor tensor = io::with_context("cannot read the initializer " + io::quote(name),
                                           [&] { return reader.read(*initializer.stored); });

    const Use use = uses[initializer.slot];
    const bool becomes_variable = is_floating(tensor.dtype()) && (forced.erase(name) > 0 || rules.all_are_variables ||
                                                                  is_variable(initializer, tensor, use, read.origins));
    if (!becomes_variable) {
      model.constants[initializer.slot] = Value(tensor).as_constant();
      continue;
    }
    const bool is_filter = use == Use::filter && tensor.rank() > 2;
    const Order order = is_filter ? filter_order(tensor.rank()) : plain_order(tensor.rank());
    model.weights.push_back({names.claim(name), initializer.slot, order, is_state(initializer, use)});
    values.push_back(Value(tensor).in_order(order));
  }
  if (!forced.empty()) fail("it uses no floating initializer {} to make a weight of", io::quote(*forced.begin()));
  return values;
}

}  // namespace tapeflow::onnx
