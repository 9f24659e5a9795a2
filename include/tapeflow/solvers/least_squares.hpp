// Fitting parameters to data by nonlinear least squares.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>

#include "tapeflow/solvers/per_element.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::solvers {

/// What a residual `r` adds to the sum, in units of `loss_scale`. All but the first limit the pull of outliers.
enum class Loss {
  squared,  ///< r^2.
  huber,    ///< r^2 up to |r| = 1, and 2 |r| - 1 beyond.
  soft_l1,  ///< 2 (sqrt(1 + r^2) - 1), a smooth form of `huber`.
  cauchy,   ///< log(1 + r^2). It all but ignores distant outliers, and needs a good start.
};

/// The options of `least_squares`.
struct LeastSquaresOptions {
  PerElement lower = {};                  ///< The least value of each parameter. Minus infinity leaves it free.
  PerElement upper = {};                  ///< The greatest. A parameter whose two bounds are equal is fixed.
  Loss loss = Loss::squared;              ///< A robust loss needs `loss_scale`.
  std::optional<double> loss_scale = {};  ///< The size of residual at which outliers begin.
  /// It has converged when a further step could change the residuals by at most this fraction of their norm, or when
  /// only rounding errors are left.
  double tolerance = 1e-10;
  int64_t max_iterations = 2000;  ///< The limit on the number of steps.
};

/// Why `least_squares` ended.
enum class LeastSquaresStop {
  converged,       ///< It is at a local minimum.
  max_iterations,  ///< The limit was reached first.
  no_progress,     ///< No step lowers the sum, although its derivatives say that one should.
  plateau,         ///< A parameter is so far off that small changes of it have no effect.
};

/// The enumerator's name, as in "converged".
std::string to_string(LeastSquaresStop stop);
/// Writes `to_string(stop)`.
std::ostream& operator<<(std::ostream& out, LeastSquaresStop stop);

/// What `least_squares` reached. The tensors have the dtype of the start.
struct LeastSquaresResult {
  Tensor x;                 ///< The parameters, shaped like the start.
  Tensor residuals;         ///< The residuals at `x`.
  double residual_sum = 0;  ///< The sum of their squares, or of the robust loss.
  /// The covariance of the parameters in row-major order, with the noise estimated from the residuals. It is infinite
  /// for a parameter that the data do not determine, and for all if no degree of freedom is left.
  Tensor covariance;
  Tensor standard_errors;          ///< The square roots of its diagonal, shaped like `x`.
  int64_t degrees_of_freedom = 0;  ///< The number of residuals, less the rank of their Jacobian.
  bool converged = false;          ///< Whether `x` is a local minimum. Check it.
  LeastSquaresStop stop = LeastSquaresStop::max_iterations;  ///< Why it ended.
  std::string reason;                                        ///< The same as a sentence, with what to try.
  int64_t iterations = 0;                                    ///< The number of steps that were accepted.
  int64_t evaluations = 0;  ///< How often the residuals were computed, apart from their derivatives.
};

/// Finds the parameters near `start` that minimise the sum of the squared `residuals(parameters)`, by a trust-region
/// method that does not depend on the units of either. Both may have any shape. Throws if the residuals or their
/// derivatives are not finite at the start. Call it outside any trace.
///
/// Under a tape, `x` and `residuals` have derivatives by the bounds and by what the function captures, such as the
/// data.
LeastSquaresResult least_squares(const std::function<Tensor(const Tensor& parameters)>& residuals, const Tensor& start,
                                 const LeastSquaresOptions& options = {});

}  // namespace tapeflow::solvers
#pragma GCC visibility pop
