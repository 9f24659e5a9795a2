// Comparing a transformed function with the plain C++ that it stands for, in every mode.
#pragma once

#include <functional>
#include <string_view>

#include "tapeflow/tapeflow.hpp"
#include "test/acceptance/sample.hpp"
#include "test/support/expect.hpp"

using tf::Tensor;
using tf::Tensors;
using Unary = std::function<Tensor(const Tensor&)>;

/// Checks that `transformed(x)` and its derivatives up to `order` are those that `plain` has eagerly: eagerly, traced,
/// traced under eager tapes, and traced for an unknown first extent. Every run starts from the same seed.
void expect_like_plain_code(const Unary& transformed, const Unary& plain, const Tensor& x, int order = 2);

/// The function that calls `f` on each slice of its argument, and stacks the results.
Unary looped(const Unary& f);

/// The function that computes the Jacobian of `f` with one gradient for each row.
Unary row_by_row(const Unary& f);

/// How often the code runs an op whose name contains `name`, eagerly and as a step of a plan.
struct OpCount {
  int64_t eager = 0;
  int64_t traced = 0;
};
OpCount count_ops(std::string_view name, const std::function<void()>& code);

/// By how much the code raises the peak of the memory that tensors and plans use.
int64_t peak_bytes_of(const std::function<void()>& code);
