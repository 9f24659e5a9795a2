#include "lib/dispatch/elementwise.hpp"

#include <algorithm>
#include <array>

#include "kernels/elementwise/broadcast.hpp"
#include "kernels/runtime/parallel.hpp"
#include "lib/core/errors/fail.hpp"
#include "lib/core/loops.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/dispatch/value_check.hpp"

namespace tapeflow {
namespace {

// Reuse saves cache rather than allocation, which costs the same as the view that reuse needs.
constexpr int64_t kLeastReusedElements = 512;

bool tape_may_keep(const OpDef& op, size_t input, size_t count) {
  if (this_context.recorders == nullptr) return false;
  if (values_are_checked()) return true;
  for (size_t other = 0; other < count; ++other) {
    if (includes(reads_of(op, other), reads_input(static_cast<int>(input)))) return true;
  }
  return false;
}

Tensor run_flat(const OpDef& op, ListOf<Input> inputs, kernels::Loop loop, const kernels::LoopInput* operands,
                const TensorImpl& widest, DType dtype) {
  Tensor result = widest.size < kLeastReusedElements ? allocate_tensor(dtype, widest.shape)
                                                     : reuse_or_allocate(op, inputs, dtype, widest.shape);
  try {
    loop(operands, impl(result).data, 0, 1, widest.size);
  } catch (const std::domain_error&) {
    result = Tensor();  // The general path meets it again, and names the op.
  }
  return result;
}

}  // namespace

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.rank() < b.rank() ? a : b;
  Shape result = a.rank() < b.rank() ? b : a;
  for (int axis = -shorter.rank(); axis < 0; ++axis) {
    const int64_t mine = result.dim(axis);
    const int64_t other = shorter.dim(axis);
    if (other == mine || other == 1) continue;
    if (mine == 1 || mine == Shape::kUnknown) {
      result.set(axis, other);
    } else if (other != Shape::kUnknown) {
      fail("the shapes {} and {} do not broadcast: the extents {} and {} differ", a, b, a.dim(axis), b.dim(axis));
    }
  }
  return result;
}

Shape broadcast_inputs(const OpCall& call) {
  Shape shape = call.shape(0);
  for (int input = 1; input < call.num_inputs(); ++input) shape = broadcast_shapes(shape, call.shape(input));
  return shape;
}

Kernel loop_kernel(const OpCall& call, const kernels::Loops& loops) {
  const int count = call.num_inputs();
  std::array<std::span<const int64_t>, kernels::kMaxLoopInputs> dims;
  std::array<int, kernels::kMaxLoopInputs> item_bytes{};
  for (int input = 0; input < count; ++input) {
    dims[input] = call.shape(input).dims();
    item_bytes[input] = static_cast<int>(size_of(call.dtype(input)));
  }
  const kernels::Broadcast plan = kernels::plan_broadcast(call.output_shape().dims(), std::span(dims).first(count));
  const kernels::Loop loop = loop_for(loops, call.dtype(count - 1));
  const int out_bytes = static_cast<int>(size_of(call.output_dtype()));
  return [=, cost = loops.cost](Buffers buffers) {
    const void* inputs[kernels::kMaxLoopInputs] = {};
    for (int input = 0; input < count; ++input) inputs[input] = buffers.in<void>(input);
    kernels::run_broadcast(plan, loop, cost, inputs, item_bytes.data(), buffers.out<void>(), out_bytes);
  };
}

Kernel elementwise_kernel(const OpCall& call) { return loop_kernel(call, behaviour(call.op()).loops()); }

Tensor reuse_or_allocate(const OpDef& op, ListOf<Input> inputs, DType dtype, const Shape& shape) {
  // Integer loops can throw half-way, which would leave the temporary half-changed.
  for (size_t i = 0; i < inputs.size() && is_differentiable(dtype); ++i) {
    const TensorImpl& input = impl(*inputs[i]);
    if (inputs[i].is_temporary() && input.size >= kLeastReusedElements && input.dtype == dtype &&
        input.shape == shape && is_sole_owner(*inputs[i]) && !tape_may_keep(op, i, inputs.size())) {
      return view_tensor(*inputs[i], shape);
    }
  }
  return allocate_tensor(dtype, shape);
}

void drop_viewed_input(ListOf<Input> inputs, const Tensor& output) {
  for (const Input& input : inputs) {
    if (input.is_temporary() && impl(*input).data == impl(output).data) {
      const_cast<Tensor&>(*input) = Tensor();
      return;
    }
  }
}

Tensor try_flat_elementwise(const OpDef& op, ListOf<Input> inputs) {
  const Signature& signature = op.signature();
  const bool plain = behaviour(op).shape == broadcast_inputs && signature.attrs.size() == 1;
  if (!plain || std::ssize(inputs) != signature.inputs.size()) return {};

  kernels::LoopInput operands[kernels::kMaxLoopInputs];
  const int last = signature.inputs.size() - 1;
  const TensorImpl* widest = detail::Access::impl(*inputs[last]);
  if (widest == nullptr || signature.inputs[last].type_index != 0) return {};
  const DType type = widest->dtype;
  for (int i = 0; i <= last; ++i) {
    const TensorImpl* input = detail::Access::impl(*inputs[i]);
    if (input == nullptr || input->symbolic) return {};
    if (input->dtype != (signature.inputs[i].type_index == 0 ? type : signature.inputs[i].dtype)) return {};
    if (widest->shape.rank() == 0) widest = input;
    if (input->shape.rank() != 0 && input != widest && input->shape != widest->shape) return {};
    operands[i] = {input->data, 0, input->shape.rank() == 0};
  }
  const kernels::Loops& loops = behaviour(op).loops();
  // What is long enough for threads is long enough not to notice the general path.
  const bool short_loop = widest->size > 0 && widest->size * loops.cost < 2 * kernels::kWorkPerThread;
  if (!short_loop || !signature.attrs[0].allowed_types.contains(type)) return {};

  const ArgDef& output = signature.outputs[0];
  const DType dtype = output.type_index == 0 ? type : output.dtype;
  return run_flat(op, inputs, loop_for(loops, type), operands, *widest, dtype);
}

}  // namespace tapeflow
