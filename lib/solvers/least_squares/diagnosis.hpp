// Telling a minimum from the other places where a search can end.
#pragma once

#include "lib/solvers/least_squares/linear_model.hpp"

namespace tapeflow::solvers {

struct Verdict {
  LeastSquaresStop stop;
  std::string reason;
  std::optional<FitPoint> lower_point = {};  // From a saddle point: a lower point, at which the search can go on.
};

/// For a point at which the linear model predicts no reduction of the sum of squares.
Verdict diagnose_stationary_point(Problem& problem, const FitPoint& point, const LinearModel& model, bool lacks_rank);

/// For a point at which the model predicts a reduction that no step achieves. That also happens at a true minimum, if
/// the Jacobian is singular there and the residuals are not zero, as for x^2 + 1.
Verdict diagnose_stall(Problem& problem, const FitPoint& point, const LinearModel& model, const Tensor& is_free);

}  // namespace tapeflow::solvers
