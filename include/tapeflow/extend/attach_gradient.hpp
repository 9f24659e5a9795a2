// Tools for writing a solver: a routine that takes a user's function, and whose result has derivatives by all that the
// function captures. docs/solvers.md has an example.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// A traced function that takes what it had captured as further arguments. It holds no tensor of any graph.
using OpenFunction = std::function<Tensor(const Tensors& arguments, const Tensors& captures)>;

/// What `closure_convert` gives.
struct Closure {
  OpenFunction function;  ///< With `captures`, it computes what the C++ function did.
  Tensors captures;       ///< The tensors that the C++ function used, and the present values of the variables.
  std::vector<bool> uses_argument = {};  ///< For each argument, false if the function certainly ignores it.
};

/// Traces `f` for arguments with the dtypes and shapes of `examples`. It is an error if `f` could give different
/// results for the same arguments, because it draws random numbers or assigns to a variable that it reads. `caller`
/// starts the messages.
Closure closure_convert(std::string_view caller, const std::function<Tensor(const Tensors&)>& f,
                        const Tensors& examples);

/// What the rule of `attach_gradient` is asked for.
struct GradientRequest {
  Tensors inputs;           ///< As given to `attach_gradient`.
  std::vector<int> needed;  ///< The positions of the inputs whose gradients are wanted, in ascending order.
  Tensor result;            ///< What `attach_gradient` gave, so higher derivatives through it use the rule again.
  Tensor upstream;          ///< The gradient of the result.

  /// The needed inputs.
  Tensors needed_inputs() const;
  /// All inputs, with `values` in place of the needed ones.
  Tensors inputs_with(const Tensors& values) const;
};

/// Gives the gradient of each needed input. It must be linear in the upstream gradient, and must hold no tensors.
using GradientRule = std::function<Tensors(const GradientRequest&)>;

/// Gives `result`, with `rule` as its derivative by `inputs` in place of the derivative of the ops that computed it.
/// Unlike the backward function of `custom_gradient`, the rule runs only when a gradient is taken, in a trace too, and
/// is told which gradients are wanted.
Tensor attach_gradient(const Tensor& result, const Tensors& inputs, GradientRule rule);

}  // namespace tapeflow
#pragma GCC visibility pop
