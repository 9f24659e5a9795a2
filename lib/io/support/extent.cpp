#include "lib/io/support/extent.hpp"

#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/graph/graph.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"

namespace tapeflow {
namespace {

bool are_known(const Extent& a, const Extent& b) { return a.is_known() && b.is_known(); }

[[noreturn]] void fail_to_compute(const Extent& a, char operation, const Extent& b) {
  fail("cannot compute an extent of {} {} {}", a.number(), operation, b.number());
}

}  // namespace

Extent::Extent(const Tensor& scalar) {
  if (!is_integer(scalar.dtype())) fail("expected an integer, but got {}", describe(scalar));
  if (!scalar.is_symbolic()) {
    number_ = scalar.item<int64_t>();
    return;
  }
  symbolic_ = scalar.rank() == 0 ? scalar : reshape(scalar, {});
  if (scalar.dtype() != int64) symbolic_ = cast(symbolic_, int64);
}

bool Extent::is_same_as(const Extent& other) const {
  if (is_known()) return other.is(number_);
  return source_.defined() && other.source_.defined() && source_axis_ == other.source_axis_ &&
         source_.op() == other.source_.op() && source_.name() == other.source_.name();
}

int64_t Extent::number() const {
  if (is_known()) return number_;
  fail("it needs an extent or an axis that the trace does not know; trace it for known shapes, or run it eagerly");
}

Tensor Extent::tensor() const { return is_known() ? Operand(number_).tensor() : symbolic_; }

Extent operator+(const Extent& a, const Extent& b) {
  if (a.is(0) || b.is(0)) return a.is(0) ? b : a;
  if (!are_known(a, b)) return Extent(a.tensor() + b.tensor());
  int64_t sum = 0;
  if (__builtin_add_overflow(a.number(), b.number(), &sum)) fail_to_compute(a, '+', b);
  return sum;
}

Extent operator-(const Extent& a, const Extent& b) {
  if (b.is(0)) return a;
  if (!are_known(a, b)) return Extent(a.tensor() - b.tensor());
  int64_t difference = 0;
  if (__builtin_sub_overflow(a.number(), b.number(), &difference)) fail_to_compute(a, '-', b);
  return difference;
}

Extent operator*(const Extent& a, const Extent& b) {
  if (a.is(1) || b.is(1)) return a.is(1) ? b : a;
  if (!are_known(a, b)) return Extent(a.tensor() * b.tensor());
  int64_t result = 0;
  if (__builtin_mul_overflow(a.number(), b.number(), &result)) fail_to_compute(a, '*', b);
  return result;
}

Extent operator/(const Extent& a, const Extent& b) {
  if (b.is(1)) return a;
  if (!are_known(a, b)) return Extent(floordiv(a.tensor(), b.tensor()));
  if (b.number() <= 0) fail_to_compute(a, '/', b);
  const bool was_rounded_up = a.number() % b.number() < 0;
  return a.number() / b.number() - (was_rounded_up ? 1 : 0);
}

Extent operator%(const Extent& a, const Extent& b) { return b.is(1) ? Extent(0) : a - a / b * b; }

Extent max(const Extent& a, const Extent& b) {
  return are_known(a, b) ? Extent(std::max(a.number(), b.number())) : Extent(maximum(a.tensor(), b.tensor()));
}

Extent min(const Extent& a, const Extent& b) {
  return are_known(a, b) ? Extent(std::min(a.number(), b.number())) : Extent(minimum(a.tensor(), b.tensor()));
}

Extent product(const Extents& extents, size_t begin, size_t end) {
  Extent result = 1;
  for (size_t i = begin; i < end; ++i) result = result * extents[i];
  return result;
}

Extent extent_at(const Tensor& x, int64_t axis) {
  const int64_t known = x.shape().dim(axis);
  if (known != Shape::kUnknown) return known;
  Extent extent(shape(x, int64)(axis));
  extent.source_ = x;
  extent.source_axis_ = axis;
  return extent;
}

Extents extents_of(const Tensor& x) {
  Extents extents;
  for (int axis = 0; axis < x.rank(); ++axis) extents.push_back(extent_at(x, axis));
  return extents;
}

Tensor as_tensor(const Extents& extents) {
  if (std::ranges::all_of(extents, &Extent::is_known)) {
    std::vector<int64_t> numbers;
    for (const Extent& extent : extents) numbers.push_back(extent.number());
    return IntList(numbers).tensor();
  }
  Tensors scalars;
  for (const Extent& extent : extents) scalars.push_back(extent.tensor());
  return stack(scalars);
}

Shape known_shape(const Extents& extents) {
  Shape known;
  for (const Extent& extent : extents) known.push_back(extent.is_known() ? extent.number() : Shape::kUnknown);
  return known;
}

Tensor with_shape(const Tensor& x, const Shape& shape) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const bool is_news = shape.dim(axis) != Shape::kUnknown && shape.dim(axis) != x.shape().dim(axis);
    if (is_news) return ensure_shape(x, shape);
  }
  return x;
}

Tensor reshape_to(const Tensor& x, const Extents& extents) {
  const Shape shape = known_shape(extents);
  if (shape.is_fully_defined() && shape == x.shape()) return x;
  return reshape(x, as_tensor(extents));
}

Tensor expand_to(const Tensor& x, const Extents& extents) {
  const Shape shape = known_shape(extents);
  if (shape.is_fully_defined() && shape == x.shape()) return x;
  return broadcast_to(x, as_tensor(extents));
}

}  // namespace tapeflow
