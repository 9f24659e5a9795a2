// Solving a nonlinear equation, or a system of them.
//
// See docs/guide/least_squares.md for examples, and docs/reference/solvers.md for the method.
#pragma once

#include <cstdint>
#include <functional>

#include "tapeflow/solvers/per_element.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::solvers {

/// The options of `find_root`.
struct FindRootOptions {
  /// The absolute tolerance: the search may stop when Newton's step is no longer than this. By default it goes on until
  /// only rounding errors are left.
  PerElement atol = {};
  int64_t max_iterations = 200;  ///< The limit on the number of Newton steps.
};

/// Returns the `y` near `start` at which `f(y)` is zero, by Newton's method with damping. `start` is float32 or
/// float64, and the root has its dtype and shape. `f` is traced, and must return as many elements as it takes. Throws
/// if no root is found.
///
/// The root has derivatives of any order with respect to the tensors and variables that `f` captures, from the implicit
/// function theorem. It has none with respect to `start`. `find_root` works in traced functions and under `vmap`.
Tensor find_root(const std::function<Tensor(const Tensor& y)>& f, const Tensor& start,
                 const FindRootOptions& options = {});

}  // namespace tapeflow::solvers
#pragma GCC visibility pop
