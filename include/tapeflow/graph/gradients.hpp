// Adding gradient nodes to a Graph.
//
// See docs/guide/graphs.md for examples.
#pragma once

#include <string>

#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/graph/graph.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// How the contributions to one tensor's gradient are summed, when the tensor has several uses.
enum class AggregationMethod {
  add_n,  ///< In one AddN node, once all of them exist.
  tree,   ///< Two at a time as they come, which frees them sooner.
};

/// The options of `gradients`.
struct GradientsOptions {
  TensorList grad_ys = {};                      ///< The upstream gradient of each of `ys`. By default it is ones.
  Sources stop_gradients = {};                  ///< Tensors that receive a gradient but pass none on to their inputs.
  Unconnected unconnected = Unconnected::none;  ///< What to return for an x that no y depends on.
  AggregationMethod aggregation_method = AggregationMethod::add_n;  ///< How the terms of a gradient are summed.
  bool gate_gradients = false;               ///< Whether the gradients of a node's inputs wait for one another.
  bool colocate_gradients_with_ops = false;  ///< Whether gradient nodes take their forward node's device.
  std::string name = "gradients";            ///< The name scope of the new nodes.
};

/// Adds nodes for the gradient of the sum of the symbolic `ys`, and returns a Gradient for each of `xs`. Eager code
/// uses a GradientTape instead.
Gradients gradients(const TensorList& ys, const Sources& xs, const GradientsOptions& options = {});

}  // namespace tapeflow
#pragma GCC visibility pop
