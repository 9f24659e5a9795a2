#include "lib/solvers/least_squares/uncertainty.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/statistics.hpp"

namespace tapeflow::solvers {
namespace {

// A larger component in the Jacobian's null space is never attributed to rounding.
constexpr double kMostRoundingOfNullSpace = 0.01;

/// The standard deviation of the noise. For a robust loss with derivative psi, it is that of Gaussian noise that would
/// leave the parameters equally uncertain: the variance is mean(psi^2) / mean(psi')^2 (Huber, Robust Statistics, 1981).
double noise_level(const Tensor& residuals, int64_t degrees_of_freedom, Loss loss, double loss_scale) {
  if (degrees_of_freedom <= 0) return kInfinity;
  const double root_of_freedom = std::sqrt(static_cast<double>(degrees_of_freedom));
  if (loss == Loss::squared) return length_of(residuals) / root_of_freedom;

  const auto psi = grad([&](const Tensor& u) { return square(under_loss(u, loss, 1)) / 2; });
  const Tensor scaled = residuals / loss_scale;
  // The fit puts a residual near zero for each parameter however small the scale, and those say nothing of the noise.
  const auto fitted = static_cast<double>(residuals.size() - degrees_of_freedom);
  const double mean_slope =
      (reduce_sum(grad(psi)(scaled)).item<double>() - fitted) / static_cast<double>(degrees_of_freedom);
  if (!(mean_slope > std::sqrt(epsilon_of(float64)))) return kInfinity;
  return loss_scale * length_of(psi(scaled)) / root_of_freedom / mean_slope;
}

/// Which parameters take part in a change that leaves the residuals as they are.
Tensor is_undetermined(const ScaledJacobian& jacobian) {
  const Tensor part_in_null_space = norm(jacobian.factors.v(all, Slice{jacobian.rank, {}}), {.axis = 1});
  if (jacobian.rank == 0) return part_in_null_space > 0;

  // Rounding errors rotate the computed null space toward the weakest of the other directions, by about this angle.
  const double rounding_angle = jacobian.cutoff / jacobian.factors.s(jacobian.rank - 1).item<double>();
  return part_in_null_space > std::min(rounding_angle, kMostRoundingOfNullSpace);
}

}  // namespace

// The covariance is noise^2 (J^T J)^-1. Taking it from the singular values avoids squaring the condition number.
Uncertainty estimate_uncertainty(const Tensor& residuals, const LinearModel& model, const Tensor& is_fixed, Loss loss,
                                 double loss_scale, double least_noise) {
  const Tensor scales = where(is_fixed, 0, model.column_norms());
  const ScaledJacobian jacobian = model.scaled_by(scales);
  const int64_t degrees_of_freedom = residuals.size() - jacobian.rank;
  // With a noise of 0 every error would be 0, even that of a parameter whose whole effect is lost in rounding.
  const double noise = std::max(noise_level(residuals, degrees_of_freedom, loss, loss_scale), least_noise);
  const bool knows_noise = std::isfinite(noise);

  const Slice kept{0, jacobian.rank};
  const Tensor row_scales = expand_dims(divide_no_nan(knows_noise ? noise : 0, scales), 1);
  const Tensor root = row_scales * jacobian.factors.v(all, kept) / jacobian.factors.s(kept);

  const Tensor is_unknown = ~is_fixed & (is_undetermined(jacobian) | !knows_noise);
  const Tensor involves_unknown = is_unknown | expand_dims(is_unknown, 1);
  const Tensor involves_fixed = is_fixed | expand_dims(is_fixed, 1);
  return {.covariance = where(involves_unknown & ~involves_fixed, kInfinity, matmul(root, root, {.transpose_b = true})),
          .standard_errors = where(is_unknown, kInfinity, norm(root, {.axis = 1})),
          .degrees_of_freedom = degrees_of_freedom};
}

}  // namespace tapeflow::solvers
