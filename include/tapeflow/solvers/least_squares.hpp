// Fitting parameters to data by nonlinear least squares.
//
// See docs/guide/least_squares.md for examples, and docs/reference/solvers.md for the method.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "tapeflow/solvers/per_element.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::solvers {

/// What a residual `r` adds to the sum that is minimised, with `r` in units of `loss_scale`. All but the first are
/// robust: they limit the influence of outliers.
enum class Loss {
  squared,  ///< r^2.
  huber,    ///< r^2 up to |r| = 1, and 2 |r| - 1 beyond.
  soft_l1,  ///< 2 (sqrt(1 + r^2) - 1), a smooth form of `huber`.
  cauchy,   ///< log(1 + r^2). It all but ignores distant outliers, and needs a good start.
};

/// A lower or upper bound: a number, a tensor that broadcasts to the parameters, or a list with one of those for each
/// tensor of parameters, as in `{0, -INFINITY}`.
class Bound {
 public:
  /// No bound.
  Bound() = default;
  /// A number or a tensor, which holds for every tensor of parameters.
  template <std::convertible_to<PerElement> T>
  Bound(const T& bound) : for_all_(bound) {}
  /// An entry for each tensor of parameters.
  Bound(std::initializer_list<PerElement> list);
  /// The same from `Tensors`.
  Bound(const Tensors& list);

  /// The entry for each of `count` tensors. Throws if this is a list of another length.
  std::vector<PerElement> entries(size_t count) const;

 private:
  PerElement for_all_;
  std::optional<std::vector<PerElement>> list_;
};

/// The options of `least_squares`.
struct LeastSquaresOptions {
  Bound lower = {};           ///< The lower bound of each parameter. Minus infinity means none.
  Bound upper = {};           ///< The upper bound of each parameter. A parameter whose two bounds are equal is fixed.
  Loss loss = Loss::squared;  ///< What each residual adds to the sum. A robust loss needs `loss_scale`.
  /// The size of residual at which outliers begin. Give it only with a robust loss.
  std::optional<double> loss_scale = {};
  /// The fit has converged when a further step could change the residuals by at most this fraction of their norm, or
  /// when only rounding errors are left.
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

/// The result of `least_squares`. The tensors have the dtype of `start`. `Parameters` is its type, which is `Tensor`
/// or `Tensors`.
template <class Parameters>
struct LeastSquaresResultOf {
  Parameters x;             ///< The fitted parameters, shaped like `start`.
  Tensor residuals;         ///< The residuals at `x`.
  double residual_sum = 0;  ///< The sum of their squares, or of the robust loss.
  /// The covariance matrix [n, n] of the flattened parameters, with the noise estimated from the residuals. It is
  /// infinite for a parameter that the data do not determine, and for all if no degree of freedom is left.
  Tensor covariance;
  Parameters standard_errors;      ///< The square roots of the covariance's diagonal, shaped like `x`.
  int64_t degrees_of_freedom = 0;  ///< The number of residuals, less the rank of their Jacobian.
  bool converged = false;          ///< Whether `x` is a local minimum. Check it.
  LeastSquaresStop stop = LeastSquaresStop::max_iterations;  ///< Why the search ended.
  std::string reason;                                        ///< The same as a sentence, with what to try.
  int64_t iterations = 0;                                    ///< The number of steps that were accepted.
  int64_t evaluations = 0;  ///< How often the residuals were computed, apart from their derivatives.
};

/// The result for one tensor of parameters.
using LeastSquaresResult = LeastSquaresResultOf<Tensor>;

/// Finds the parameters near `start` that minimise the sum of the squares of `residuals(parameters)`. The parameters
/// and the residuals may have any shapes. The method is Levenberg-Marquardt with a trust region, and does not depend on
/// the units of either.
///
/// It does not throw if it fails to converge, so check the result's `converged`. It throws if the residuals or their
/// derivatives are not finite at `start`. Call it outside any trace.
///
/// Under a tape, the result's `x` and `residuals` have derivatives with respect to the bounds and to what the function
/// captures, such as the data.
LeastSquaresResult least_squares(const std::function<Tensor(const Tensor& parameters)>& residuals, const Tensor& start,
                                 const LeastSquaresOptions& options = {});

}  // namespace tapeflow::solvers

namespace tapeflow::detail {
solvers::LeastSquaresResultOf<Tensors> least_squares_of_list(const std::function<Tensor(const Tensors&)>& residuals,
                                                             const Tensors& start,
                                                             const solvers::LeastSquaresOptions& options);
}  // namespace tapeflow::detail

namespace tapeflow::solvers {

// This is a template so that a generic lambda for one tensor is never instantiated with a list.

/// Fits a list of tensors of one dtype in the same way. The covariance and the messages number the parameters one
/// tensor after the other.
template <std::same_as<Tensors> List = Tensors>
LeastSquaresResultOf<Tensors> least_squares(
    const std::function<Tensor(const std::type_identity_t<List>& parameters)>& residuals, const List& start,
    const LeastSquaresOptions& options = {}) {
  return detail::least_squares_of_list(residuals, start, options);
}

}  // namespace tapeflow::solvers
#pragma GCC visibility pop
