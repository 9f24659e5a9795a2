// Fused elementwise ops. A chain runs all its loops on one small block of elements before it moves to the next block,
// so that intermediate values stay in the L1 cache.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/elementwise/loop.hpp"

namespace tapeflow::kernels {

/// The largest element size that a chain's temporaries have room for. lib/core/loops.cpp checks that each dtype fits.
inline constexpr int kMaxChainItemBytes = 8;

/// A sequence of elementwise loops, each of which computes `rows` by `columns` elements.
struct Chain {
  /// An input or output of the chain, or a temporary that holds one block of an intermediate value.
  struct Operand {
    enum class Source { input, output, temporary };
    Source source = Source::input;
    int index = 0;  // Among the operands of the same source.
    int item_bytes = 0;
    // These are false along an axis where the operand is broadcast, which only an input can be.
    bool varies_by_row = true;
    bool varies_by_column = true;
    // An input or output may be a window on a wider matrix, if the chain has several rows. These are that
    // matrix's width, or else 0, and the window's first column.
    int64_t whole_width = 0;
    int64_t first_column = 0;
  };

  /// One loop and its operands.
  struct Link {
    Loop loop;
    std::vector<Operand> inputs;
    Operand output;
  };

  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<Link> links;
  int temporaries = 0;
  int cost = 0;  // The work of all links for one element, in the units of parallel.hpp.
};

/// Runs the links in order, on several threads if the work pays for them. The chain must have at least one column.
void run_chain(const Chain& chain, const void* const* inputs, void* const* outputs);

}  // namespace tapeflow::kernels
