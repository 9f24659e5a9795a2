// What transforms need to know of the op CustomGradient.
#pragma once

#include "lib/trace/graph_function.hpp"

namespace tapeflow {

/// The op's inputs come in four groups: the forward function's arguments, the other tensors that its results depend on,
/// the backward function's captures, and the forward function's results.
struct CustomGradientInputs {
  CustomGradientInputs(const OpAttributes& call, int num_inputs);

  /// Whether the groups fit in the op's inputs. It avoids adding the counts, which could overflow if the op is run by
  /// name.
  bool fit() const { return num_arguments <= first_result && num_outside <= first_result - num_arguments; }
  int first_capture() const { return static_cast<int>(num_arguments + num_outside); }

  int64_t num_arguments;
  int64_t num_outside;
  int64_t first_result;
};

bool is_custom_gradient(const OpDef& op);

/// Executes the op like `original`, with another backward function. That takes the upstream gradients of the op's
/// outputs, then those outputs, then its captures, and gives a gradient for each argument.
Tensors execute_with_backward(const OpAttributes& original, const Tensors& inputs, TensorFunction backward);

}  // namespace tapeflow
