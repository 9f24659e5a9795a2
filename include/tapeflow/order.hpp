// Finding the largest values, and sorting. Equal values keep their order, and NaN sorts above infinity.
#pragma once

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The options of `argmax` and `argmin`.
struct ArgOptions {
  DType output_type = int64;  ///< int32 or int64.
};

/// The position of the first largest, or smallest, value along an axis; that of the first NaN if there is one.
Tensor argmax(const Tensor& x, int64_t axis = 0, const ArgOptions& options = {});
Tensor argmin(const Tensor& x, int64_t axis = 0, const ArgOptions& options = {});

}  // namespace tapeflow
#pragma GCC visibility pop
