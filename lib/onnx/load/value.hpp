// What passes between the nodes of a model while it runs.
#pragma once

#include <memory>
#include <vector>

#include "lib/io/support/extent.hpp"

namespace tapeflow::onnx {

/// A permutation of axes.
using Order = std::vector<int64_t>;

/// 0, 1, 2, ...
Order plain_order(int rank);
/// 0, 2, 3, ..., 1: the batch, the spatial axes, and then the channels.
Order channels_last_order(int rank);
/// 2, 3, ..., 1, 0: the order in which tapeflow's convolutions take the filters of Conv and ConvTranspose.
Order filter_order(int rank);
/// `order` with that axis moved to its end.
Order with_axis_last(Order order, int64_t axis);

/// A tensor, a sequence of tensors, or nothing, for an optional input that was left out.
///
/// A tensor's axes may be stored in another order than the model gives them. So a Transpose costs nothing, each op asks
/// for the order that it needs, and images stay channels-last from one convolution to the next. Unless a name says
/// "stored", axes and shapes are the model's.
class Value {
 public:
  Value() = default;
  Value(Tensor tensor);
  /// Axis `i` of `stored` is the model's axis `order[i]`.
  Value(Tensor stored, Order order);

  static Value from_channels_last(const Tensor& stored);
  /// An int64 scalar or vector, some of whose elements a trace may know even if it does not know all.
  static Value from_integers(Extents integers, bool is_scalar = false);
  static Value from_sequence(std::vector<Value> items);

  bool defined() const { return stored_.defined() || is_sequence(); }
  bool is_sequence() const { return items_ != nullptr; }
  /// Throws unless it is a sequence. All functions below throw unless it is a tensor.
  const std::vector<Value>& items() const;

  DType dtype() const { return stored().dtype(); }
  int rank() const { return stored().rank(); }
  Shape shape() const;
  Extent extent(int64_t axis) const { return extent_at(stored(), stored_axis(axis)); }
  Extents extents() const;
  /// Counts a negative axis from the end. Throws if it is out of range.
  int64_t axis(int64_t given) const;

  /// The tensor with its axes in the model's order, or in another. These transpose only if they must.
  Tensor tensor() const { return in_order(plain_order(rank())); }
  Tensor channels_last() const { return in_order(channels_last_order(rank())); }
  Tensor in_order(const Order& order) const;

  const Tensor& stored() const;
  const Order& order() const { return order_; }
  /// Where the model's axis is stored. It may be negative.
  int64_t stored_axis(int64_t given) const;
  /// The value of `stored`, whose axes are in the same order as this one's.
  Value with_stored(Tensor stored) const { return {std::move(stored), order_}; }
  /// The same if `stored` lacks some of the model's axes, as after a reduction.
  Value with_stored(Tensor stored, const std::vector<int64_t>& dropped_axes) const;

  /// The value with its elements cast, or itself if it has that dtype.
  Value in_dtype(DType wanted) const;

  /// Axis `i` of the result is axis `permutation[i]` of this value.
  Value transposed(const Order& permutation) const;

  /// The elements of an integer scalar or vector.
  Extents integers() const;
  /// The same for elements that must be known now, such as axes.
  std::vector<int64_t> known_integers() const;
  /// Whether it came from `from_integers`, and has elements that are not known.
  bool is_partly_known() const { return integers_ != nullptr; }

  /// Whether its elements are known now, and no gradient can pass through them. Ops on constants run at once, even in a
  /// trace, and so the arithmetic on shapes leaves no nodes.
  bool is_constant() const;
  /// Says that a concrete floating tensor depends on no weight and no floating input.
  Value as_constant() const;

 private:
  Tensor stored_;
  Order order_;
  bool is_marked_constant_ = false;
  std::shared_ptr<const Extents> integers_;
  std::shared_ptr<const std::vector<Value>> items_;
};

/// The inputs or the outputs of a node. One value or tensor converts to a list of one.
class Values : public std::vector<Value> {
 public:
  using std::vector<Value>::vector;
  Values(Value value) { push_back(std::move(value)); }
  Values(Tensor tensor) { emplace_back(std::move(tensor)); }
  Values(const Tensors& tensors) : std::vector<Value>(tensors.begin(), tensors.end()) {}

  /// Each with its axes in the model's order.
  Tensors tensors() const;
};

}  // namespace tapeflow::onnx
