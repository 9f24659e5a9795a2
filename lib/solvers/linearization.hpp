// The linear systems of Newton's method, and the derivatives of a root that follow from them.
#pragma once

#include "lib/solvers/support.hpp"
#include "tapeflow/linalg.hpp"

namespace tapeflow::solvers {

/// The Jacobian as a matrix, whatever the shapes of the argument and the result.
Tensor jacobian_matrix(const std::function<Tensor(const Tensor&)>& f, const Tensor& x);

/// A square matrix, factored once for many right-hand sides. Where `linalg::solve` would throw for a singular matrix,
/// this gives NaN, from which a traced loop can recover.
class FactoredMatrix {
 public:
  explicit FactoredMatrix(const Tensor& matrix);

  /// `rhs` is a vector.
  Tensor solve(const Tensor& rhs) const;

 private:
  Tensor only_element_;  // Set for a 1 by 1 matrix, in place of the factors.
  linalg::Lu factors_;
};

/// The rule for a result at which `equations({result}, inputs)` is zero, by the implicit function theorem.
GradientRule implicit_rule(OpenFunction equations);

}  // namespace tapeflow::solvers
