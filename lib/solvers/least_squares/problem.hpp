// A least-squares problem as the search sees it: float64 vectors, whatever the user's dtypes and shapes.
#pragma once

#include <exception>
#include <limits>
#include <optional>

#include "lib/solvers/support.hpp"
#include "tapeflow/solvers/least_squares.hpp"

namespace tapeflow::solvers {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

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
  /// `dtype` is that of the user's parameters, and `precision` the narrower of that and the residuals'.
  Problem(VectorFunction residuals, bool can_trace, DType dtype, DType precision, Bounds bounds);

  /// At the nearest `x` that the user's dtype can hold.
  FitPoint evaluate(const Tensor& x);
  Tensor jacobian(const Tensor& x);
  /// These return nothing where the model is not finite, or where it throws, as when its ODE blows up.
  std::optional<FitPoint> try_to_evaluate(const Tensor& x);
  std::optional<Tensor> try_jacobian(const Tensor& x);
  /// `try_to_evaluate` at the nearest point within the bounds.
  std::optional<FitPoint> probe(const Tensor& x);
  /// Throws what the model threw at the last point that was tried, if it did.
  void rethrow_last_failure() const;

  /// The Hessian of half the sum of squares, divided by that sum.
  Tensor relative_hessian(const FitPoint& point) const;

  const Bounds& bounds() const { return bounds_; }
  double epsilon() const { return epsilon_of(precision_); }
  /// The relative error of the elements of the Jacobians so far.
  double jacobian_error() const;
  bool underflows(const FitPoint& point) const { return point.norm < smallest_normal_of(precision_); }
  int64_t evaluations() const { return evaluations_; }

 private:
  Tensor column_by_difference(const FitPoint& point, const Tensor& unit_vector);
  Tensor jacobian_with_repairs(const Tensor& x);

  VectorFunction as_written_;
  VectorFunction residuals_;
  VectorFunction jacobian_;
  std::function<Tensor(const Tensor& x, const Tensor& direction)> derivative_along_;
  bool needs_repairs_ = false;  // Whether a Jacobian has not been finite.
  double derivative_tolerance_ = 0;
  DType dtype_;
  DType precision_;
  Bounds bounds_;
  int64_t evaluations_ = 0;
  std::exception_ptr last_failure_;
};

/// The Euclidean norm.
double length_of(const Tensor& vector);
int64_t count_true(const Tensor& flags);

}  // namespace tapeflow::solvers
