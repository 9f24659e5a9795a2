// The class Shape, and the limits on its rank, extents and number of elements.
#include "tapeflow/shape.hpp"

#include <algorithm>

#include "lib/core/errors/fail.hpp"

namespace tapeflow {
namespace {

// More than any machine holds, and small enough that sizes in bytes and strides never overflow.
constexpr int64_t kMaxElements = int64_t{1} << 48;

int64_t checked_extent(int64_t extent) {
  if (extent < Shape::kUnknown) fail("a shape cannot have the negative extent {}", extent);
  return extent;
}

int64_t position_of(int64_t axis, const Shape& shape) {
  if (axis < -shape.rank() || axis >= shape.rank()) fail("the shape {} has no axis {}", shape, axis);
  return axis < 0 ? axis + shape.rank() : axis;
}

[[noreturn]] void fail_unknown(const Shape& shape) {
  fail("the shape {} has an unknown dimension, which is no number until the graph runs; use tf::shape(x)", shape);
}

}  // namespace

Shape::Shape(std::initializer_list<Integer> dims) {
  for (const Integer extent : dims) push_back(extent.value);
}

Shape::Shape(const std::vector<int64_t>& dims) : Shape(std::span(dims)) {}

Shape::Shape(std::span<const int64_t> dims) {
  for (const int64_t extent : dims) push_back(extent);
}

int64_t Shape::dim(int64_t axis) const { return dims_[position_of(axis, *this)]; }

int64_t Shape::operator[](int64_t axis) const {
  const int64_t extent = dim(axis);
  if (extent == kUnknown) fail_unknown(*this);
  return extent;
}

int64_t Shape::num_elements() const {
  // Extents of 0 are left out of the product, so that the strides of an empty tensor cannot overflow either.
  int64_t product = 1;
  bool empty = false;
  for (const int64_t extent : *this) {
    if (extent == kUnknown) fail_unknown(*this);
    if (extent == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(product, extent, &product) || product > kMaxElements) {
      fail("the shape {} is too large: the limit is 2^48 elements", *this);
    }
  }
  return empty ? 0 : product;
}

std::vector<int64_t> Shape::to_vector() const { return {begin(), end()}; }

bool Shape::is_fully_defined() const { return std::find(begin(), end(), kUnknown) == end(); }

bool Shape::is_compatible_with(const Shape& other) const {
  const auto may_equal = [](int64_t a, int64_t b) { return a == b || a == kUnknown || b == kUnknown; };
  return std::equal(begin(), end(), other.begin(), other.end(), may_equal);
}

void Shape::push_back(int64_t extent) {
  if (rank_ == kMaxRank) fail("cannot add an axis to the shape {}: the highest rank is {}", *this, kMaxRank);
  dims_[rank_] = checked_extent(extent);
  ++rank_;
}

void Shape::set(int64_t axis, int64_t extent) {
  const int64_t checked = checked_extent(extent);
  dims_[position_of(axis, *this)] = checked;
}

std::string to_string(const Shape& shape) { return list_to_string(shape.dims()); }

}  // namespace tapeflow
