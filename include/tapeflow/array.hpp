// Ops that move elements without changing them. A negative axis counts from the end.
#pragma once

#include <initializer_list>
#include <optional>

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// The numbers from `start` (or 0) up to but excluding `limit`, `delta` apart. The default dtype is that of a tensor
/// among the arguments, or else the widest of their C++ types.
Tensor range(const Operand& limit, std::optional<DType> dtype = {});
Tensor range(const Operand& start, const Operand& limit, const Operand& delta = 1, std::optional<DType> dtype = {});

/// `num` evenly spaced values from exactly `start` to exactly `stop`, along a new first axis. If both ends are
/// integers, the result is float32.
Tensor linspace(const Operand& start, const Operand& stop, int64_t num);

/// The options of `eye`. A dtype can also be passed alone.
struct EyeOptions {
  std::optional<int64_t> num_columns = {};  ///< By default the matrix is square.
  Shape batch_shape = {};                   ///< Leading axes, along which the matrix repeats.
  DType dtype = float32;                    ///< Of the result.
};

/// The identity matrix.
Tensor eye(int64_t num_rows, const EyeOptions& options = {});
Tensor eye(int64_t num_rows, DType dtype);

/// The options of `one_hot`. A dtype can also be passed alone.
struct OneHotOptions {
  double on_value = 1;    ///< At each index.
  double off_value = 0;   ///< Everywhere else.
  int64_t axis = -1;      ///< Where the new axis goes.
  DType dtype = float32;  ///< Of the result.
};

/// Adds an axis of extent `depth`, which holds `on_value` at each index and `off_value` elsewhere. An index that is out
/// of range gives only `off_value`.
Tensor one_hot(const Tensor& indices, const Operand& depth, const OneHotOptions& options = {});
Tensor one_hot(const Tensor& indices, const Operand& depth, DType dtype);

/// Returns `x`, and throws unless it has the given shape, in which -1 matches any extent. In a graph the result has
/// those extents, and they are checked whenever it is computed.
Tensor ensure_shape(const Tensor& x, const Shape& shape);

/// Drops the given axes, whose extent must be 1, or all such axes if none is given. It costs no copy.
/// A Graph must know the axes while it is built.
Tensor squeeze(const Tensor& x, const IntList& axes = {});

/// Axis `i` of the result is axis `perm[i]` of `x`. Without `perm` the order of the axes is reversed.
Tensor transpose(const Tensor& x);
Tensor transpose(const Tensor& x, const IntList& perm);

/// Reverses the order of the elements along each of the axes.
Tensor reverse(const Tensor& x, const IntList& axes);

/// Moves the elements `shift[i]` places along each axis `axes[i]`. Those that leave one end enter at the other, and a
/// negative shift moves them toward the front.
Tensor roll(const Tensor& x, const IntList& shift, const IntList& axes);

/// Joins tensors along an axis that they have. Their other extents must be equal.
Tensor concat(const Tensors& values, int64_t axis);

/// Joins tensors of one shape along a new axis.
Tensor stack(const Tensors& values, int64_t axis = 0);

/// The slices along an axis, without that axis. Its extent must be known, or be given as `num`.
Tensors unstack(const Tensor& x, int64_t axis = 0, std::optional<int64_t> num = {});

namespace detail {
Tensors split_evenly(const Tensor& x, int64_t count, int64_t axis);
}

/// Cuts an axis into `count` equal parts.
template <std::integral T>
Tensors split(const Tensor& x, T count, int64_t axis = 0) {
  return detail::split_evenly(x, static_cast<int64_t>(count), axis);
}
/// Cuts an axis into parts of the given sizes. One may be -1, to take what the others leave.
Tensors split(const Tensor& x, const IntList& sizes, int64_t axis = 0);

/// Concatenates `multiples[i]` copies of `x` along each axis `i`.
Tensor tile(const Tensor& x, const IntList& multiples);

/// Repeats each slice along `axis`. Without an axis, it repeats each element of the flattened `x`. `repeats` is either
/// one count for all slices, or a count for each.
Tensor repeat(const Tensor& x, const IntList& repeats, std::optional<int64_t> axis = {});

