// The covariance of fitted parameters.
#pragma once

#include "lib/solvers/least_squares/linear_model.hpp"

namespace tapeflow::solvers {

struct Uncertainty {
  Tensor covariance;
  Tensor standard_errors;
  int64_t degrees_of_freedom;
};

/// `residuals` and `model` are those of the plain residuals, without the loss. Fixed parameters have no uncertainty.
/// The noise is taken to be at least `least_noise`.
Uncertainty estimate_uncertainty(const Tensor& residuals, const LinearModel& model, const Tensor& is_fixed, Loss loss,
                                 double loss_scale, double least_noise);

}  // namespace tapeflow::solvers
