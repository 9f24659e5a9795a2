// Cumulative sums and products.
#pragma once

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The options of `cumsum` and `cumprod`.
struct CumulativeOptions {
  bool exclusive = false;  ///< Whether each result leaves out its own element.
  bool reverse = false;    ///< Whether to run from the end.
};

/// The cumulative sum along an axis. The result has the shape of `x`.
Tensor cumsum(const Tensor& x, int64_t axis = 0, const CumulativeOptions& options = {});

/// The cumulative product along an axis. The result has the shape of `x`. Its derivatives are correct even where `x`
/// has zeros.
Tensor cumprod(const Tensor& x, int64_t axis = 0, const CumulativeOptions& options = {});

}  // namespace tapeflow
#pragma GCC visibility pop
