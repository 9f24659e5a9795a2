// Solving an equation, or a system of them.
#pragma once

#include <cstdint>
#include <functional>

#include "tapeflow/solvers/per_element.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::solvers {

/// The options of `find_root`.
struct FindRootOptions {
  /// It may stop when Newton's step is no longer than this. By default it goes on until only rounding errors are left.
  PerElement atol = {};
  int64_t max_iterations = 200;  ///< The limit on the number of Newton steps.
};

/// The `y` near `start` at which `f(y)` is zero, by Newton's method with damping. `f` gives as many elements as it
/// takes, and is traced. Throws if no root is found.
///
/// The root has derivatives of any order by the tensors and variables that `f` captures, from the implicit function
/// theorem, and none by `start`. It works in traced functions and under `vmap`.
Tensor find_root(const std::function<Tensor(const Tensor& y)>& f, const Tensor& start,
                 const FindRootOptions& options = {});

}  // namespace tapeflow::solvers
#pragma GCC visibility pop
