// Differentiating a graph.
#pragma once

#include <string>

#include "tapeflow/autodiff/gradient.hpp"
#include "tapeflow/graph/graph.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// How the contributions to one tensor's gradient are summed, when the tensor has several uses.
enum class AggregationMethod {
  add_n,  ///< In one AddN, once all exist.
  tree,   ///< Two at a time as they come, which frees them sooner.
};

/// The options of `gradients`.
struct GradientsOptions {
  TensorList grad_ys = {};                                          ///< Each y's upstream gradient; by default ones.
  Sources stop_gradients = {};                                      ///< These receive a gradient and pass none on.
  Unconnected unconnected = Unconnected::none;                      ///< What to give for an x that no y depends on.
  AggregationMethod aggregation_method = AggregationMethod::add_n;  ///< How several terms are summed.
  bool gate_gradients = false;               ///< Whether the gradients of a node's inputs wait for one another.
  bool colocate_gradients_with_ops = false;  ///< Whether gradient nodes take their forward node's device.
  std::string name = "gradients";            ///< The name scope of the new nodes.
};

/// Adds nodes for the gradient of the sum of the symbolic `ys` with respect to each of `xs`. Eager code uses a
/// GradientTape instead.
Gradients gradients(const TensorList& ys, const Sources& xs, const GradientsOptions& options = {});

}  // namespace tapeflow
#pragma GCC visibility pop
