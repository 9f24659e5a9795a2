// What gathers and scatters share: reading an input of indices, and the kernels that follow it.
#pragma once

#include "kernels/movement/indexed.hpp"
#include "kernels/runtime/scratch.hpp"
#include "lib/ops/support/extents.hpp"

namespace tapeflow {

/// How an input's `count` tuples of indices name rows.
struct Addressing {
  int input;
  DType dtype;
  int64_t count;
  Shape extents;
  kernels::Skip skip = kernels::Skip::none;
};

/// The checked row numbers, for as long as this local variable lives.
class RowNumbers : public kernels::Scratch<int64_t> {
 public:
  RowNumbers(const Addressing& addressing, Buffers buffers);
};

/// The rows of a table that an op reads or writes.
struct Picking {
  Addressing addressing;
  kernels::Picks picks;
};

/// The picking of slices of `table` by `count` tuples of positions along its first `depth` axes.
Picking pick_slices(const OpCall& call, int indices, int64_t count, const Shape& table, int depth, kernels::Skip skip);

/// A kernel that reads the rows from the first input.
Kernel gather_kernel(const Picking& picking);

/// A kernel that adds the rows of the input `updates` to zeros, or to the input `base`.
Kernel scatter_add_kernel(const OpCall& call, const Picking& picking, int updates, std::optional<int> base = {});

}  // namespace tapeflow
