#include "kernels/elementwise/broadcast.hpp"

#include <algorithm>
#include <cstddef>

#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {
namespace {

const Broadcast::Axis& columns_of(const Broadcast& plan) { return plan.axes[0]; }
const Broadcast::Axis& rows_of(const Broadcast& plan) { return plan.axes[1]; }

LoopInput loop_input(const Broadcast& plan, int input, const void* data) {
  return {.data = data, .row_stride = rows_of(plan).strides[input], .repeated = columns_of(plan).strides[input] == 0};
}

// A broadcast that takes several calls of its loop, because it has more than two axes or is split among threads.
struct BroadcastBlocks {
  const Broadcast& plan;
  Loop loop;
  const void* const* in;
  const int* in_item_bytes;
  void* out;
  int out_item_bytes;

  // Computes the largest block of rows and columns that starts at element `begin` of the result and lies before element
  // `end`. Returns how many elements that is.
  int64_t run_block(int64_t begin, int64_t end) const {
    const Broadcast::Axis& columns = columns_of(plan);
    const Broadcast::Axis& rows = rows_of(plan);
    const int64_t column = begin % columns.size;
    const int64_t row = begin / columns.size % rows.size;
    const int64_t matrix = begin / columns.size / rows.size;
    const Broadcast::Offsets matrix_offsets = plan.offsets_at(matrix, /*first_axis=*/2);

    LoopInput inputs[kMaxLoopInputs];
    for (int i = 0; i < plan.inputs; ++i) {
      const int64_t offset = matrix_offsets[i] + row * rows.strides[i] + column * columns.strides[i];
      inputs[i] = loop_input(plan, i, static_cast<const std::byte*>(in[i]) + offset * in_item_bytes[i]);
    }

    // A partial row is a block of its own.
    const int64_t width = std::min(columns.size - column, end - begin);
    const int64_t height = width < columns.size ? 1 : std::min(rows.size - row, (end - begin) / columns.size);
    loop(inputs, static_cast<std::byte*>(out) + begin * out_item_bytes, columns.size, height, width);
    return height * width;
  }
};

}  // namespace

Broadcast plan_broadcast(std::span<const int64_t> out_dims, std::span<const std::span<const int64_t>> in_dims) {
  Broadcast plan;  // Not `= {}`: clearing the unused axes would double the time that this function takes.
  plan.inputs = static_cast<int>(in_dims.size());
  plan.elements = plan.add_broadcast(out_dims, in_dims);
  plan.pad_to_rank(2);
  return plan;
}

void run_broadcast(const Broadcast& plan, Loop loop, int cost, const void* const* in, const int* in_item_bytes,
                   void* out, int out_item_bytes) {
  if (plan.elements == 0) return;

  const bool is_one_call = plan.rank == 2 && plan.elements * cost < 2 * kWorkPerThread;
  if (is_one_call) {
    LoopInput inputs[kMaxLoopInputs];
    for (int i = 0; i < plan.inputs; ++i) inputs[i] = loop_input(plan, i, in[i]);
    const int64_t width = columns_of(plan).size;
    loop(inputs, out, /*out_stride=*/width, rows_of(plan).size, width);
    return;
  }

  const BroadcastBlocks blocks = {.plan = plan,
                                  .loop = loop,
                                  .in = in,
                                  .in_item_bytes = in_item_bytes,
                                  .out = out,
                                  .out_item_bytes = out_item_bytes};
  parallel_for(plan.elements, cost, [&](int64_t begin, int64_t end) {
    while (begin < end) begin += blocks.run_block(begin, end);
  });
}

}  // namespace tapeflow::kernels
