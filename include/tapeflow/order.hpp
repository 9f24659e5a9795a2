// Sorting, and finding the positions of the largest and smallest values.
//
// Equal values keep their order, and NaN sorts above infinity.
#pragma once

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The options of `argmax` and `argmin`.
struct ArgOptions {
  DType output_type = int64;  ///< The dtype of the result: int32 or int64.
};

/// Returns the position of the largest value along an axis, which the result lacks. The default axis is the first. In a
/// tie the first position wins, and the first NaN wins over all numbers. Throws if the axis is empty.
Tensor argmax(const Tensor& x, int64_t axis = 0, const ArgOptions& options = {});
/// Like `argmax`, for the smallest value. Here too the first NaN wins.
Tensor argmin(const Tensor& x, int64_t axis = 0, const ArgOptions& options = {});

/// The result of `top_k`.
struct TopK {
  Tensor values;   ///< The values, [..., k], largest first.
  Tensor indices;  ///< Their positions along the input's last axis, as int32.
};

/// Finds the `k` largest values along the last axis. Gradients pass through the values.
TopK top_k(const Tensor& x, int64_t k = 1);

/// Which way to sort.
enum class Direction : uint8_t {
  ascending,   ///< Smallest first.
  descending,  ///< Largest first.
};

/// Sorts the values along an axis. Gradients pass through it.
Tensor sort(const Tensor& x, int64_t axis = -1, Direction direction = Direction::ascending);

/// Returns the int32 positions along an axis that would sort the values.
Tensor argsort(const Tensor& x, int64_t axis = -1, Direction direction = Direction::ascending);

}  // namespace tapeflow
#pragma GCC visibility pop
