#include "lib/solvers/least_squares/linear_model.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "tapeflow/statistics.hpp"

namespace tapeflow::solvers {
namespace {

// A singular value is a rounding error if it is below this many epsilons of the Jacobian's elements, or below the
// error of factoring it in float64, which grows with the number of rows.
constexpr double kErrorsOfElements = 8;
constexpr double kLeastErrorsOfFactoring = 100;

// A damped step may be this much longer than the radius.
constexpr double kRadiusSlack = 1.01;
constexpr int kMostDampingIterations = 100;

// With fewer parameters, an SVD takes less time than the ops that would avoid it.
constexpr int64_t kLeastParametersToAvoidSvd = 24;

double relative_cutoff(int64_t rows, double epsilon) {
  const double errors_of_factoring = std::max(std::sqrt(static_cast<double>(rows)), kLeastErrorsOfFactoring);
  return std::max(kErrorsOfElements * epsilon, errors_of_factoring * epsilon_of(float64));
}

/// Adds rows of zeros, for a problem with fewer residuals than parameters.
Tensor with_rows(const Tensor& matrix, int64_t rows) {
  return matrix.shape()[0] == rows ? matrix : pad(matrix, {{0, rows - matrix.shape()[0]}, {0, 0}});
}

/// The coordinates of `residuals` along the left singular vectors that count.
Tensor along_left_vectors(const ScaledJacobian& jacobian, const Tensor& residuals) {
  return linalg::matvec(jacobian.factors.u, residuals, {.transpose_a = true})(Slice{0, jacobian.rank});
}

/// A step, from its coordinates along the right singular vectors that count.
Tensor from_right_vectors(const ScaledJacobian& jacobian, const Tensor& coordinates, const Tensor& scales) {
  return divide_no_nan(linalg::matvec(jacobian.factors.v(all, Slice{0, jacobian.rank}), coordinates), scales);
}

/// The z of length at most 1 that minimises |s z - target|, where `s` is diagonal. That is z = s target / (s^2 + d) for
/// the least damping d that makes it short enough. Newton's method on 1 / |z| reaches d from below (Moré, 1978).
Tensor within_unit_ball(const Tensor& s, const Tensor& target) {
  const Tensor pull = s * target;
  const Tensor stiffness = square(s);
  double damping = std::max(0.0, reduce_max(abs(pull) - stiffness).item<double>());  // No element may exceed 1.
  Tensor z;
  for (int iteration = 0; iteration < kMostDampingIterations; ++iteration) {
    z = pull / (stiffness + damping);
    const double length = length_of(z);
    if (!(length > kRadiusSlack)) break;
    damping += (length - 1) * length * length / reduce_sum(square(z) / (stiffness + damping)).item<double>();
  }
  return z;
}

}  // namespace

LinearModel::LinearModel(const FitPoint& point, const Tensor& jacobian, double epsilon)
    : x_(point.x), norm_(point.norm), relative_cutoff_(relative_cutoff(point.residuals.size(), epsilon)) {
  const int64_t columns = x_.size();
  const auto [q, r] = linalg::qr(concat({jacobian, expand_dims(point.residuals, 1)}, 1));
  const Tensor square_factor = with_rows(r, columns + 1);
  basis_ = q;
  triangle_ = square_factor(all, Slice{0, columns});
  residuals_ = square_factor(all, columns);
  column_norms_ = norm(triangle_, {.axis = 0});
}

ScaledJacobian LinearModel::scaled_by(const Tensor& scales) const {
  if (last_scales_.defined() && reduce_all(scales == last_scales_)) return last_scaled_;

  ScaledJacobian scaled{.factors = linalg::svd(divide_no_nan(triangle_, scales))};
  const Values<double> s = scaled.factors.s.values<double>();
  scaled.cutoff = relative_cutoff_ * s[0];
  scaled.rank = std::ranges::count_if(s, [&](double value) { return value > scaled.cutoff; });
  last_scales_ = scales;
  last_scaled_ = scaled;
  return scaled;
}

Tensor LinearModel::relative_gradient() const {
  return divide_no_nan(linalg::matvec(triangle_, divide_no_nan(residuals_, norm_), {.transpose_a = true}), norm_);
}

Tensor LinearModel::free_parameters(const Bounds& bounds) const {
  const Tensor gradient = relative_gradient();
  const Tensor is_held = ((x_ <= bounds.lower) & (gradient > 0)) | ((x_ >= bounds.upper) & (gradient < 0));
  return ~is_held & (bounds.lower < bounds.upper);
}

GaussNewtonStep LinearModel::gauss_newton(const Tensor& is_free) const {
  const Tensor scales = where(is_free, column_norms_, 0);
  const auto gain_of = [&](const Tensor& removable) { return norm_ > 0 ? length_of(removable) / norm_ : 0; };
  if (x_.size() >= kLeastParametersToAvoidSvd) full_rank_ = FullRankSolver::of(triangle_, scales, relative_cutoff_);
  if (full_rank_) {
    return {.step = full_rank_->step(residuals_),
            .gain = gain_of(full_rank_->removable(residuals_)),
            .rank = full_rank_->rank()};
  }

  const ScaledJacobian jacobian = scaled_by(scales);
  const Tensor removable = along_left_vectors(jacobian, residuals_);
  return {.step = from_right_vectors(jacobian, -removable / jacobian.factors.s(Slice{0, jacobian.rank}), scales),
          .gain = gain_of(removable),
          .rank = jacobian.rank};
}

Tensor LinearModel::damped_step(const Tensor& scales, const Tensor& residuals, double radius) const {
  if (full_rank_ && full_rank_->uses(scales > 0)) {
    Tensor undamped = full_rank_->step(residuals);
    if (length_of(undamped * scales) <= radius) return undamped;
  }

  const ScaledJacobian jacobian = scaled_by(scales);
  if (jacobian.rank == 0 || !(radius > 0)) return zeros_like(x_);

  // Dividing by the largest singular value keeps the squares of the others in range.
  const Tensor s = jacobian.factors.s(Slice{0, jacobian.rank});
  const Tensor target = -along_left_vectors(jacobian, residuals) / radius / s(0);
  return from_right_vectors(jacobian, radius * within_unit_ball(s / s(0), target), scales);
}

// An active-set method. Each pass solves for the parameters that are still free, goes toward that solution as far as
// the bounds allow, and fixes those that then lie on a bound. The model never rises on the way.
Tensor LinearModel::best_within(const Bounds& bounds, const Tensor& scales, double radius) const {
  Tensor x = x_;
  Tensor is_free = free_parameters(bounds);
  while (true) {
    const Tensor fixed_step = where(is_free, 0, x - x_);
    const double used = std::min(length_of(fixed_step * scales) / radius, 1.0);
    const Tensor step = damped_step(where(is_free, scales, 0), residuals_ + linalg::matvec(triangle_, fixed_step),
                                    radius * std::sqrt(1 - used * used));
    Tensor goal = where(is_free, x_ + step, x);
    const Tensor is_outside = (goal < bounds.lower) | (goal > bounds.upper);
    if (!reduce_any(is_outside)) return goal;

    const Tensor projected = clip_by_value(goal, bounds.lower, bounds.upper);
    const Tensor reach = where(is_outside, (projected - x) / (goal - x), kInfinity);
    const Tensor hits_first = reach <= reduce_min(reach);
    const Tensor on_the_way = clip_by_value(x + reduce_min(reach) * (goal - x), bounds.lower, bounds.upper);
    const Tensor truncated = where(hits_first, projected, on_the_way);
    if (!all_finite(truncated)) return projected;

    // The projection fixes many parameters at once, but may raise the model.
    const bool projects = predicted_reduction(projected) > predicted_reduction(truncated);
    x = projects ? projected : truncated;
    is_free = is_free & ~(projects ? is_outside : hits_first);
  }
}

double LinearModel::predicted_reduction(const Tensor& x) const {
  const Tensor change = linalg::matvec(triangle_, x - x_) / norm_;
  return -reduce_sum(change * (2 * (residuals_ / norm_) + change)).item<double>();
}

LinearModel LinearModel::corrected_by(const FitPoint& trial) const {
  const Tensor at_trial = matmul(basis_, expand_dims(trial.residuals, 1), {.transpose_a = true});
  LinearModel corrected = *this;
  corrected.residuals_ = flat(with_rows(at_trial, residuals_.size())) - linalg::matvec(triangle_, trial.x - x_);
  return corrected;
}

}  // namespace tapeflow::solvers