/// How much to add before and after each axis: `{{1, 1}, {0, 2}}`, or an integer Tensor of shape [rank, 2].
class Paddings {
 public:
  /// The amounts for one axis.
  struct Amounts {
    Amounts(Integer front, Integer back) : before(front.value), after(back.value) {}
    int64_t before;
    int64_t after;
  };

  /// From a pair of amounts for each axis, or from a tensor.
  Paddings(std::initializer_list<Amounts> amounts);
  Paddings(Tensor amounts) : tensor_(std::move(amounts)) {}

  /// The amounts as a tensor.
  Tensor tensor() const { return tensor_; }

 private:
  Tensor tensor_;
};

/// Surrounds `x` with zeros, or with a scalar `constant`.
Tensor pad(const Tensor& x, const Paddings& paddings);
Tensor pad(const Tensor& x, const Paddings& paddings, const Operand& constant);

/// The block of `size` that starts at `begin`. A size of -1 reaches the end of its axis.
Tensor slice(const Tensor& x, const IntList& begin, const IntList& size);

/// The options of `strided_slice`. Bit `i` of a mask changes the meaning of entry `i` of the bounds.
struct StridedSliceOptions {
  int64_t begin_mask = 0;        ///< Start at the first element, as in `:end`.
  int64_t end_mask = 0;          ///< Go on to the last, as in `begin:`.
  int64_t ellipsis_mask = 0;     ///< The entry is `...`.
  int64_t new_axis_mask = 0;     ///< The entry inserts an axis of extent 1.
  int64_t shrink_axis_mask = 0;  ///< The entry is the single position `begin`, and its axis is dropped.
};

/// Python's `x[begin[0]:end[0]:strides[0], ...]`; strides default to 1. If the bounds are plain numbers, indexing is
/// easier to read: `x(1, tf::Slice{0, 2})`.
Tensor strided_slice(const Tensor& x, const IntList& begin, const IntList& end);
Tensor strided_slice(const Tensor& x, const IntList& begin, const IntList& end, const IntList& strides,
                     const StridedSliceOptions& options = {});

/// The options of `gather`. An axis can also be passed alone.
struct GatherOptions {
  std::optional<int64_t> axis = {};  ///< By default the first after the batch axes.
  int64_t batch_dims = 0;            ///< How many leading axes `params` and `indices` share.
};

/// The slices of `params` at `indices` along an axis. In the result, the axes of `indices` replace that axis. An index
/// that is negative or too large is an error. Along axis 0 the gradient is sparse.
Tensor gather(const Tensor& params, const Tensor& indices, const GatherOptions& options = {});
Tensor gather(const Tensor& params, const Tensor& indices, int64_t axis);

/// The slices of `params` at tuples of indices. The last axis of `indices` holds the tuples, each of which is a
/// position along the first axes of `params`.
Tensor gather_nd(const Tensor& params, const Tensor& indices);

/// Zeros of `shape`, with `updates` added at the places that `gather_nd` would read.
Tensor scatter_nd(const Tensor& indices, const Tensor& updates, const IntList& shape);

/// `tensor` with `updates` written at the places that `gather_nd` would read. At a repeated index the last one wins.
Tensor tensor_scatter_nd_update(const Tensor& tensor, const Tensor& indices, const Tensor& updates);

/// `tensor` with `updates` added at the places that `gather_nd` would read.
Tensor tensor_scatter_nd_add(const Tensor& tensor, const Tensor& indices, const Tensor& updates);

/// Row `s` of the result sums the slices of `data` whose id is `s`. The ids have the shape of the first axes of `data`;
/// slices with a negative id are left out.
Tensor unsorted_segment_sum(const Tensor& data, const Tensor& segment_ids, const Operand& num_segments);

/// The positions of the elements that are true or not zero, in row-major order, as int64 of shape [count, rank].
Tensor where(const Tensor& condition);

/// The slices of `x` where the bool `mask` is true. The mask's axes match those of `x` from `axis` on, and the result
/// has a single axis in their place.
Tensor boolean_mask(const Tensor& x, const Tensor& mask, int64_t axis = 0);

/// What `unique` gives.
struct Unique {
  Tensor y;    ///< The distinct values, in the order in which they first appear.
  Tensor idx;  ///< For each element of the input, its position in `y`.
};

/// The distinct values of a vector. No gradient passes through them.
Unique unique(const Tensor& x, DType out_idx = int32);

}  // namespace tapeflow
#pragma GCC visibility pop
