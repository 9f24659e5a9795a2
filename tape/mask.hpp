// The elements of a gradient that `where` or a branch let through.
//
// The others are exactly zero, whatever the slopes behind them. Multiplying would not keep that, since zero times an
// infinite slope is NaN. So the backward pass carries a mask beside the gradient, lets the elements outside it hold
// anything, and zeroes them where the gradient meets another or leaves the chain of elementwise ops.
#pragma once

#include <memory>

#include "tapeflow/autodiff/gradient.hpp"

namespace tapeflow {

/// A set of elements: those where a bool tensor is true, or those where it is false. It broadcasts to the gradient.
class Mask {
 public:
  /// All elements.
  Mask() = default;
  Mask(const Tensor& flags, bool inside);

  bool is_full() const { return !flags_.defined(); }
  /// Whether it has all elements or none, and so holds for the gradients behind any op.
  bool is_uniform() const { return is_full() || flags_.rank() == 0; }
  /// A uniform mask that contains this one, from the uniform masks that went into it.
  Mask uniform_bound() const;
  /// Whether it is known to broadcast to a tensor of that shape.
  bool broadcasts_to(const Shape& shape) const;
  /// Whether both are made from one tensor in one way.
  bool is_same_as(const Mask& other) const;

  /// A bool tensor, or an empty handle if it is full.
  Tensor true_inside() const;
  Tensor zero_outside(Tensor values) const;
  /// For a tensor of `narrow_dims` that was broadcast to `wide_dims`: its elements that have a copy in this mask.
  Mask before_broadcast(const Tensor& narrow_dims, const Tensor& wide_dims) const;

  friend Mask intersection(const Mask& a, const Mask& b);
  friend Mask united(const Mask& a, const Mask& b);

 private:
  Mask bounded_by(const Mask& uniform) &&;

  Tensor flags_;
  bool inside_ = true;                 // The value of the flags that are in the set.
  std::shared_ptr<const Mask> bound_;  // Null if it is uniform itself, or its bound is full.
};

/// Where a gradient may differ from zero.
struct Support {
  Mask mask = {};
  bool is_zeroed = true;  // Whether the elements outside the mask hold zeros already.
  Mask connected = {};    // A uniform mask: whether any path leads here at all, which in a graph may hang on a branch.

  bool is_full() const { return mask.is_full() && connected.is_full(); }
  /// Makes the gradient right in all its elements.
  void zero_outside(Gradient& gradient);
  /// Does so, and gives the gradient its condition.
  Gradient finish(Gradient gradient);
};

}  // namespace tapeflow
