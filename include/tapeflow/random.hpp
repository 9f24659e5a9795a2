// Random draws. They depend on the seed, and not on the number of threads or the CPU. A traced function draws new
// values on each call.
#pragma once

#include <optional>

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

/// The options of `gamma` and `poisson`.
struct DrawOptions {
  std::optional<DType> dtype = {};  ///< By default that of the first floating tensor among the parameters, or float32.
};

/// Values from gamma distributions with the shape parameter `alpha` and the rate `beta` (or 1), whose mean is
/// alpha / beta. Both must be positive and finite. They broadcast together, and their shape is appended to `shape`.
/// The draws have derivatives of every order by `beta`, and of the first order by `alpha`.
Tensor gamma(const IntList& shape, const Operand& alpha, const DrawOptions& options = {});
Tensor gamma(const IntList& shape, const Operand& alpha, const Operand& beta, const DrawOptions& options = {});

/// Counts from Poisson distributions with the means `rate`, whose shape is appended to `shape`. The dtype may also be
/// int32 or int64. A rate is an error if it is negative or NaN, or if the dtype could not hold its counts exactly.
/// So is asking for the derivative by `rate`.
Tensor poisson(const IntList& shape, const Operand& rate, const DrawOptions& options = {});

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
