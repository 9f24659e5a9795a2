// What gathers and scatters share. Both see one tensor as a table of rows, and an input of indices as picking some of
// those rows. A gather reads the picked rows, and a scatter writes them.
#pragma once

#include "kernels/movement/indexed.hpp"
#include "kernels/runtime/scratch.hpp"
#include "lib/ops/support/extents.hpp"

namespace tapeflow {

/// How to turn an input of indices into row numbers. The input holds tuples, each with one position for every extent.
struct Addressing {
  int input;                                 // The position of the indices among the op's inputs.
  DType dtype;                               // Of the indices.
  int64_t count;                             // The number of tuples.
  Shape extents;                             // Of the axes that a tuple indexes.
  kernels::Skip skip = kernels::Skip::none;  // Which out-of-range indices are ignored rather than refused.
};

/// The row number of each tuple, checked against the extents. It uses scratch memory, so it must be a local variable.
class RowNumbers : public kernels::Scratch<int64_t> {
 public:
  RowNumbers(const Addressing& addressing, Buffers buffers);
};

/// All that a kernel needs to read or write the picked rows: where the indices are, and the sizes of the table.
struct Picking {
  Addressing addressing;
  kernels::Picks picks;
};

/// The Picking for an input `indices` that holds `count` tuples of positions along the first `depth` axes of `table`.
Picking pick_slices(const OpCall& call, int indices, int64_t count, const Shape& table, int depth, kernels::Skip skip);

/// A kernel that copies the picked rows of the first input to the output.
Kernel gather_kernel(const Picking& picking);

/// A kernel that starts from zeros, or from the input `base`, and adds the input `updates` to the picked rows.
Kernel scatter_add_kernel(const OpCall& call, const Picking& picking, int updates, std::optional<int> base = {});

/// The scalar forms of those kernels, and of one that overwrites the picked rows of the first input.
void gather_form(detail::ScalarCall& call, const Picking& picking);
void scatter_add_form(detail::ScalarCall& call, const Picking& picking, int updates, std::optional<int> base = {});
void scatter_update_form(detail::ScalarCall& call, const Picking& picking, int updates);

}  // namespace tapeflow
