#include "lib/solvers/least_squares/curvature.hpp"

#include <algorithm>
#include <cmath>

namespace tapeflow::solvers {
namespace {

// Lanczos's method finds an extreme eigenvalue in few steps, and here most of the others are near 1.
constexpr int64_t kMostLanczosSteps = 8;

/// `curvature` is that of the relative sum along `direction`.
std::optional<FitPoint> search_along(Problem& problem, const FitPoint& point, const Tensor& direction,
                                     double curvature) {
  if (!(curvature < -negligible_curvature(problem))) return std::nullopt;

  const double least_reduction = std::sqrt(problem.epsilon());
  // With a reach of 1, the curvature alone would take away all of the sum.
  for (double reach = 1; reach * reach > least_reduction; reach /= 2) {
    for (const double sign : {1, -1}) {
      std::optional<FitPoint> moved = problem.probe(point.x + sign * reach / std::sqrt(-curvature) * direction);
      if (moved && moved->norm < (1 - least_reduction) * point.norm) return moved;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Curvature> curvature_at(const Problem& problem, const FitPoint& point, const Tensor& counts) {
  Tensor hessian;
  try {
    hessian = where(counts & expand_dims(counts, 1), problem.relative_hessian(point), 0);
  } catch (const Error&) {
    return std::nullopt;
  }
  if (!all_finite(hessian)) return std::nullopt;

  const Tensor own = abs(linalg::diag_part(hessian));
  const Tensor scales = sqrt(where(own > 0, own, reduce_max(abs(hessian), 1)));
  const Tensor scaled = divide_no_nan(divide_no_nan(hessian, scales), expand_dims(scales, 1));
  return Curvature{.scales = scales, .spectrum = linalg::eigh(scaled)};
}

double negligible_curvature(const Problem& problem) { return std::cbrt(problem.epsilon()); }

std::optional<FitPoint> descend_by_hessian(Problem& problem, const FitPoint& point, const Curvature& curvature) {
  return search_along(problem, point, divide_no_nan(curvature.spectrum.v(all, 0), curvature.scales), curvature.least());
}

// It works in coordinates in which J^T J is the identity. The rest of the Hessian is the change of J, times the
// residuals.
std::optional<FitPoint> descend_by_differences(Problem& problem, const FitPoint& point, const LinearModel& model) {
  const Bounds& bounds = problem.bounds();
  const Tensor scales = where((point.x > bounds.lower) & (point.x < bounds.upper), model.column_norms(), 0);
  const ScaledJacobian scaled = model.scaled_by(scales);
  if (scaled.rank == 0) return std::nullopt;
  const Slice kept{0, scaled.rank};
  const Tensor axes =
      divide_no_nan(scaled.factors.v(all, kept) / scaled.factors.s(kept), expand_dims(scales, 1)) * point.norm;

  const double distance = std::pow(problem.epsilon(), 1.0 / 4);
  const Tensor unit_residuals = point.residuals / point.norm;
  Tensors basis;
  Tensors images;
  Tensor next = generic_weights(scaled.factors.s(kept), 0);
  while (std::ssize(basis) < std::min(scaled.rank, kMostLanczosSteps) && length_of(next) > 0) {
    const Tensor vector = next / length_of(next);
    const Tensor x = clip_by_value(point.x + distance * linalg::matvec(axes, vector), bounds.lower, bounds.upper);
    const std::optional<Tensor> jacobian = problem.try_jacobian(x);
    if (!jacobian) break;

    const Tensor gradient = linalg::matvec(*jacobian, unit_residuals, {.transpose_a = true}) / point.norm;
    next = linalg::matvec(axes, gradient - model.relative_gradient(), {.transpose_a = true}) / distance;
    basis.push_back(vector);
    images.push_back(vector + next);
    for (const Tensor& earlier : basis) next -= reduce_sum(next * earlier) * earlier;
  }
  if (basis.empty()) return std::nullopt;

  const Tensor projected = matmul(stack(basis), stack(images), {.transpose_b = true});
  const linalg::Eigh spectrum = linalg::eigh((projected + transpose(projected)) / 2);
  const Tensor direction = linalg::matvec(axes, linalg::matvec(stack(basis, 1), spectrum.v(all, 0)));
  return search_along(problem, point, direction, spectrum.e(0).item<double>());
}

}  // namespace tapeflow::solvers
