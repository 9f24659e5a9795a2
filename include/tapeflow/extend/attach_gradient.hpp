// Tools for writing a differentiable solver.
//
// A solver takes a user's function, and its result has derivatives with respect to the tensors and variables that the
// function captures. docs/guide/custom_ops.md has an example.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// A traced function whose captured tensors have become a second list of arguments. It holds no tensor of any graph.
using OpenFunction = std::function<Tensor(const Tensors& arguments, const Tensors& captures)>;

/// The result of `closure_convert`.
struct Closure {
  OpenFunction function;  ///< Called with `captures`, it computes what the C++ function did.
  /// The tensors that the C++ function captured, and the current values of the variables that it read.
  Tensors captures;
  std::vector<bool> uses_argument = {};  ///< For each argument, false if the function certainly ignores it.
};

/// Traces `f` for arguments with the dtypes and shapes of `examples`, and turns what it captures into explicit
/// arguments. Throws if `f` could return different results for the same arguments, because it draws random numbers or
/// assigns to a variable that it reads. Error messages start with `caller`.
Closure closure_convert(std::string_view caller, const std::function<Tensor(const Tensors&)>& f,
                        const Tensors& examples);

/// The argument of a GradientRule.
struct GradientRequest {
  Tensors inputs;           ///< The inputs that were passed to `attach_gradient`.
  std::vector<int> needed;  ///< The positions of the inputs whose gradients are wanted, in ascending order.
  Tensor result;            ///< What `attach_gradient` returned. Higher derivatives through it use the rule again.
  Tensor upstream;          ///< The gradient of the result.

  /// The inputs whose gradients are wanted.
  Tensors needed_inputs() const;
  /// All inputs, with `values` in place of the needed ones.
  Tensors inputs_with(const Tensors& values) const;
};

/// Returns the gradient of each needed input, in order. It must be linear in the upstream gradient, and must capture no
/// tensors.
using GradientRule = std::function<Tensors(const GradientRequest&)>;

/// Returns `result`, whose gradient with respect to `inputs` now comes from `rule` and not from the ops that computed
/// it. Unlike the backward function of `custom_gradient`, the rule runs only when a gradient is taken, in a trace too,
/// and is told which gradients are wanted.
Tensor attach_gradient(const Tensor& result, const Tensors& inputs, GradientRule rule);

}  // namespace tapeflow
#pragma GCC visibility pop
