// Reductions over axes.
#pragma once

#include <optional>

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The axes to reduce: `1`, `{0, -1}`, a vector, a Tensor, or `tf::all`. An empty list reduces nothing.
class Axes {
 public:
  /// From `tf::all`, a braced list, or anything that makes an IntList.
  Axes(All /*tag*/) {}
  Axes(std::initializer_list<Integer> axes) : list_(IntList(axes)) {}
  template <std::convertible_to<IntList> T>
  Axes(const T& axes) : list_(IntList(axes)) {}

  /// The axes as a tensor, for an input of that rank.
  Tensor tensor(int rank) const;

 private:
  std::optional<IntList> list_;  // Empty for `tf::all`.
};

/// The options of a reduction.
struct ReduceOptions {
  bool keepdims = false;  ///< Whether reduced axes stay, with extent 1.
};

/// The sum. Its rounding error does not grow with the number of terms.
Tensor reduce_sum(const Tensor& x, const Axes& axes = all, const ReduceOptions& options = {});

/// The mean. The mean of equal values is exactly that value, and the mean of integers is rounded toward zero.
Tensor reduce_mean(const Tensor& x, const Axes& axes = all, const ReduceOptions& options = {});

/// The product. Its derivatives are correct even where `x` has zeros.
Tensor reduce_prod(const Tensor& x, const Axes& axes = all, const ReduceOptions& options = {});

/// The largest, or smallest, value; NaN if there is one. Elements that tie share the gradient equally.
Tensor reduce_max(const Tensor& x, const Axes& axes = all, const ReduceOptions& options = {});
Tensor reduce_min(const Tensor& x, const Axes& axes = all, const ReduceOptions& options = {});

/// Whether all, or any, of the booleans are true.
Tensor reduce_all(const Tensor& x, const Axes& axes = all, const ReduceOptions& options = {});
Tensor reduce_any(const Tensor& x, const Axes& axes = all, const ReduceOptions& options = {});

}  // namespace tapeflow
#pragma GCC visibility pop
