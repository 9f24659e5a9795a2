// Finding the largest values, and sorting. Equal values keep their order, and NaN sorts above infinity.
#pragma once

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The options of `argmax` and `argmin`.
struct ArgOptions {
  DType output_type = int64;  ///< int32 or int64.
};

/// The position of the first largest, or smallest, value along an axis. If there is a NaN, it is that of the first NaN.
Tensor argmax(const Tensor& x, int64_t axis = 0, const ArgOptions& options = {});
Tensor argmin(const Tensor& x, int64_t axis = 0, const ArgOptions& options = {});

/// The result of `top_k`.
struct TopK {
  Tensor values;   ///< Largest first.
  Tensor indices;  ///< Their positions in the input, as int32.
};

/// The `k` largest values along the last axis.
TopK top_k(const Tensor& x, int64_t k = 1);

/// Which way to sort.
enum class Direction : uint8_t { ascending, descending };

/// The values in order along an axis.
Tensor sort(const Tensor& x, int64_t axis = -1, Direction direction = Direction::ascending);

/// The int32 positions from which `sort` takes its values.
Tensor argsort(const Tensor& x, int64_t axis = -1, Direction direction = Direction::ascending);

}  // namespace tapeflow
#pragma GCC visibility pop
