// Checks on tensors and errors, for every suite.
#pragma once

#include <cmath>
#include <initializer_list>
#include <string>
#include <vector>

#include "tapeflow/tensor.hpp"
#include "test/support/catch.hpp"

namespace tf = tapeflow;

/// Compares the elements in row-major order. NaN matches NaN. The tolerance is relative where |want| is above 1.
inline void expect_values(const tf::Tensor& got, const std::vector<double>& want, double tolerance = 1e-5) {
  const std::vector<double> values = got.to_vector<double>();
  REQUIRE(values.size() == want.size());
  size_t first_wrong = 0;
  for (; first_wrong < want.size(); ++first_wrong) {
    const double a = values[first_wrong];
    const double b = want[first_wrong];
    const bool near = std::isfinite(b) && std::abs(a - b) <= tolerance * std::fmax(1, std::abs(b));
    if (!near && a != b && !(std::isnan(a) && std::isnan(b))) break;
  }
  if (first_wrong < want.size()) UNSCOPED_INFO("got " << values[first_wrong] << ", want " << want[first_wrong]);
  CHECK(first_wrong == want.size());
}

/// Checks that the dtypes and shapes are equal, and compares the elements as `expect_values` does.
inline void expect_close(const tf::Tensor& got, const tf::Tensor& want, double tolerance = 1e-5) {
  CHECK(got.dtype() == want.dtype());
  REQUIRE(to_string(got.shape()) == to_string(want.shape()));
  expect_values(got, want.to_vector<double>(), tolerance);
}

/// Checks that `action` throws a tf::Error whose message contains each of `mentions`.
template <class Action>
void expect_error(Action action, std::initializer_list<const char*> mentions = {}) {
  try {
    action();
  } catch (const tf::Error& error) {
    const std::string message = error.what();
    INFO(message);
    CHECK(!message.empty());
    for (const std::string word : mentions) {
      INFO("should mention " << word);
      CHECK(message.find(word) != std::string::npos);
    }
    return;
  }
  FAIL_CHECK("no tf::Error was thrown");
}
