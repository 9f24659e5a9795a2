// Matching a pattern of nodes, backwards from the one that gives its result.
#pragma once

#include <optional>
#include <set>
#include <unordered_map>

#include "lib/onnx/load/model.hpp"

namespace tapeflow::onnx {

/// Which node of a graph gives each value, and how often each is read.
struct GraphIndex {
  explicit GraphIndex(const Graph& graph);

  std::unordered_map<Slot, size_t> producers;
  std::unordered_map<Slot, int> reads;
};

/// A value as a constant times some other values.
struct Product {
  double coefficient = 1;
  Slots factors = {};  ///< In ascending order.
};

/// The nodes matched so far. To try something that may not match, work on a copy.
class Match {
 public:
  Match(Graph& graph, const GraphIndex& index, const Values& constants)
      : graph_(&graph), index_(&index), constants_(&constants) {}

  /// The node that gives the value, if it is such an op. `take` also makes it a part of the match.
  Node* peek(Slot value, std::string_view op) const;
  Node* take(Slot value, std::string_view op);

  /// The value, if it is a constant with one element.
  std::optional<double> number(Slot value);
  /// The value, which is undefined unless it is a constant.
  const Value& constant(Slot value) const { return (*constants_)[value]; }
  /// The value, if it is a constant list of integers.
  std::optional<Integers> integers(Slot value) const;

  /// For a node with two inputs of which one is a constant with one element: that number, and the other input.
  std::optional<std::pair<double, Slot>> with_number(const Node* node);

  /// Takes the multiplications, the divisions by constants and the small powers that give the value. It stops at values
  /// that several nodes read.
  Product take_product(Slot value);

  /// Takes the casts that give the value, and gives what they cast. The match then holds only if they change nothing.
  Slot take_casts(Slot value);

  bool is_read_once(Slot value) const { return index_->reads.at(value) == 1; }

  /// The positions of the matched nodes in the graph.
  const std::set<size_t>& parts() const { return parts_; }
  /// Whether nothing outside the match needs what its nodes give, apart from the result of the last. That includes the
  /// node that would replace them, which has these inputs.
  bool is_closed(const Slots& inputs) const;
  /// The highest rank of the matched numbers. They would add axes to an input of a lower rank.
  int rank_of_numbers() const { return rank_of_numbers_; }
  /// The dtype that the matched casts give, if there are any.
  std::optional<DType> dtype_of_casts() const { return dtype_of_casts_; }

 private:
  void add_factor(Slot value, Product& product, int depth);

  Graph* graph_;
  const GraphIndex* index_;
  const Values* constants_;
  std::set<size_t> parts_;
  int rank_of_numbers_ = 0;
  std::optional<DType> dtype_of_casts_;
};

/// Whether `a` equals `b` as closely as a float32 with few digits can.
bool is_close(double a, double b);

/// What replaces a match. Shapes are not known before a model runs, so the translation gives no outputs if they do not
/// suit it, and the matched nodes then run after all.
struct Fused {
  std::string_view op;
  Slots inputs;
  Translation translation;
};

/// The patterns. Each looks for its layer among the nodes that give `result`.
std::optional<Fused> match_attention(Match& match, Slot result);
std::optional<Fused> match_gelu(Match& match, Slot result);
std::optional<Fused> match_group_norm(Match& match, Slot result);
std::optional<Fused> match_layer_norm(Match& match, Slot result);
std::optional<Fused> match_rms_norm(Match& match, Slot result);

/// Tries `rest` on each input of a node of that op, with the other input as its second argument.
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

}  // namespace tapeflow::onnx
