// A least-squares problem as the search sees it: float64 vectors, whatever the user's dtypes and shapes.
#pragma once

#include "lib/solvers/support.hpp"
#include "tapeflow/solvers/least_squares.hpp"

namespace tapeflow::solvers {

using VectorFunction = std::function<Tensor(const Tensor&)>;

/// Residuals whose squares are the robust loss of the given ones. With them every loss is plain least squares.
Tensor under_loss(const Tensor& residuals, Loss loss, double scale);

struct Bounds {
  Tensor lower;
  Tensor upper;
};

struct FitPoint {
  Tensor x;
  Tensor residuals;
  double norm = 0;  // Of the residuals. Their sum of squares could overflow or underflow.
};

class Problem {
 public:
  /// `dtype` is that of the user's parameters, and `epsilon` the precision of the residuals' arithmetic.
  Problem(VectorFunction residuals, bool can_trace, DType dtype, double epsilon, Bounds bounds);

  /// At the nearest `x` that the user's dtype can hold.
  FitPoint evaluate(const Tensor& x);
  Tensor jacobian(const Tensor& x) const { return jacobian_(x); }
  /// The Hessian of half the sum of squares, divided by that sum.
  Tensor relative_hessian(const FitPoint& point) const;

  const Bounds& bounds() const { return bounds_; }
  double epsilon() const { return epsilon_; }
  int64_t evaluations() const { return evaluations_; }

 private:
  VectorFunction as_written_;
  VectorFunction residuals_;
  VectorFunction jacobian_;
  DType dtype_;
  double epsilon_;
  Bounds bounds_;
  int64_t evaluations_ = 0;
};

/// The Euclidean norm.
double length_of(const Tensor& vector);
int64_t count_true(const Tensor& flags);

}  // namespace tapeflow::solvers
