#include "lib/onnx/load/fusion/pattern.hpp"

#include <algorithm>
#include <cmath>

namespace tapeflow::onnx {

GraphIndex::GraphIndex(const Graph& graph) {
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    for (const Slot slot : node.inputs) ++reads[slot];
    for (const Slot slot : node.captures) ++reads[slot];
    if (node.outputs.size() == 1) producers[node.outputs[0]] = i;
  }
  for (const Slot slot : graph.outputs) ++reads[slot];
}

Node* Match::peek(Slot value, std::string_view op) const {
  const auto producer = index_->producers.find(value);
  if (producer == index_->producers.end()) return nullptr;
  Node& node = graph_->nodes[producer->second];
  return node.op == op && node.parts.empty() ? &node : nullptr;
}

Node* Match::take(Slot value, std::string_view op) {
  Node* node = peek(value, op);
  if (node != nullptr) parts_.insert(node - graph_->nodes.data());
  return node;
}

std::optional<double> Match::number(Slot value) {
  const Value& constant = (*constants_)[value];
  if (!constant.defined() || constant.stored().size() != 1) return std::nullopt;
  rank_of_numbers_ = std::max(rank_of_numbers_, constant.rank());
  return constant.stored().item<double>();
}

std::optional<Integers> Match::integers(Slot value) const {
  if (value == kNoSlot) return std::nullopt;
  const Value& constant = (*constants_)[value];
  if (!constant.defined() || constant.dtype() != int64 || constant.rank() != 1) return std::nullopt;
  // Patterns read only axes and shapes. Many nodes could share one long list, which would take quadratic time.
  if (constant.stored().size() > Shape::kMaxRank) return std::nullopt;
  return constant.known_integers();
}

std::optional<std::pair<double, Slot>> Match::with_number(const Node* node) {
  if (node == nullptr) return std::nullopt;
  for (const int side : {1, 0}) {
    if (const auto found = number(node->inputs[side])) return std::pair(*found, node->inputs[1 - side]);
  }
  return std::nullopt;
}

Product Match::take_product(Slot value) {
  Product product;
  add_factor(value, product, 0);
  std::ranges::sort(product.factors);
  return product;
}

void Match::add_factor(Slot value, Product& product, int depth) {
  constexpr int kMostDepth = 4;  // No pattern needs more, and it keeps the search in a long chain short.
  if (const auto found = number(value)) {
    product.coefficient *= *found;
    return;
  }
  const bool may_enter = depth == 0 || (depth < kMostDepth && is_read_once(value));
  const Node* quotient = may_enter ? peek(value, "Div") : nullptr;
  const Node* power = may_enter ? peek(value, "Pow") : nullptr;
  const std::optional<double> divisor = quotient != nullptr ? number(quotient->inputs[1]) : std::nullopt;
  const double exponent = power != nullptr ? number(power->inputs[1]).value_or(0) : 0;

  if (const Node* node = may_enter ? take(value, "Mul") : nullptr) {
    for (const Slot input : node->inputs) add_factor(input, product, depth + 1);
  } else if (divisor) {
    product.coefficient /= *divisor;
    add_factor(take(value, "Div")->inputs[0], product, depth + 1);
  } else if (exponent == 2 || exponent == 3) {
    product.factors.insert(product.factors.end(), static_cast<size_t>(exponent), take(value, "Pow")->inputs[0]);
  } else {
    product.factors.push_back(value);
  }
}

Slot Match::take_casts(Slot value) {
  constexpr int kMostCasts = 2;  // One to a wider dtype, and one back.
  for (int i = 0; i < kMostCasts; ++i) {
    Node* cast = peek(value, "Cast");
    if (cast == nullptr) break;
    const std::optional<DType> dtype = cast->attributes.dtype("to");
    if (dtype_of_casts_ && dtype_of_casts_ != dtype) break;
    dtype_of_casts_ = dtype;
    value = take(value, "Cast")->inputs[0];
  }
  return value;
}

bool Match::is_closed(const Slots& inputs) const {
  std::unordered_map<Slot, int> reads_inside;
  for (const size_t part : parts_) {
    for (const Slot slot : graph_->nodes[part].inputs) ++reads_inside[slot];
  }
  return std::all_of(parts_.begin(), std::prev(parts_.end()), [&](size_t part) {
    const Slot result = graph_->nodes[part].outputs[0];
    return reads_inside[result] == index_->reads.at(result) && std::ranges::count(inputs, result) == 0;
  });
}

bool is_close(double a, double b) {
  constexpr double kTolerance = 1e-6;
  return std::abs(a - b) <= kTolerance * std::abs(b);
}

}  // namespace tapeflow::onnx
