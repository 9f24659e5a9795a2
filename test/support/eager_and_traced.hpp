// Checking one function in both modes.
#pragma once

#include <functional>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/graph/function.hpp"
#include "test/support/expect.hpp"

using UnaryFunction = std::function<tf::Tensor(const tf::Tensor&)>;

inline void expect_eager_and_traced(const UnaryFunction& function, const tf::Tensor& x, const tf::Tensor& want,
                                    double tolerance = 1e-5) {
  expect_close(function(x), want, tolerance);
  INFO("traced");
  expect_close(tf::function(function)(x), want, tolerance);
}

/// The same for elements alone, whatever their shape and dtype. The tolerance is relative above `unit`.
inline void expect_in_both_modes(const UnaryFunction& f, const tf::Tensor& x, std::vector<double> want,
                                 double unit = 1) {
  for (double& value : want) value /= unit;
  expect_values(f(x) / unit, want);
  expect_values(tf::function(f)(x) / unit, want);
}
