// Ranges, and ops that rearrange elements: transposing, joining, splitting, padding, slicing, gathering and scattering.
//
// A negative axis counts from the end. Indices are int32 or int64. `reshape` is in identity.hpp. See
// docs/guide/indexing.md for examples.
#pragma once

#include <initializer_list>
#include <optional>

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {

/// Returns the vector of numbers from `start` (or 0) up to but excluding `limit`, in steps of `delta`. The default
/// dtype is that of a tensor among the arguments, or else the widest of their C++ types.
Tensor range(const Operand& limit, std::optional<DType> dtype = {});
Tensor range(const Operand& start, const Operand& limit, const Operand& delta = 1, std::optional<DType> dtype = {});

/// Returns `num` evenly spaced values from exactly `start` to exactly `stop`, along a new first axis. The result is
/// float32 if both ends are integers, and otherwise has their dtype.
Tensor linspace(const Operand& start, const Operand& stop, int64_t num);

/// The options of `eye`.
struct EyeOptions {
  std::optional<int64_t> num_columns = {};  ///< By default the matrix is square.
  Shape batch_shape = {};                   ///< Leading axes, along which the matrix repeats.
  DType dtype = float32;                    ///< The dtype of the result.
};

/// Returns an identity matrix, or a batch of them, of shape [batch_shape..., num_rows, num_columns].
Tensor eye(int64_t num_rows, const EyeOptions& options = {});
Tensor eye(int64_t num_rows, DType dtype);

/// The options of `one_hot`.
struct OneHotOptions {
  double on_value = 1;    ///< The value at each index.
  double off_value = 0;   ///< The value everywhere else.
  int64_t axis = -1;      ///< The position of the new axis in the result.
  DType dtype = float32;  ///< The dtype of the result.
};

/// Encodes integer `indices` along a new axis of size `depth`, so that [...] becomes [..., depth] by default. An index
/// that is negative or too large is encoded as `off_value` throughout.
Tensor one_hot(const Tensor& indices, const Operand& depth, const OneHotOptions& options = {});
Tensor one_hot(const Tensor& indices, const Operand& depth, DType dtype);

/// Returns `x`, and throws unless it has the given shape, in which -1 matches any size. Use it to tell a trace a size
/// that it cannot infer. The sizes are then checked whenever the result is computed.
Tensor ensure_shape(const Tensor& x, const Shape& shape);

/// Removes the given axes, without a copy. Throws unless their size is 1. Without `axes` it removes all axes of size 1.
/// A Graph must know the axes while it is built.
Tensor squeeze(const Tensor& x, const IntList& axes = {});

/// Permutes the axes: axis `i` of the result is axis `perm[i]` of `x`. Without `perm` the order of the axes is
/// reversed.
Tensor transpose(const Tensor& x);
Tensor transpose(const Tensor& x, const IntList& perm);

/// Reverses the order of the elements along each of the axes.
Tensor reverse(const Tensor& x, const IntList& axes);

/// Moves the elements `shift[i]` places along each axis `axes[i]`. Those that leave one end enter at the other, and a
/// negative shift moves them toward the front.
Tensor roll(const Tensor& x, const IntList& shift, const IntList& axes);

/// Joins tensors along an existing axis. They must have the same dtype, and the same sizes along all other axes.
Tensor concat(const Tensors& values, int64_t axis);

/// Joins tensors of the same shape and dtype along a new axis, which becomes axis `axis` of the result.
Tensor stack(const Tensors& values, int64_t axis = 0);

/// The inverse of `stack`: returns the slices along an axis, each without that axis. If a graph does not know the size
/// of the axis, give it as `num`.
Tensors unstack(const Tensor& x, int64_t axis = 0, std::optional<int64_t> num = {});

namespace detail {
Tensors split_evenly(const Tensor& x, int64_t count, int64_t axis);
}

/// Splits `x` along an axis into `count` equal parts. Throws unless `count` divides the size of the axis.
template <std::integral T>
Tensors split(const Tensor& x, T count, int64_t axis = 0) {
  return detail::split_evenly(x, static_cast<int64_t>(count), axis);
}
/// Splits `x` along an axis into parts of the given sizes. One size may be -1, to take what the others leave.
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
    /// Converts from `{before, after}`.
    Amounts(Integer front, Integer back) : before(front.value), after(back.value) {}
    int64_t before;  ///< How many elements to add at the start.
    int64_t after;   ///< How many elements to add at the end.
  };

  /// Converts from a pair of amounts for each axis, or from a tensor.
  Paddings(std::initializer_list<Amounts> amounts);
  Paddings(Tensor amounts) : tensor_(std::move(amounts)) {}

  /// The amounts as a tensor of shape [rank, 2].
  Tensor tensor() const { return tensor_; }

 private:
  Tensor tensor_;
};

