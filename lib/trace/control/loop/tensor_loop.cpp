#include "lib/trace/control/loop/tensor_loop.hpp"

#include <algorithm>
#include <cstring>

#include "lib/dispatch/context.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

Tensor slice_at(const Tensor& sequence, int64_t position) {
  const TensorImpl& head = impl(sequence);
  const size_t slice_bytes = head.bytes() / head.shape[0];
  return copy_tensor(head.dtype, sub_shape(head.shape, 1),
                     static_cast<const std::byte*>(head.data) + position * slice_bytes);
}

Tensor padded_to(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  std::vector<int64_t> amounts;
  for (int axis = 0; axis < shape.rank(); ++axis) amounts.insert(amounts.end(), {0, shape[axis] - x.shape()[axis]});
  const IsolatedScope isolated;
  return pad(x, constant(amounts, Shape{shape.rank(), 2}));
}

/// The shape of each slice of the stack of these outputs.
Shape slice_shape(const LoopForm& form, size_t fetch, const Tensors& outputs) {
  Shape shape = outputs[0].shape();
  for (const Tensor& output : outputs) {
    if (output.shape() == shape) continue;
    if (!form.is_padded[fetch]) {
      fail("{}: an output has the shape {} in one iteration and {} in another, so the outputs cannot be stacked",
           form.caller, shape, output.shape());
    }
    for (int axis = 0; axis < shape.rank(); ++axis) shape.set(axis, std::max(shape[axis], output.shape()[axis]));
  }
  return shape;
}

Tensor stacked(const LoopForm& form, size_t fetch, Tensors outputs, const TensorSpec& spec) {
  if (outputs.empty()) return empty_or_zeros({spec.dtype, joined({Shape{0}, spec.shape})});
  if (form.reverse) std::ranges::reverse(outputs);

  const Shape shape = slice_shape(form, fetch, outputs);
  Tensor stack = allocate_tensor(spec.dtype, joined({Shape{outputs.size()}, shape}));
  const size_t slice_bytes = impl(stack).bytes() / outputs.size();
  for (size_t i = 0; i < outputs.size() && slice_bytes > 0; ++i) {
    const Tensor slice = padded_to(outputs[i], shape);
    std::memcpy(mutable_data<std::byte>(stack) + i * slice_bytes, impl(slice).data, slice_bytes);
  }
  return stack;
}

}  // namespace

Tensors TensorLoop::run(const Tensors& inputs, const Flags& used_outputs) const {
  const LoopForm& form = loop.form();
  const auto first_feed = inputs.begin() + Loop::input_of_feed(0);
  const auto first_condition_capture = inputs.begin() + Loop::input_of_feed(form.body->num_inputs());
  Tensors feeds(first_feed, first_condition_capture);
  const std::span carries(feeds.data(), form.num_carries);
  const std::vector<TensorSpec> kept = form.carries_change_shape ? form.body->input_specs() : specs_of(feeds);
  const auto holds = [&] {
    const Tensors now(carries.begin(), carries.end());
    return condition(joined(now, std::span(first_condition_capture, inputs.end())))[0].item<bool>();
  };

  std::vector<Tensors> outputs(fetches.size());
  const auto count = inputs[Loop::kCountInput].item<int64_t>();
  int64_t iteration = 0;
  for (; iteration < count && (!condition || holds()); ++iteration) {
    for (size_t feed = form.num_carries; feed < loop.first_capture(); ++feed) {
      const int input = Loop::input_of_feed(feed);
      if (needed_inputs[input]) feeds[feed] = slice_at(inputs[input], form.reverse ? count - 1 - iteration : iteration);
    }

    const Tensors results = spread(body(feeds), fetches);
    for (size_t fetch = 0; fetch < fetches.size(); ++fetch) {
      if (!fetches[fetch]) continue;
      if (fetch < form.num_carries) {
        feeds[fetch] = results[fetch];
      } else {
        outputs[fetch].push_back(results[fetch]);
      }
    }
    for (size_t carry = 0; carry < form.num_carries; ++carry) {
      if (fetches[carry]) check_carry(form.caller, carry, kept[carry], {feeds[carry].dtype(), feeds[carry].shape()});
    }
  }

  Tensors all{copy_tensor(int64, {}, &iteration)};
  all.insert(all.end(), carries.begin(), carries.end());
  for (size_t fetch = form.num_carries; fetch < fetches.size(); ++fetch) {
    all.push_back(fetches[fetch] ? stacked(form, fetch, std::move(outputs[fetch]), fetch_specs[fetch]) : Tensor());
  }
  return selected(all, used_outputs);
}

}  // namespace tapeflow
