// Computing a tensor of an unfinished trace, or only its shape, from as little of the feeds as possible.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "lib/graph/graph_impl.hpp"

namespace tapeflow {

/// How much of a tensor is needed. Its values include its shape.
enum class Need : uint8_t { shape, values };

/// Use it under an IsolatedScope. Call `feed` or `feed_shape` for each of the `needed_feeds`, and then `run`.
class EarlyEvaluation {
 public:
  struct NeededFeed {
    Endpoint at;
    Need need;
  };

  EarlyEvaluation(const GraphImpl& graph, Endpoint goal, Need need);

  /// False if the goal depends on the result of a stateful op or on a variable, which may change from run to run.
  bool is_possible() const { return is_possible_; }
  std::vector<NeededFeed> needed_feeds() const;

  void feed(Endpoint at, const Tensor& values) { results_[at] = values; }
  void feed_shape(Endpoint at, const Shape& shape);

  /// Returns the goal's values, or for Need::shape any tensor with its shape. Returns an empty handle if some shape
  /// rule could not tell an extent.
  Tensor run();

 private:
  void require(Endpoint at, Need need);
  void require_inputs(const Node& node, Need need);
  Tensor tensor_at(Endpoint at) const;
  bool run_node(int index, Need need);

  const GraphImpl& graph_;
  Endpoint goal_;
  bool is_possible_ = true;
  std::map<int, Need> needs_;           // By the index of the node.
  std::map<Endpoint, Tensor> results_;  // Symbolic where only the shape was needed.
};

}  // namespace tapeflow
