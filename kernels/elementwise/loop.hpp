// The one calling convention of all elementwise kernels, which lets eager ops and fused chains share them.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

inline constexpr int kMaxLoopInputs = 3;

/// One input of a loop: row `r` starts `r * row_stride` elements after `data`.
struct LoopInput {
  const void* data;
  int64_t row_stride;  // 0 gives every row the same values.
  bool repeated;       // Each row holds a single value, which is broadcast across the columns.
};

/// Computes `rows` by `columns` results on the calling thread. Row `r` of the results starts `r * out_stride` elements
/// after `out`. A loop can work in place: `out` may be the memory of an input with the same element size and strides.
/// A result depends only on its own input values, not on its position in the block.
using Loop = void (*)(const LoopInput* inputs, void* out, int64_t out_stride, int64_t rows, int64_t columns);

/// A function's loops for this CPU, one for each element type of its last input. A loop is null if the function does
/// not take that type. Kernels know no DType: lib/core/loops.hpp maps each dtype to its field.
struct Loops {
  Loop float32 = nullptr;
  Loop float64 = nullptr;
  Loop int32 = nullptr;
  Loop int64 = nullptr;
  Loop uint8 = nullptr;
  Loop boolean = nullptr;
  int cost = 1;  // The work for one element, in the units of parallel.hpp.

  // A costly function of one operand may also have versions for a single number. They give the same results as its
  // loops, and are faster because the number need not pass through memory.
  float (*single_float32)(float) = nullptr;
  double (*single_float64)(double) = nullptr;
};

}  // namespace tapeflow::kernels
