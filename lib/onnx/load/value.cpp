#include "lib/onnx/load/value.hpp"

#include <algorithm>
#include <numeric>

#include "lib/core/errors/fail.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow::onnx {
namespace {

// Whether the transposition moves only axes of extent 1, and so no elements.
bool is_reshape(const Shape& shape, Order permutation) {
  std::erase_if(permutation, [&](int64_t axis) { return shape.dim(axis) == 1; });
  return std::ranges::is_sorted(permutation);
}

void require_permutation(const Order& permutation, const Shape& shape) {
  if (std::ssize(permutation) == shape.rank() && std::ranges::is_permutation(permutation, plain_order(shape.rank()))) {
    return;
  }
  fail("{} is no order of the axes of {}", list_to_string(permutation), shape);
}

}  // namespace

Order plain_order(int rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order channels_last_order(int rank) {
  if (rank < 2) fail("expected a batch axis and a channel axis, but the rank is {}", rank);
  Order order = plain_order(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Order filter_order(int rank) {
  Order order = channels_last_order(rank);
  std::rotate(order.begin(), order.begin() + 1, order.end());
  return order;
}

Order with_axis_last(Order order, int64_t axis) {
  std::erase(order, axis);
  order.push_back(axis);
  return order;
}

Value::Value(Tensor tensor) : stored_(std::move(tensor)), order_(plain_order(stored_.rank())) {}

Value::Value(Tensor stored, Order order) : stored_(std::move(stored)), order_(std::move(order)) {
  require_permutation(order_, stored_.shape());
}

Value Value::from_channels_last(const Tensor& stored) { return {stored, channels_last_order(stored.rank())}; }

Value Value::from_integers(Extents integers, bool is_scalar) {
  Value value(is_scalar ? integers.at(0).tensor() : as_tensor(integers));
  if (value.stored_.is_symbolic()) value.integers_ = std::make_shared<Extents>(std::move(integers));
  return value;
}

Value Value::from_sequence(std::vector<Value> items) {
  Value value;
  value.items_ = std::make_shared<std::vector<Value>>(std::move(items));
  return value;
}

const std::vector<Value>& Value::items() const {
  if (!is_sequence()) fail("expected a sequence, but got {}", describe(dtype(), shape()));
  return *items_;
}

const Tensor& Value::stored() const {
  if (is_sequence()) fail("expected a tensor, but got a sequence");
  if (!defined()) fail("an input that it needs is left out");
  return stored_;
}

Shape Value::shape() const {
  const Shape stored_shape = stored().shape();
  Shape result = stored_shape;
  for (int i = 0; i < result.rank(); ++i) result.set(order_[i], stored_shape.dim(i));
  return result;
}

Extents Value::extents() const {
  Extents result;
  for (int i = 0; i < rank(); ++i) result.push_back(extent(i));
  return result;
}

int64_t Value::axis(int64_t given) const {
  if (given < -rank() || given >= rank()) fail("the axis {} is out of range for {}", given, shape());
  return given < 0 ? given + rank() : given;
}

int64_t Value::stored_axis(int64_t given) const { return std::ranges::find(order_, axis(given)) - order_.begin(); }

Tensor Value::in_order(const Order& order) const {
  if (order == order_) return stored();
  require_permutation(order, shape());
  Order permutation;
  for (const int64_t wanted : order) permutation.push_back(stored_axis(wanted));
  if (!is_reshape(stored_.shape(), permutation)) return transpose(stored_, permutation);

  Extents reordered;
  for (const int64_t wanted : order) reordered.push_back(extent(wanted));
  return reshape_to(stored_, reordered);
}

Value Value::with_stored(Tensor stored, const std::vector<int64_t>& dropped_axes) const {
  std::vector<bool> is_dropped(rank());
  for (const int64_t dropped : dropped_axes) is_dropped[axis(dropped)] = true;
  Order order;
  for (const int64_t old_axis : order_) {
    if (is_dropped[old_axis]) continue;
    order.push_back(std::count(is_dropped.begin(), is_dropped.begin() + old_axis, false));
  }
  return {std::move(stored), std::move(order)};
}

Value Value::in_dtype(DType wanted) const { return dtype() == wanted ? *this : with_stored(cast(stored_, wanted)); }

Value Value::transposed(const Order& permutation) const {
  require_permutation(permutation, shape());
  Value result = *this;
  for (int i = 0; i < rank(); ++i) result.order_[stored_axis(permutation[i])] = i;
  return result;
}

Extents Value::integers() const {
  if (is_partly_known()) return *integers_;
  if (!is_integer(dtype()) || rank() > 1) fail("expected a list of integers, but got {}", describe(dtype(), shape()));
  if (!stored_.is_symbolic()) {
    const std::vector<int64_t> numbers = stored_.to_vector<int64_t>();
    return {numbers.begin(), numbers.end()};
  }
  if (rank() == 0) return {Extent(stored_)};
  Extents result;
  const int64_t length = extent(0).number();
  for (int64_t i = 0; i < length; ++i) result.emplace_back(stored_(i));
  return result;
}

std::vector<int64_t> Value::known_integers() const {
  std::vector<int64_t> numbers;
  for (const Extent& integer : integers()) numbers.push_back(integer.number());
  return numbers;
}

bool Value::is_constant() const {
  return stored_.defined() && !stored_.is_symbolic() && (is_marked_constant_ || !is_floating(stored_.dtype()));
}

Value Value::as_constant() const {
  Value result = *this;
  result.is_marked_constant_ = true;
  return result;
}

Tensors Values::tensors() const {
  Tensors result;
  for (const Value& value : *this) result.push_back(value.tensor());
  return result;
}

}  // namespace tapeflow::onnx
