#include "tape/mask.hpp"

#include "lib/core/tensor_impl.hpp"
#include "lib/ops/support/gradient_sum.hpp"
#include "lib/ops/support/op.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"

namespace tapeflow {

Mask::Mask(const Tensor& flags, bool inside) {
  const bool is_known_scalar = !flags.is_symbolic() && flags.rank() == 0;
  if (is_known_scalar && flags.item<bool>() == inside) return;  // The mask is full.
  flags_ = flags;
  inside_ = inside;
}

Mask Mask::uniform_bound() const {
  if (is_uniform()) return *this;
  return bound_ == nullptr ? Mask() : *bound_;
}

Mask Mask::bounded_by(const Mask& uniform) && {
  if (!uniform.is_full()) bound_ = std::make_shared<Mask>(uniform);
  return std::move(*this);
}

bool Mask::broadcasts_to(const Shape& shape) const {
  if (is_full()) return true;
  const Shape& own = impl(flags_).shape;
  if (own.rank() > shape.rank()) return false;
  for (int axis = -own.rank(); axis < 0; ++axis) {
    const bool known_equal = own.dim(axis) == shape.dim(axis) && own.dim(axis) != Shape::kUnknown;
    if (own.dim(axis) != 1 && !known_equal) return false;
  }
  return true;
}

bool Mask::is_same_as(const Mask& other) const {
  if (is_full() || other.is_full()) return is_full() && other.is_full();
  return impl(flags_).id == impl(other.flags_).id && inside_ == other.inside_;
}

Tensor Mask::true_inside() const { return inside_ ? flags_ : logical_not(flags_); }

Tensor Mask::zero_outside(Tensor values) const {
  if (is_full()) return values;
  Tensor zeroed = inside_ ? where(flags_, std::move(values), 0) : where(flags_, 0, std::move(values));
  // The bound changes no value. But the derivative of the next order gets its masks from these ops, and it needs the
  // uniform one to go back through the ops that are not elementwise.
  return bound_ == nullptr ? zeroed : bound_->zero_outside(std::move(zeroed));
}

Mask Mask::before_broadcast(const Tensor& narrow_dims, const Tensor& wide_dims) const {
  if (is_uniform()) return *this;
  const Tensor ones_inside = cast(true_inside(), float32);
  const Tensor copies_inside = sum_to_shape(broadcast_to(ones_inside, wide_dims), narrow_dims);
  return where_true(copies_inside > 0).bounded_by(uniform_bound());
}

Mask Mask::reshaped(const Tensor& dims, const Tensor& new_dims) const {
  if (is_uniform()) return *this;
  return Mask(reshape(broadcast_to(flags_, dims), new_dims), inside_).bounded_by(uniform_bound());
}

Mask intersection_of(const Mask& a, const Mask& b) {
  if (a.is_full() || a.is_same_as(b)) return b;
  if (b.is_full()) return a;
  Mask both = Mask::where_true(a.true_inside() & b.true_inside());
  if (both.is_uniform()) return both;
  return std::move(both).bounded_by(intersection_of(a.uniform_bound(), b.uniform_bound()));
}

Mask union_of(const Mask& a, const Mask& b) {
  if (a.is_full() || b.is_full()) return {};
  if (impl(a.flags_).id == impl(b.flags_).id) return a.inside_ == b.inside_ ? a : Mask();
  Mask either = Mask::where_true(a.true_inside() | b.true_inside());
  if (either.is_uniform()) return either;
  return std::move(either).bounded_by(union_of(a.uniform_bound(), b.uniform_bound()));
}

void Support::zero_outside(Gradient& gradient) {
  if (is_zeroed) return;
  is_zeroed = true;
  if (mask.is_full() || !gradient.connected()) return;

  detail::GradientParts parts = detail::take_apart(std::exchange(gradient, {}));
  parts.slices.values = mask.zero_outside(std::move(parts.slices.values));
  gradient = detail::put_together(std::move(parts));
}

Gradient Support::finish(Gradient gradient) {
  if (is_full() || !gradient.connected()) return gradient;
  zero_outside(gradient);
  return connected_when(connected.true_inside(), std::move(gradient));
}

}  // namespace tapeflow
