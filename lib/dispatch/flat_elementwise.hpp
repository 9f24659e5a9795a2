// The fast path of eager elementwise ops, for small concrete inputs that are scalars or all of one shape. Any other
// call, including an invalid one, takes the general path. The number of inputs is a constant, so that loops unroll.
#pragma once

#include <array>
#include <stdexcept>

#include "kernels/runtime/parallel.hpp"
#include "lib/core/loops.hpp"
#include "lib/dispatch/checked_call.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/dispatch/elementwise.hpp"

namespace tapeflow {

/// Reusing the storage of a recorded op's input takes a view, which costs as much as an allocation. All that it saves
/// is cache misses, so it does not pay for small tensors.
inline constexpr int64_t kLeastReusedElements = 512;

template <int kInputs>
class FlatCall {
 public:
  FlatCall(const OpDef& op, const Input* inputs) : op_(op), inputs_(inputs) {}

  /// Whether the call can take this path. It must have no attributes.
  [[gnu::always_inline]] bool check() {
    if (this_context.tracer != nullptr || this_context.observer != nullptr || !is_plain_op()) return false;
#pragma GCC unroll 3
    for (int i = 0; i < kInputs; ++i) {
      heads_[i] = detail::Access::impl(*inputs_[i]);
      if (heads_[i] == nullptr || heads_[i]->symbolic) return false;
    }

    const Signature& signature = op_.signature();
    widest_ = heads_.back();
    type_ = widest_->dtype;
#pragma GCC unroll 3
    for (int i = 0; i < kInputs - 1; ++i) {
      if (heads_[i]->dtype != dtype_of(signature.inputs[i])) return false;
      if (is_scalar(*heads_[i])) continue;
      if (!is_scalar(*widest_) && heads_[i]->shape != widest_->shape) return false;
      widest_ = heads_[i];
    }
    if (!signature.attrs[0].allowed_types.contains(type_)) return false;

    // A loop that is long enough to share among threads takes the general path, whose overhead is small beside it.
    loops_ = &behaviour(op_).loops();
    return widest_->size > 0 && widest_->size * loops_->cost < 2 * kernels::kWorkPerThread;
  }

  /// Runs a call that has passed `check`, and tells the recorders.
  [[gnu::always_inline]] Tensor run() const {
    kernels::LoopInput operands[kInputs];
#pragma GCC unroll 3
    for (int i = 0; i < kInputs; ++i) {
      operands[i] = {.data = heads_[i]->data, .row_stride = 0, .repeated = is_scalar(*heads_[i])};
    }

    const bool is_recorded = this_context.recorders != nullptr || other_threads_record();
    Tensor result = make_result(is_recorded);
    const TensorImpl& head = *detail::Access::impl(result);
    try {
      loop_for(*loops_, type_)(operands, head.data, /*out_stride=*/0, /*rows=*/1, /*columns=*/head.size);
    } catch (const std::domain_error&) {
      rethrow_from(op_.name());
    }
    if (is_recorded) Recorder::offer(nullptr, op_, input_list(), {}, {&result, 1});
    if (head.viewed.defined()) drop_viewed_input(input_list(), result);
    return result;
  }

 private:
  static bool is_scalar(const TensorImpl& head) { return head.shape.rank() == 0; }

  ListOf<Input> input_list() const { return std::span(inputs_, kInputs); }

  /// Whether the op has the common shape rule, and no attribute but its type, which the last input binds.
  bool is_plain_op() const {
    const Signature& signature = op_.signature();
    return is_elementwise(op_) && behaviour(op_).shape == broadcast_inputs && signature.attrs.size() == 1 &&
           signature.inputs.size() == kInputs && signature.inputs[kInputs - 1].type_index == 0;
  }

  DType dtype_of(const ArgDef& arg) const { return arg.type_index == 0 ? type_ : arg.dtype; }

  /// Whether a temporary can itself become the result: nothing else can reach it, and nothing has taken note of it.
  bool can_become_result(const TensorImpl& head, DType dtype) const {
    return head.references.load(std::memory_order_acquire) == 1 && head.owns_data && head.dtype == dtype &&
           is_scalar(head) == is_scalar(*widest_) && head.payload == nullptr &&
           !head.is_watched.load(std::memory_order_relaxed);
  }

  /// A backward pass is mostly unrecorded ops on temporaries, and those allocate nothing.
  [[gnu::always_inline]] Tensor make_result(bool is_recorded) const {
    const DType dtype = dtype_of(op_.signature().outputs[0]);
    // An integer loop can throw half-way, and a recorder needs the inputs after the op has run.
    if (!is_recorded && is_floating(dtype)) {
#pragma GCC unroll 3
      for (int i = 0; i < kInputs; ++i) {
        if (!inputs_[i].is_temporary() || !can_become_result(*heads_[i], dtype)) continue;
        heads_[i]->id = fresh_tensor_id();
        heads_[i]->tracking.store(Tracking::never, std::memory_order_relaxed);
        return std::move(const_cast<Tensor&>(*inputs_[i]));
      }
    }
    if (widest_->size < kLeastReusedElements) return allocate_shaped_like(*widest_, dtype);
    return reuse_or_allocate(op_, input_list(), dtype, widest_->shape);
  }

  const OpDef& op_;
  const Input* inputs_;

  // These are set by `check`.
  std::array<TensorImpl*, kInputs> heads_{};
  const TensorImpl* widest_ = nullptr;  // An input that has the result's shape.
  DType type_ = float32;
  const kernels::Loops* loops_ = nullptr;
};

}  // namespace tapeflow
