// Session, which runs a Graph.
//
// See docs/guide/graphs.md for examples.
#pragma once

#include <initializer_list>
#include <memory>
#include <utility>
#include <vector>

#include "tapeflow/graph/graph.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// Pairs of a graph's tensor and its value for one run, as in `{{x, batch}}`. Any tensor can be fed. A placeholder that
/// the run needs must be.
using Feeds = std::vector<std::pair<Tensor, Tensor>>;

/// Runs the part of a graph that the requested results need. It optimises that part once, and keeps the result for each
/// of the last 64 combinations of fetches, targets and fed shapes. Copies share those, and any number of threads may
/// run at once. No tape records a run.
class Session {
 public:
  /// Makes a session for a graph. Nodes may still be added to the graph between runs.
  explicit Session(const Graph& graph);

  /// Computes one tensor of the graph, or several, and returns their values. `targets` are run too, for their side
  /// effects.
  Tensor run(const Tensor& fetch, const Feeds& feeds = {}, const Dependencies& targets = {}) const;
  Tensors run(const Tensors& fetches, const Feeds& feeds = {}, const Dependencies& targets = {}) const;
  Tensors run(std::initializer_list<Tensor> fetches, const Feeds& feeds = {}, const Dependencies& targets = {}) const {
    return run(Tensors(fetches), feeds, targets);
  }
  /// Runs a node for its side effects, such as a training step.
  void run(const Operation& target, const Feeds& feeds = {}) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tapeflow
#pragma GCC visibility pop
