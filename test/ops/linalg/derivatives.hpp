// Checking derivatives of higher orders than the table of ops does, and at special matrices.
#pragma once

#include "tapeflow/autodiff/check_gradients.hpp"
#include "test/support/expect.hpp"

template <class F, class X>
void expect_right_derivatives(F f, const X& x, int order) {
  const tf::GradientReport report = tf::check_gradients(f, x, {.order = order});
  INFO(to_string(report));
  CHECK(report.ok());
}
