// What the scalar form of an op works with. A form says how each element of the outputs follows from the inputs:
//
//   void negate_form(ScalarCall& call) {
//     call.for_each(call.output_shape(), [&](const Indices& at) { call.output().set(at, -call.input(0)(at)); });
//   }
//
// That one description is unrolled for a small tensor, runs along the lanes of vectors for a batch of small tensors,
// and stays a loop for a larger tensor and in exported C. So a body may run once for many positions, and must not keep
// results in C++ variables outside it: use `fold` or `sum`.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "lib/core/errors/origin.hpp"
#include "lib/scalars/builder.hpp"
#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

using scalars::Position;
using scalars::Primitive;
using scalars::Scalar;
using scalars::Scalars;

/// A position along each axis.
using Indices = std::vector<Position>;

/// `front`, followed by `back`.
Indices joined(Indices front, const Indices& back);

/// A sum of more float32 products than this is taken in float64. A microcontroller may have to emulate that, so the
/// layers of a small network stay below it.
inline constexpr int64_t kMostProductsInFloat32 = 4096;

/// An array and its shape.
class Elements {
 public:
  Elements(scalars::Array& array, const Shape& shape) : array_(&array), shape_(shape) {}

  /// An element. The array is broadcast: extra leading indices, and those along axes of extent 1, are ignored.
  Scalar operator()(const Indices& at) const { return array_->at(offset_of(at)); }
  void set(const Indices& at, Scalar value) const { array_->set(offset_of(at), value); }
  void add(const Indices& at, Scalar term) const;

  /// The same elements with another shape of the same size.
  Elements as(const Shape& shape) const { return {*array_, shape}; }
  Elements flat() const { return as({array_->size()}); }
  const Shape& shape() const { return shape_; }
  DType dtype() const { return array_->dtype(); }

 private:
  Position offset_of(const Indices& at) const;

  scalars::Array* array_;
  Shape shape_;
};

/// What becomes of the loops in a form.
enum class FormStyle : uint8_t {
  unrolled,  // All are unrolled, except that one may become the lanes.
  rolled,    // All but the shortest stay loops, over arrays in memory.
  exported,  // All stay loops, and no kernel can be called.
};

class detail::ScalarCall : public OpCall {
 public:
  using Term = std::function<Scalar(const Indices&)>;

  ScalarCall(const OpCall& checked, scalars::Builder& builder, std::span<scalars::Array* const> inputs,
             std::span<scalars::Array* const> outputs, const Origin* origin, FormStyle style);

  /// An input with ArgRole::variable is the variable's storage, which the form may change.
  Elements input(int position) const { return {*inputs_[position], shape(position)}; }
  Elements output(int position = 0) const { return {*outputs_[position], output_shape(position)}; }
  Elements temporary(DType dtype, const Shape& shape);

  Scalar constant(double value, DType dtype) { return builder_.constant(value, dtype); }
  Scalar to_scalar(const Position& position) { return builder_.to_scalar(position); }
  /// `number` has an integer dtype. It must be in range, or have been checked.
  Position to_position(Scalar number) { return builder_.to_position(cast(number, int64)); }

  /// Runs `body` for each position, in row-major order.
  void for_each(std::span<const int64_t> extents, const std::function<void(const Indices&)>& body);
  void for_each(const Shape& shape, const std::function<void(const Indices&)>& body) { for_each(shape.dims(), body); }
  /// The same for one axis, whose extent may depend on an outer loop.
  void repeat(const Position& count, const std::function<void(const Position&)>& body);
  /// Sets all elements to one value.
  void fill(const Elements& elements, Scalar value);
  /// Runs `body` only if the condition holds.
  void when(Scalar condition, const std::function<void()>& body);

  /// Returns `update(...update(update(initial, 0), 1)..., count - 1)`, for one number or several.
  Scalar fold(const Position& count, Scalar initial, const std::function<Scalar(Scalar, const Position&)>& update);
  Scalars fold(const Position& count, const Scalars& initial,
               const std::function<Scalars(const Scalars&, const Position&)>& update);
  /// Combines `identity` and the terms at all positions with an associative function, in any order.
  Scalar reduce(const Shape& extents, Primitive function, Scalar identity, const Term& term);
  Scalar sum(const Shape& extents, DType dtype, const Term& term);

  /// A check at run time. Unless the condition holds, `refuse` is called with the two details, and must throw.
  void require(Scalar condition, const Position& first_detail, const Position& second_detail, scalars::Refusal refuse);

  /// Whether the form is being written for exported C, where there are no kernels.
  bool is_exported() const { return style_ == FormStyle::exported; }
  bool is_unrolled() const { return style_ == FormStyle::unrolled; }
  /// Whether each element of that shape has a lane of its own.
  bool has_lane_for_each(const Shape& shape) const {
    return builder_.is_in_lanes() && builder_.lane_count() == shape.num_elements();
  }
  /// For a call that the form does not cover. The op then runs as its kernel.
  void decline() { builder_.decline(); }

 private:
  bool stays_loop(const Position& count) const;
  bool may_unroll(int64_t count);
  void for_each_from(std::span<const int64_t> extents, int lane_axis, Indices& at,
                     const std::function<void(const Indices&)>& body);
  Scalar reduce_in_order(const Shape& extents, Primitive function, Scalar total, const Indices& outer,
                         const Term& term);

  scalars::Builder& builder_;
  std::span<scalars::Array* const> inputs_;
  std::span<scalars::Array* const> outputs_;
  const Origin* origin_;
  FormStyle style_;
  bool is_inside_lane_ = false;
  int64_t copies_ = 1;    // Of the body that is being written, from the unrolled loops around it.
  int64_t unrolled_ = 0;  // How many iterations have been unrolled so far.
};

using detail::ScalarCall;

using ScalarForm = void (*)(ScalarCall&);

/// The op's own form, or that of its elementwise function, or null.
ScalarForm scalar_form_of(const OpDef& op);

/// For the form of an op whose inputs broadcast together. `element` gets one number from each input.
void map_elements(ScalarCall& call, const std::function<Scalar(const Scalars&)>& element);

}  // namespace tapeflow
