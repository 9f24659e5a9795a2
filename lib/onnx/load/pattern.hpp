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
  /// Whether it is such a constant, and equals `wanted` as closely as a float32 with few digits can.
  bool is_number(Slot value, double wanted);
  /// The value, if it is a constant list of integers.
  std::optional<Integers> integers(Slot value) const;

  /// For a node with two inputs of which one is a constant with one element: that number, and the other input.
  std::optional<std::pair<double, Slot>> with_number(const Node* node);

  /// Takes the multiplications, the divisions by constants and the small powers that give the value. It stops at values
  /// that several nodes read.
  Product take_product(Slot value);

  /// The positions of the matched nodes in the graph.
  const std::set<size_t>& parts() const { return parts_; }
  /// Whether nothing outside the match reads what its nodes give, apart from the result of the last.
  bool is_closed() const;
  /// The highest rank of the matched numbers. They would add axes to an input of a lower rank.
  int rank_of_numbers() const { return rank_of_numbers_; }

 private:
  void add_factor(Slot value, Product& product, int depth);

  Graph* graph_;
  const GraphIndex* index_;
  const Values* constants_;
  std::set<size_t> parts_;
  int rank_of_numbers_ = 0;
};

bool is_close(double a, double b);

}  // namespace tapeflow::onnx
