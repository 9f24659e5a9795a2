// Random draws. They depend on the seed, and not on the number of threads or the CPU. A traced function draws new
// values on each call.
#pragma once

#include "tapeflow/operand.hpp"
#include "tapeflow/random_state.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::random {

/// The options of `uniform`.
struct UniformOptions {
  double minval = 0;      ///< The least value.
  double maxval = 1;      ///< All values are below this.
  DType dtype = float32;  ///< float32 or float64.
};

/// Values spread evenly over [minval, maxval).
Tensor uniform(const IntList& shape, const UniformOptions& options = {});

/// The options of `normal` and `truncated_normal`.
struct NormalOptions {
  double mean = 0;        ///< The centre.
  double stddev = 1;      ///< The standard deviation, before any truncation.
  DType dtype = float32;  ///< float32 or float64.
};

/// Values from a normal distribution.
Tensor normal(const IntList& shape, const NormalOptions& options = {});

/// Like `normal`, but values that fall two standard deviations or more from the mean are drawn again.
Tensor truncated_normal(const IntList& shape, const NormalOptions& options = {});

/// Integers in [minval, maxval), all equally likely, as int32 or int64.
Tensor integers(const IntList& shape, int64_t minval, int64_t maxval, DType dtype = int32);

/// Draws `num_samples` classes from the softmax of each row of `logits`, [..., classes]. The result is
/// [..., num_samples], as int32 or int64. A class whose logit is minus infinity is never drawn.
Tensor categorical(const Tensor& logits, int64_t num_samples, DType dtype = int64);

/// The numbers from 0 to `count` - 1 in random order, as int32 or int64.
Tensor permutation(int64_t count, DType dtype = int32);

/// `x` with its first axis in random order.
Tensor shuffle(const Tensor& x);

}  // namespace tapeflow::random
#pragma GCC visibility pop
