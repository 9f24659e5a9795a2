// Random tensors: uniform, normal, gamma, Poisson and categorical draws, and shuffles.
//
// The values depend on the seed from `random::set_seed`, and not on the number of threads or the CPU. A traced function
// draws new values on each call.
#pragma once

#include <optional>

#include "tapeflow/operand.hpp"
#include "tapeflow/random_state.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::random {

/// The options of `uniform`.
struct UniformOptions {
  double minval = 0;      ///< The lower bound, which is included.
  double maxval = 1;      ///< The upper bound, which is excluded.
  DType dtype = float32;  ///< The dtype of the result: float32 or float64.
};

/// Draws from the uniform distribution over [minval, maxval).
Tensor uniform(const IntList& shape, const UniformOptions& options = {});

/// The options of `normal` and `truncated_normal`.
struct NormalOptions {
  double mean = 0;        ///< The mean of the distribution.
  double stddev = 1;      ///< The standard deviation, before any truncation.
  DType dtype = float32;  ///< The dtype of the result: float32 or float64.
};

/// Draws from a normal distribution.
Tensor normal(const IntList& shape, const NormalOptions& options = {});

/// Like `normal`, but values that fall two standard deviations or more from the mean are drawn again.
Tensor truncated_normal(const IntList& shape, const NormalOptions& options = {});

/// The options of `gamma` and `poisson`.
struct DrawOptions {
  /// The dtype of the result. By default, that of the first floating-point tensor among the parameters, or else
  /// float32.
  std::optional<DType> dtype = {};
};

/// Draws from gamma distributions with the shape parameter `alpha` and the rate `beta` (or 1), whose mean is alpha /
/// beta. Both must be positive and finite. They broadcast together, and the result's shape is `shape` followed by
/// theirs.
///
/// The draws have derivatives of every order with respect to `beta`, and of the first order with respect to `alpha`.
Tensor gamma(const IntList& shape, const Operand& alpha, const DrawOptions& options = {});
Tensor gamma(const IntList& shape, const Operand& alpha, const Operand& beta, const DrawOptions& options = {});

/// Draws counts from Poisson distributions with the means `rate`. The result's shape is `shape` followed by that of
/// `rate`, and its dtype may also be int32 or int64.
///
/// Throws if a rate is negative or NaN, or if the dtype could not hold its counts exactly. Asking for a derivative with
/// respect to `rate` throws too.
Tensor poisson(const IntList& shape, const Operand& rate, const DrawOptions& options = {});

/// Draws integers uniformly from [minval, maxval), as int32 or int64.
Tensor integers(const IntList& shape, int64_t minval, int64_t maxval, DType dtype = int32);

/// Draws `num_samples` class indices from the softmax of each row of `logits`, [..., classes]. The result is
/// [..., num_samples], as int32 or int64. A class whose logit is minus infinity is never drawn.
Tensor categorical(const Tensor& logits, int64_t num_samples, DType dtype = int64);

/// Returns the numbers from 0 to `count` - 1 in random order, as int32 or int64.
Tensor permutation(int64_t count, DType dtype = int32);

/// Returns `x` with the slices along its first axis in random order.
Tensor shuffle(const Tensor& x);

}  // namespace tapeflow::random
#pragma GCC visibility pop
