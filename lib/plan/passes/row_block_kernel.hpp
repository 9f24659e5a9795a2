// The kernel of a row-block step. It cuts the rows into blocks, shares the blocks among threads, and runs a nested plan
// on each, with the plan's arguments and results bound to that block's part of the step's buffers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "lib/plan/program.hpp"

namespace tapeflow {

/// How the program for one block is connected to the inputs and outputs of the step.
struct RowBlockWiring {
  /// The memory that one argument or result of a block's program is bound to.
  struct Binding {
    enum class Target { input, output, partial_sum };
    Target target;
    int index;             // Among the step's inputs, the step's outputs, or `sums`.
    size_t row_bytes = 0;  // Zero if every block sees the whole buffer.
  };

  /// An output that is a sum over all rows. Each thread adds its blocks' terms to a partial sum of its own.
  struct Sum {
    static constexpr int kNone = -1;
    DType dtype;
    int64_t size;
    int output = kNone;  // Among the step's outputs.
    int addend = kNone;  // The input of the step that is added to the total, if any.
  };

  int64_t rows = 0;
  int64_t cost_per_row = 0;  // In the units of kernels/runtime/parallel.hpp.
  std::vector<Binding> arguments;
  std::vector<Binding> results;
  std::vector<Sum> sums;
};

/// `program_for(height)` gives the program for a block of that many rows. It is called before this returns, once for
/// each height that occurs.
Kernel row_block_kernel(RowBlockWiring wiring, const std::function<Program(int64_t height)>& program_for);

}  // namespace tapeflow
