// Looking values up in a table that is in ascending order. A table that is out of order is an error.
#pragma once

#include <optional>

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// Where a value goes among the elements that equal it: before them all, or after them all.
enum class Side : uint8_t { left, right };

/// The options of `searchsorted`.
struct SearchSortedOptions {
  Side side = Side::left;  ///< For a value that the sequence has already.
  DType out_type = int32;  ///< int32 or int64.
};

/// For each value, the position at which inserting it would keep the sequence in order. NaN sorts above infinity.
/// A vector takes values of any shape. Sequences of shape [batch..., n] take values of shape [batch..., m].
Tensor searchsorted(const Tensor& sorted_sequence, const Operand& values, const SearchSortedOptions& options = {});

/// The options of `interp`. Each is a number, or a tensor that broadcasts to the shape of `x`.
struct InterpOptions {
  std::optional<Operand> left = {};   ///< The result below the first knot. By default the first of `fp`.
  std::optional<Operand> right = {};  ///< The result above the last knot. By default the last of `fp`.
};

/// The piecewise linear function through the points (xp[i], fp[i]), at each element of `x`. `xp` and `fp` are floating
/// vectors of one length. The knots `xp` may repeat, which makes a jump, but may not be NaN.
Tensor interp(const Operand& x, const Tensor& xp, const Tensor& fp, const InterpOptions& options = {});

}  // namespace tapeflow
#pragma GCC visibility pop
