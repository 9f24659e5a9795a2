#include "lib/dispatch/elementwise.hpp"

#include <algorithm>
#include <array>

#include "kernels/elementwise/broadcast.hpp"
#include "lib/core/errors/fail.hpp"
#include "lib/core/loops.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/dispatch/flat_elementwise.hpp"
#include "lib/dispatch/value_check.hpp"

namespace tapeflow {
namespace {

static_assert(kernels::kMaxBroadcastRank >= Shape::kMaxRank);

/// Whether a recorder may read the input at this position after the op has run.
bool recorder_may_read(const OpDef& op, size_t position, size_t num_inputs) {
  if (this_context.recorders == nullptr) return false;
  if (values_are_checked()) return true;
  for (size_t differentiated = 0; differentiated < num_inputs; ++differentiated) {
    if (includes(reads_of(op, differentiated), reads_input(static_cast<int>(position)))) return true;
  }
  return false;
}

}  // namespace

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.rank() < b.rank() ? a : b;
  Shape result = a.rank() < b.rank() ? b : a;
  for (int axis = -shorter.rank(); axis < 0; ++axis) {
    const int64_t extent = result.dim(axis);
    const int64_t other = shorter.dim(axis);
    if (other == extent || other == 1) continue;
    if (extent == 1 || extent == Shape::kUnknown) {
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
  // An integer loop can throw half-way, which would leave the temporary half overwritten.
  if (!is_floating(dtype)) return allocate_tensor(dtype, shape);

  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorImpl& input = impl(*inputs[i]);
    if (!inputs[i].is_temporary() || input.size < kLeastReusedElements) continue;
    if (input.dtype != dtype || input.shape != shape) continue;
    if (is_sole_owner(*inputs[i]) && !recorder_may_read(op, i, inputs.size())) return view_tensor(*inputs[i], shape);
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

}  // namespace tapeflow
