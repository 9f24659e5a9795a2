// The one calling convention of all elementwise kernels, which lets eager ops and fused chains share them.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

inline constexpr int kMaxLoopInputs = 3;

/// One input of a loop: row `r` starts `r * row_stride` elements after `data`.
struct LoopInput {
  const void* data;
  int64_t row_stride;  // 0 gives every row the same values.
  bool repeated;       // A row holds one value, which stands for all its columns.
};

/// Computes `rows` by `columns` results on the calling thread. `out` may be the very memory of an input that is laid
/// out as it is. A result depends only on its own input values, not on where it falls in the block.
using Loop = void (*)(const LoopInput* inputs, void* out, int64_t out_stride, int64_t rows, int64_t columns);

/// A function's loops for this CPU, by the type of its last input; null where it has none.
struct Loops {
  Loop float32 = nullptr;
  Loop float64 = nullptr;
  Loop int32 = nullptr;
  Loop int64 = nullptr;
  Loop uint8 = nullptr;
  Loop boolean = nullptr;
  int cost = 1;  // Work for one element, as parallel.hpp counts it.
};

}  // namespace tapeflow::kernels