/// Pads `x` with zeros, or with the scalar `constant`. `paddings` has a pair of amounts for every axis. See also
/// `mirror_pad`.
Tensor pad(const Tensor& x, const Paddings& paddings);
Tensor pad(const Tensor& x, const Paddings& paddings, const Operand& constant);

/// Returns the block that starts at position `begin[i]` and has the size `size[i]` along each axis `i`. A size of -1
/// reaches the end of its axis.
Tensor slice(const Tensor& x, const IntList& begin, const IntList& size);

/// The options of `strided_slice`. Bit `i` of a mask changes the meaning of entry `i` of `begin`, `end` and `strides`.
struct StridedSliceOptions {
  int64_t begin_mask = 0;        ///< Ignore `begin`, and start at the first element, as in `:end`.
  int64_t end_mask = 0;          ///< Ignore `end`, and go on to the last element, as in `begin:`.
  int64_t ellipsis_mask = 0;     ///< The entry is `...`.
  int64_t new_axis_mask = 0;     ///< The entry inserts an axis of size 1.
  int64_t shrink_axis_mask = 0;  ///< The entry is the single position `begin`, and its axis is dropped.
};

/// Returns Python's `x[begin[0]:end[0]:strides[0], ...]`. The strides default to 1. If the bounds are plain numbers,
/// indexing is easier to read: `x(1, tf::Slice{0, 2})`.
Tensor strided_slice(const Tensor& x, const IntList& begin, const IntList& end);
Tensor strided_slice(const Tensor& x, const IntList& begin, const IntList& end, const IntList& strides,
                     const StridedSliceOptions& options = {});

/// The options of `gather`.
struct GatherOptions {
  std::optional<int64_t> axis = {};  ///< The axis to index. By default, the first after the batch axes.
  /// How many leading axes of `params` and `indices` form a batch. Each entry of the batch uses its own indices.
  int64_t batch_dims = 0;
};

/// Returns the slices of `params` at `indices` along an axis, by default the first. In the result, the axes of
/// `indices` replace that axis. Throws if an index is negative or too large. Along axis 0 the gradient is sparse.
Tensor gather(const Tensor& params, const Tensor& indices, const GatherOptions& options = {});
Tensor gather(const Tensor& params, const Tensor& indices, int64_t axis);

/// Returns the elements or slices of `params` at tuples of indices. `indices` is [..., k], and each tuple is a position
/// along the first k axes of `params`. The result's shape is [...], followed by the other axes of `params`. Throws if
/// an index is negative or too large.
Tensor gather_nd(const Tensor& params, const Tensor& indices);

/// Returns zeros of `shape`, with `updates` added at `indices`. The indices are as for `gather_nd`, and `updates` has
/// the shape that `gather_nd` would return.
Tensor scatter_nd(const Tensor& indices, const Tensor& updates, const IntList& shape);

/// Returns a copy of `tensor` with `updates` written at `indices`, which are as for `gather_nd`. If an index repeats,
/// its last update wins.
Tensor tensor_scatter_nd_update(const Tensor& tensor, const Tensor& indices, const Tensor& updates);

/// Returns a copy of `tensor` with `updates` added at `indices`, which are as for `gather_nd`.
Tensor tensor_scatter_nd_add(const Tensor& tensor, const Tensor& indices, const Tensor& updates);

/// Sums the slices of `data` by their ids. The result has `num_segments` rows, and row `s` is the sum of the slices
/// whose id is `s`. `segment_ids` has the shape of the first axes of `data`. A slice with a negative id is left out,
/// and an id that is too large throws.
Tensor unsorted_segment_sum(const Tensor& data, const Tensor& segment_ids, const Operand& num_segments);

/// Returns the positions of the elements that are true or nonzero, in row-major order, as int64 of shape [count, rank].
/// The `where` that chooses between two tensors is in comparison.hpp.
Tensor where(const Tensor& condition);

/// Returns the slices of `x` where the boolean `mask` is true. The mask's axes match those of `x` from `axis` on, and
/// the result has a single axis in their place.
Tensor boolean_mask(const Tensor& x, const Tensor& mask, int64_t axis = 0);

/// The result of `unique`.
struct Unique {
  Tensor y;    ///< The distinct values, in the order in which they first appear.
  Tensor idx;  ///< For each element of the input, its position in `y`.
};

/// Finds the distinct values of a vector. `out_idx` is the dtype of the positions, int32 or int64. No gradient passes
/// through it.
Unique unique(const Tensor& x, DType out_idx = int32);

}  // namespace tapeflow
#pragma GCC visibility pop
