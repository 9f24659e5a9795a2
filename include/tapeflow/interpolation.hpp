// Searching a sorted table, and interpolating linearly in one.
//
// The table must be in ascending order, or the functions throw. See docs/guide/statistics.md for examples.
#pragma once

#include <optional>

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// Where `searchsorted` places a value among the elements that equal it.
enum class Side : uint8_t {
  left,   ///< Before them all.
  right,  ///< After them all.
};

/// The options of `searchsorted`.
struct SearchSortedOptions {
  Side side = Side::left;  ///< Where to place a value that is in the sequence already.
  DType out_type = int32;  ///< The dtype of the result: int32 or int64.
};

/// Returns, for each value, the position at which inserting it would keep the sequence in order. The result has the
/// shape of `values`. NaN sorts above infinity.
///
/// If the sequence is a vector, `values` may have any shape. Sequences of shape [batch..., n] take values of shape
/// [batch..., m].
Tensor searchsorted(const Tensor& sorted_sequence, const Operand& values, const SearchSortedOptions& options = {});

/// The options of `interp`. Each is a number, or a tensor that broadcasts to the shape of `x`.
struct InterpOptions {
  std::optional<Operand> left = {};   ///< The result for `x` below `xp`'s range. By default, the first of `fp`.
  std::optional<Operand> right = {};  ///< The result for `x` above `xp`'s range. By default, the last of `fp`.
};

/// Evaluates the piecewise linear function through the points (xp[i], fp[i]) at each element of `x`, as NumPy's
/// `interp` does. `xp` and `fp` are floating-point vectors of one length. Values of `xp` may repeat, which makes a
/// jump, but may not be NaN. It is differentiable with respect to `x`, `xp` and `fp`.
Tensor interp(const Operand& x, const Tensor& xp, const Tensor& fp, const InterpOptions& options = {});

}  // namespace tapeflow
#pragma GCC visibility pop
