// The trust-region iteration of `least_squares`.
#pragma once

#include "lib/solvers/least_squares/diagnosis.hpp"

namespace tapeflow::solvers {

struct SearchResult {
  FitPoint point;
  LinearModel model;
  Tensor is_free;  // Which parameters no bound holds.
  int64_t iterations;
  Verdict verdict;
};

/// Throws if the residuals or their derivatives are not finite at `start`.
SearchResult search(Problem& problem, const Tensor& start, const LeastSquaresOptions& options);

}  // namespace tapeflow::solvers
