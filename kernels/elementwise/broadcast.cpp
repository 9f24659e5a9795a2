#include "kernels/elementwise/broadcast.hpp"

#include <algorithm>
#include <cstddef>

#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {
namespace {

// Whether walking on past the end of `inner` takes every input to where a step along `outer` would.
bool continues(const Broadcast::Axis& inner, const Broadcast::Axis& outer) {
  for (int i = 0; i < kMaxLoopInputs; ++i) {
    if (outer.strides[i] != inner.strides[i] * inner.size) return false;
  }
  return true;
}

LoopInput loop_input(const Broadcast& plan, int input, const void* data) {
  return {data, plan.axes[1].strides[input], plan.axes[0].strides[input] == 0};
}

struct Walk {
  const Broadcast& plan;
  Loop loop;
  const void* const* in;
  const int* in_item_bytes;
  void* out;
  int out_item_bytes;

  // Computes the largest rectangle that starts at result `begin` and stops by `end`, and returns its size.
  int64_t run_block(int64_t begin, int64_t end) const {
    int64_t index[kMaxBroadcastRank] = {};
    int64_t rest = begin;
    for (int axis = 0; rest != 0; ++axis) {
      index[axis] = rest % plan.axes[axis].size;
      rest /= plan.axes[axis].size;
    }

    LoopInput inputs[kMaxLoopInputs];
    for (int i = 0; i < plan.inputs; ++i) {
      int64_t offset = 0;
      for (int axis = 0; axis < plan.rank; ++axis) offset += index[axis] * plan.axes[axis].strides[i];
      inputs[i] = loop_input(plan, i, static_cast<const std::byte*>(in[i]) + offset * in_item_bytes[i]);
    }

    const int64_t width = plan.axes[0].size;
    const int64_t columns = std::min(width - index[0], end - begin);
    const int64_t rows = columns < width ? 1 : std::min(plan.axes[1].size - index[1], (end - begin) / width);
    loop(inputs, static_cast<std::byte*>(out) + begin * out_item_bytes, width, rows, columns);
    return rows * columns;
  }
};

}  // namespace

Broadcast plan_broadcast(std::span<const int64_t> out_dims, std::span<const std::span<const int64_t>> in_dims) {
  Broadcast plan;  // Clearing the unused axes would double the time this takes.
  plan.elements = 1;
  plan.rank = 0;
  plan.inputs = static_cast<int>(in_dims.size());

  int64_t passed[kMaxLoopInputs] = {1, 1, 1};
  for (size_t from_end = 1; from_end <= out_dims.size(); ++from_end) {
    Broadcast::Axis& axis = plan.axes[plan.rank];
    axis = {.size = out_dims[out_dims.size() - from_end], .strides = {}};
    if (axis.size == 1) continue;
    plan.elements *= axis.size;
    for (int i = 0; i < plan.inputs; ++i) {
      const std::span<const int64_t> dims = in_dims[i];
      if (from_end > dims.size() || dims[dims.size() - from_end] == 1) continue;
      axis.strides[i] = passed[i];
      passed[i] *= axis.size;
    }
    if (plan.rank > 0 && continues(plan.axes[plan.rank - 1], axis)) {
      plan.axes[plan.rank - 1].size *= axis.size;
    } else {
      ++plan.rank;
    }
  }
  while (plan.rank < 2) plan.axes[plan.rank++] = {.size = 1, .strides = {}};
  return plan;
}

void run_broadcast(const Broadcast& plan, Loop loop, int cost, const void* const* in, const int* in_item_bytes,
                   void* out, int out_item_bytes) {
  if (plan.elements == 0) return;
  if (plan.rank == 2 && plan.elements * cost < 2 * kWorkPerThread) {
    LoopInput inputs[kMaxLoopInputs];
    for (int i = 0; i < plan.inputs; ++i) inputs[i] = loop_input(plan, i, in[i]);
    return loop(inputs, out, plan.axes[0].size, plan.axes[1].size, plan.axes[0].size);
  }
  const Walk walk{plan, loop, in, in_item_bytes, out, out_item_bytes};
  parallel_for(plan.elements, cost, [&](int64_t begin, int64_t end) {
    while (begin < end) begin += walk.run_block(begin, end);
  });
}

}  // namespace tapeflow::kernels
