// The table of ops. Each row is one valid call, whose gradients are checked against finite differences.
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
  tf::Tensors inputs;  // Keep them small, and away from kinks: each floating element is moved in turn.
  tf::Attrs attrs = {};
  /// For an op that cannot be run on any values of its inputs, or not by name: code that uses it.
  std::function<tf::Tensors(const tf::Tensors&)> call = {};

  tf::Tensors run(const tf::Tensors& values) const;
};

/// Seeded values between `low` and `high`.
tf::Tensor values(const tf::Shape& shape, double low = -2, double high = 2, tf::DType dtype = tf::float64);
/// An int32 vector, and an int32 scalar.
tf::Tensor ints(std::initializer_list<int> numbers);
tf::Tensor integer(int number);

/// A file adds its family's rows to the table by defining one of these at namespace scope.
struct RowFamily {
  explicit RowFamily(std::vector<Row> (*make_rows)());
};

const std::vector<Row>& all_rows();
