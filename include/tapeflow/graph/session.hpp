// Running a Graph.
#pragma once

#include <initializer_list>
#include <memory>
#include <utility>
#include <vector>

#include "tapeflow/graph/graph.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// Tensors of a graph, each with the value that it has for one run. Any tensor can be fed, and a placeholder must be.
using Feeds = std::vector<std::pair<Tensor, Tensor>>;

/// Runs the part of a graph that a result needs. It keeps a plan for each of the last 64 combinations of fetches,
/// targets and fed shapes. Copies share the plans, and any number of threads may run at once. No tape records a run.
class Session {
 public:
  /// A session on a graph, which may go on growing between runs.
  explicit Session(const Graph& graph);

  /// Computes one tensor, or several. `targets` run too, for their effects.
  Tensor run(const Tensor& fetch, const Feeds& feeds = {}, const Dependencies& targets = {}) const;
  Tensors run(const Tensors& fetches, const Feeds& feeds = {}, const Dependencies& targets = {}) const;
  Tensors run(std::initializer_list<Tensor> fetches, const Feeds& feeds = {}, const Dependencies& targets = {}) const {
    return run(Tensors(fetches), feeds, targets);
  }
  /// Runs a node for its effects.
  void run(const Operation& target, const Feeds& feeds = {}) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tapeflow
#pragma GCC visibility pop
