// The trust-region iteration of `least_squares`.
#pragma once

#include "lib/solvers/least_squares/diagnosis.hpp"

namespace tapeflow::solvers {

struct SearchResult {
  FitPoint point;
  LinearModel model;
  Tensor is_free;  // Which parameters no bound holds.
  int64_t iterations;
  double hidden_noise;  // For an exact fit, the noise that rounding could hide in its residuals. Otherwise 0.
  Verdict verdict;
};

/// Throws if the residuals or their derivatives are not finite at `start`.
SearchResult search(Problem& problem, const Tensor& start, const LeastSquaresOptions& options);

}  // namespace tapeflow::solvers
