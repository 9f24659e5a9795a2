// Adding a bias to each channel.
#include "tapeflow/nn/bias_add.hpp"

#include "kernels/elementwise/broadcast.hpp"
#include "kernels/elementwise/elementwise.hpp"
#include "lib/core/loops.hpp"
#include "lib/ops/nn/channels.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/scalars/scalar_call.hpp"

namespace tapeflow {
namespace {

Shape bias_add_shape(const OpCall& call) {
  const Shape& value = call.shape(0);
  if (value.rank() < 2) fail("the value must have a batch axis and a channel axis, but has shape {}", value);
  require_per_channel(call, 1, "the bias", value, channel_axis(call, value.rank()));
  return value;
}

Kernel bias_add_kernel(const OpCall& call) {
  const Shape& value = call.shape(0);
  // Give the bias an extent of 1 for each axis after the channels, so that it broadcasts against the value.
  Shape bias = call.shape(1);
  for (int axis = channel_axis(call, value.rank()) + 1; axis < value.rank(); ++axis) bias.push_back(1);

  const std::span<const int64_t> input_dims[] = {value.dims(), bias.dims()};
  const kernels::Broadcast plan = kernels::plan_broadcast(value.dims(), input_dims);
  const kernels::Loop add = loop_for(kernels::add(), call.dtype(0));
  const auto bytes = static_cast<int>(size_of(call.dtype(0)));
  return [=](Buffers buffers) {
    const void* inputs[] = {buffers.in<void>(0), buffers.in<void>(1)};
    const int item_bytes[] = {bytes, bytes};
    kernels::run_broadcast(plan, add, /*cost=*/1, inputs, item_bytes, buffers.out<void>(), bytes);
  };
}

void bias_add_form(ScalarCall& call) {
  const int axis = channel_axis(call, call.shape(0).rank());
  call.for_each(call.shape(0),
                [&](const Indices& at) { call.output().set(at, call.input(0)(at) + call.input(1)({at[axis]})); });
}

Tensor bias_gradient(const Backward& b) { return channel_sums(b.upstream(), channel_axis(b, b.upstream().rank())); }

Tensors batch_bias_add(const BatchedCall& call) {
  const int rank = call.example_shape(0).rank();
  const int axis = channel_axis(call, rank);
  if (!call.is_batched(1) && axis == rank - 1) return {nn::bias_add(call.input(0), call.input(1))};
  return {call.input(0) + aligned_with_channels(call, 1, axis)};
}

constexpr OpDef kBiasAdd = OpDef("BiasAdd")
                               .input("value", "T")
                               .input("bias", "T")
                               .output("output", "T")
                               .type("T", kNumeric)
                               .attr("data_format", "NHWC")
                               .one_of("NHWC|NCHW")
                               .shape(bias_add_shape)
                               .kernel(bias_add_kernel)
                               .scalar_form(bias_add_form)
                               .batching(batch_bias_add)
                               .gradient(0, kNothing, [](const Backward& b) { return b.upstream(); })
                               .gradient(1, kNothing, bias_gradient);

}  // namespace

constinit const OpDef& patterns::bias_add = kBiasAdd;

OpList bias_add_ops() {
  static constexpr const OpDef* kOps[] = {&kBiasAdd};
  return kOps;
}

Tensor nn::bias_add(const Tensor& value, const Tensor& bias) { return execute(kBiasAdd, {value, bias}, {"NHWC"}); }

}  // namespace tapeflow
