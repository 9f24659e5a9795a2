// The program that a region runs on one slice.
#pragma once

#include "lib/plan/slices/region.hpp"

namespace tapeflow {

/// The region's body, for a slice of `height` units.
Program slice_program(const Region& region, int64_t height, const BackendPointer& backend);

/// Prepares that program for a thread that runs it on several slices. The whole arguments become invariant. Each result
/// that is a sum gets one more argument, in order, to which the slice's term is added. That argument and the result may
/// be the same memory.
void prepare_to_repeat(const Region& region, Program& slice);

/// Sets `sum` to `a + b`, for `size` elements of a floating dtype. `sum` may be the memory of either.
void add_arrays(DType dtype, int64_t size, const void* a, const void* b, void* sum);

}  // namespace tapeflow
