// Checking one function in both modes.
#pragma once

#include <functional>

#include "tapeflow/graph/function.hpp"
#include "test/support/expect.hpp"

using UnaryFunction = std::function<tf::Tensor(const tf::Tensor&)>;

inline void expect_eager_and_traced(const UnaryFunction& function, const tf::Tensor& x, const tf::Tensor& want,
                                    double tolerance = 1e-5) {
  expect_close(function(x), want, tolerance);
  INFO("traced");
  expect_close(tf::function(function)(x), want, tolerance);
}
