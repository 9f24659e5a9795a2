// Running an elementwise loop over tensors whose shapes broadcast.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/elementwise/loop.hpp"
#include "kernels/movement/strided_axes.hpp"

namespace tapeflow::kernels {

inline constexpr int kMaxBroadcastRank = 8;

/// The loop nest that reads the inputs to fill a contiguous result, with strides in elements. There are at least two
/// axes, the columns and the rows of one call of a Loop. Each position along any further axes takes a call of its own.
struct Broadcast : StridedAxes<kMaxLoopInputs, kMaxBroadcastRank> {
  int inputs;
  int64_t elements;  // Of the result.
};

/// Each of `in_dims` must broadcast to `out_dims` by NumPy's rules.
Broadcast plan_broadcast(std::span<const int64_t> out_dims, std::span<const std::span<const int64_t>> in_dims);

/// Fills `out` by calling `loop`, on several threads if there is enough work. `cost` is the work for one element.
void run_broadcast(const Broadcast& plan, Loop loop, int cost, const void* const* in, const int* in_item_bytes,
                   void* out, int out_item_bytes);

}  // namespace tapeflow::kernels
