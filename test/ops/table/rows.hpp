// The table of ops. Each row is one valid call, which the tests in this folder check against finite differences, in
// every mode, and with random changes. The rows of an op in lib/ops/FAMILY/ go in test/ops/FAMILY/rows.cpp.
#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "tapeflow/constant.hpp"
#include "tapeflow/extend/attr.hpp"

namespace tf = tapeflow;

struct Row {
  std::string op;
  tf::Tensors inputs;  // Keep them small and away from kinks, since each floating element is perturbed in turn.
  tf::Attrs attrs = {};
  /// Code that uses the op, for one that cannot be run by name, or that accepts only special inputs.
  std::function<tf::Tensors(const tf::Tensors&)> call = {};

  /// Makes the call, with `values` in place of `inputs`.
  tf::Tensors run(const tf::Tensors& values) const;
  /// The attributes as `execute` takes them: in the order of their declaration, with the defaults filled in.
  std::vector<tf::Attr> attrs_in_order() const;
};

/// Random values between `low` and `high`. Each test case, and each group of rows, starts from the same seed.
tf::Tensor values(const tf::Shape& shape, double low = -2, double high = 2, tf::DType dtype = tf::float64);
/// An int32 vector, and an int32 scalar.
tf::Tensor ints(std::initializer_list<int> numbers);
tf::Tensor integer(int number);
/// A fixed key for a random op.
tf::Tensor random_key();

/// Defining one of these at namespace scope adds a group of rows to the table.
struct RowFamily {
  explicit RowFamily(std::vector<Row> (*make_rows)());
};

const std::vector<Row>& all_rows();

/// Calls `check` for each row, in a section that is named after the row's op.
void for_each_row(const std::function<void(const Row&)>& check);
