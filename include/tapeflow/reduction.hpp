// Sums, means, products, maxima and minima over axes.
//
// By default a reduction covers all axes and returns a scalar. The result has the dtype of `x`. statistics.hpp has the
// variance and norms.
#pragma once

#include <optional>

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// A parameter type for the axes to reduce: `1`, `{0, -1}`, a vector, an integer Tensor, or `tf::all`. A negative axis
/// counts from the end. An empty list reduces nothing.
class Axes {
 public:
  /// Converts from `tf::all`, a braced list, or anything that converts to an IntList.
  Axes(All /*tag*/) {}
  Axes(std::initializer_list<Integer> axes) : list_(IntList(axes)) {}
  template <std::convertible_to<IntList> T>
  Axes(const T& axes) : list_(IntList(axes)) {}

  /// The axes as a tensor, for an input of the given rank.
  Tensor tensor(int rank) const;

 private:
  std::optional<IntList> list_;  // Empty for `tf::all`.
};

/// The options of a reduction.
struct ReduceOptions {
  bool keepdims = false;  ///< Whether the reduced axes stay in the result, with size 1.
};

/// The sum over the axes. Floating-point terms are added pairwise, so long sums stay accurate. Integer sums wrap around
/// on overflow.
Tensor reduce_sum(const Tensor& x, const Axes& axes = all, const ReduceOptions& options = {});

/// The mean over the axes. The mean of equal values is exactly that value, and the mean of integers is rounded toward
/// zero.
Tensor reduce_mean(const Tensor& x, const Axes& axes = all, const ReduceOptions& options = {});

/// The product over the axes. Its derivatives are correct even where `x` has zeros.
Tensor reduce_prod(const Tensor& x, const Axes& axes = all, const ReduceOptions& options = {});

/// The largest value over the axes, or NaN if any is NaN. Elements that tie share the gradient equally.
Tensor reduce_max(const Tensor& x, const Axes& axes = all, const ReduceOptions& options = {});
/// The smallest value over the axes, or NaN if any is NaN. Elements that tie share the gradient equally.
Tensor reduce_min(const Tensor& x, const Axes& axes = all, const ReduceOptions& options = {});

/// Whether all elements of a boolean tensor are true, over the axes.
Tensor reduce_all(const Tensor& x, const Axes& axes = all, const ReduceOptions& options = {});
/// Whether any element of a boolean tensor is true, over the axes.
Tensor reduce_any(const Tensor& x, const Axes& axes = all, const ReduceOptions& options = {});

}  // namespace tapeflow
#pragma GCC visibility pop
