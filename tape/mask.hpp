// Masks: the elements of a gradient that a `where` or a branch let through.
//
// The other elements must end up exactly zero, whatever the derivatives of the ops before the `where` are. Passing
// zeros back would not ensure that, since zero times an infinite derivative is NaN. So the sweep carries a mask beside
// the gradient, and lets the elements outside the mask hold anything. It zeroes them when the gradient is added to one
// with another mask, or reaches an op that is not elementwise.
#pragma once

#include <memory>

#include "tapeflow/autodiff/gradient.hpp"

namespace tapeflow {

/// A set of elements: those where a bool tensor is true, or those where it is false. It broadcasts to the gradient.
class Mask {
 public:
  /// All elements.
  Mask() = default;
  /// The elements where `flags` equals `inside`.
  Mask(const Tensor& flags, bool inside);
  static Mask where_true(const Tensor& flags) { return {flags, /*inside=*/true}; }

  bool is_full() const { return !flags_.defined(); }
  /// Whether the mask has either all elements or none. Such a mask stays valid through any op, elementwise or not.
  bool is_uniform() const { return is_full() || flags_.rank() == 0; }
  /// A uniform mask that contains this one. It is made of the uniform masks that this one was combined from.
  Mask uniform_bound() const;
  /// Whether the mask is known to broadcast to a tensor of that shape.
  bool broadcasts_to(const Shape& shape) const;
  /// Whether both have the same flags tensor and the same sense. Values are not compared.
  bool is_same_as(const Mask& other) const;

  /// A bool tensor that is true inside the mask, or an empty handle if the mask is full.
  Tensor true_inside() const;
  Tensor zero_outside(Tensor values) const;
  /// The mask for a tensor of `narrow_dims` that was broadcast to `wide_dims`. It has each element of which some copy
  /// lies in this mask.
  Mask before_broadcast(const Tensor& narrow_dims, const Tensor& wide_dims) const;
  /// The mask of a tensor of `dims` after that is reshaped to `new_dims`.
  Mask reshaped(const Tensor& dims, const Tensor& new_dims) const;

  friend Mask intersection_of(const Mask& a, const Mask& b);
  friend Mask union_of(const Mask& a, const Mask& b);

 private:
  Mask bounded_by(const Mask& uniform) &&;

  Tensor flags_;                       // An empty handle if the mask is full.
  bool inside_ = true;                 // The value that `flags_` has inside the mask.
  std::shared_ptr<const Mask> bound_;  // For `uniform_bound`. Null if this mask is uniform, or its bound is full.
};

/// Where a gradient may differ from zero.
struct Support {
  Mask mask = {};
  bool is_zeroed = true;  // Whether the elements outside the mask hold zeros already.
  Mask connected = {};    // A uniform mask: whether the gradient is connected, which a branch may decide at run time.

  bool is_full() const { return mask.is_full() && connected.is_full(); }
  /// Sets the gradient's elements outside the mask to zero, unless that has been done.
  void zero_outside(Gradient& gradient);
  /// The gradient as a caller gets it: zeroed outside the mask, and connected only when `connected` holds.
  Gradient finish(Gradient gradient);
};

}  // namespace tapeflow
