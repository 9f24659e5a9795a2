// Second derivatives of the sum of squares, for telling a minimum from a saddle point.
#pragma once

#include "lib/solvers/least_squares/linear_model.hpp"

namespace tapeflow::solvers {

/// The Hessian of the relative sum of squares, with each parameter scaled so that its own curvature is 1 or -1.
struct Curvature {
  Tensor scales;  // 0 for a parameter that is left out, or that has no curvature.
  linalg::Eigh spectrum;

  double least() const { return spectrum.e(0).item<double>(); }
};

/// Among the parameters for which `counts` is true. Returns nothing if the residuals have no finite second derivatives.
std::optional<Curvature> curvature_at(const Problem& problem, const FitPoint& point, const Tensor& counts);

/// Curvatures up to this are rounding errors, or what is left of the gradient along a curved valley.
double negligible_curvature(const Problem& problem);

// These return a clearly lower point along the direction of the most negative curvature, if there is one. They are
// needed because a symmetric start, such as equal rates for two decays, leads to a saddle point, where the gradient is
// zero.

std::optional<FitPoint> descend_by_hessian(Problem& problem, const FitPoint& point, const Curvature& curvature);
/// For a Jacobian of full rank. Every fit ends with this, so it takes a few Jacobians in place of the whole Hessian.
std::optional<FitPoint> descend_by_differences(Problem& problem, const FitPoint& point, const LinearModel& model);

}  // namespace tapeflow::solvers
