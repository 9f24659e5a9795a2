// The residuals near a point, as a linear function of the step, and the steps that minimise it.
#pragma once

#include <optional>

#include "lib/solvers/least_squares/full_rank_solver.hpp"
#include "lib/solvers/least_squares/problem.hpp"
#include "tapeflow/linalg.hpp"

namespace tapeflow::solvers {

/// The singular value decomposition of a Jacobian whose columns have been divided by their scales.
struct ScaledJacobian {
  linalg::Svd factors;  // `v` is square.
  int64_t rank = 0;
  double cutoff = 0;  // Singular values up to this are rounding errors.
};

/// An undamped step, which leaves the directions that the data do not determine alone.
struct GaussNewtonStep {
  Tensor step;
  double gain = 0;  // How much it would change the residuals, as a fraction of their norm.
  int64_t rank = 0;
};

class LinearModel {
 public:
  /// `epsilon` is the precision of the Jacobian's elements.
  LinearModel(const FitPoint& point, const Tensor& jacobian, double epsilon);

  const Tensor& column_norms() const { return column_norms_; }
  /// The gradient of half the sum of squares, divided by that sum.
  Tensor relative_gradient() const;
  /// A scale of 0 leaves that column out.
  ScaledJacobian scaled_by(const Tensor& scales) const;

  /// Which parameters can move: those that the gradient does not hold against a bound.
  Tensor free_parameters(const Bounds& bounds) const;
  GaussNewtonStep gauss_newton(const Tensor& is_free) const;
  /// A point within the bounds that lowers the model, and whose step times `scales` is no longer than `radius`.
  Tensor best_within(const Bounds& bounds, const Tensor& scales, double radius) const;
  /// By what fraction the model says that the sum of squares is lower at `x`.
  double predicted_reduction(const Tensor& x) const;
  /// The model, shifted so that it is exact at `trial`. Its best step allows for the curvature on the way there.
  LinearModel corrected_by(const FitPoint& trial) const;

 private:
  Tensor damped_step(const Tensor& scales, const Tensor& residuals, double radius) const;

  Tensor x_;
  double norm_;
  // With [J r] = QR, these are Q and the columns of R. The model then needs only a row for each parameter and one more.
  Tensor basis_;
  Tensor triangle_;
  Tensor residuals_;
  Tensor column_norms_;
  double relative_cutoff_;

  // The last factorisations. Successive trial steps mostly need the same ones.
  mutable Tensor last_scales_;
  mutable ScaledJacobian last_scaled_;
  mutable std::optional<FullRankSolver> full_rank_;
};

}  // namespace tapeflow::solvers
