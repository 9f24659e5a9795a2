// Running an elementwise loop over tensors whose shapes broadcast.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/elementwise/loop.hpp"

namespace tapeflow::kernels {

inline constexpr int kMaxBroadcastRank = 8;

/// How the inputs are walked to fill a contiguous result, with every two axes merged that can be.
struct Broadcast {
  struct Axis {
    int64_t size;
    int64_t strides[kMaxLoopInputs];  // In elements; 0 where an input is broadcast.
  };

  Axis axes[kMaxBroadcastRank];  // Innermost first: a loop's columns, its rows, then the rest.
  int64_t elements;
  int rank;  // At least 2.
  int inputs;
};

/// Each of `in_dims` must broadcast to `out_dims` by NumPy's rules.
Broadcast plan_broadcast(std::span<const int64_t> out_dims, std::span<const std::span<const int64_t>> in_dims);

/// Fills `out` by calling `loop`, on several threads if `cost` for each element pays for them.
void run_broadcast(const Broadcast& plan, Loop loop, int cost, const void* const* in, const int* in_item_bytes,
                   void* out, int out_item_bytes);

}  // namespace tapeflow::kernels
