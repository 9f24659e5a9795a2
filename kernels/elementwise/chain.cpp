#include "kernels/elementwise/chain.hpp"

#include <algorithm>
#include <cstddef>

#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

using Source = Chain::Operand::Source;

// A block is long enough that calling a loop costs a tenth as much as adding two blocks, and short enough that six
// blocks of float32 fit in the L1 cache.
constexpr int64_t kBlockElements = 1024;

// The extra cache line staggers the temporaries, so that their corresponding elements fall in different cache sets.
constexpr int64_t kCacheLineBytes = 64;
constexpr int64_t kTemporaryBytes = kBlockElements * kMaxChainItemBytes + kCacheLineBytes;

/// Either some whole rows or a part of one row, so that the elements of a block are always contiguous.
struct Block {
  int64_t first_row;
  int64_t rows;
  int64_t first_column;
  int64_t columns;
};

struct ChainMemory {
  const void* const* inputs;
  void* const* outputs;
  std::byte* temporaries;
};

/// Where an operand has its elements for `block`.
LoopInput locate(const Chain& chain, const Chain::Operand& operand, const Block& block, const ChainMemory& memory) {
  if (operand.source == Source::temporary) {
    const std::byte* temporary = memory.temporaries + operand.index * kTemporaryBytes;
    return {.data = temporary, .row_stride = block.columns, .repeated = false};
  }

  const void* base = operand.source == Source::input ? memory.inputs[operand.index] : memory.outputs[operand.index];
  const int64_t own_length = operand.varies_by_column ? chain.columns : 1;
  const int64_t row_length = std::max(own_length, operand.whole_width);
  const int64_t row_stride = operand.varies_by_row ? row_length : 0;
  const int64_t first_column = operand.varies_by_column ? block.first_column : 0;
  const int64_t first = block.first_row * row_stride + operand.first_column + first_column;
  return {.data = static_cast<const std::byte*>(base) + first * operand.item_bytes,
          .row_stride = row_stride,
          .repeated = !operand.varies_by_column};
}

void run_block(const Chain& chain, const Block& block, const ChainMemory& memory) {
  for (const Chain::Link& link : chain.links) {
    // If every input is either whole or a scalar, the block can run as one long row. That is faster, since each row
    // pays for its own last, partial vector.
    bool as_one_row = link.output.whole_width == 0;
    LoopInput inputs[kMaxLoopInputs];
    for (size_t i = 0; i < link.inputs.size(); ++i) {
      const Chain::Operand& input = link.inputs[i];
      inputs[i] = locate(chain, input, block, memory);
      as_one_row = as_one_row && input.varies_by_row == input.varies_by_column && input.whole_width == 0;
    }

    const LoopInput out = locate(chain, link.output, block, memory);
    const int64_t rows = as_one_row ? 1 : block.rows;
    const int64_t columns = as_one_row ? block.rows * block.columns : block.columns;
    link.loop(inputs, const_cast<void*>(out.data), out.row_stride, rows, columns);
  }
}

// A chain of one short row is often the body of a loop, where cutting it into blocks and borrowing memory would take as
// long as its arithmetic. Such a chain has no windows, so every operand starts at its first element. Its temporaries
// fit on the stack.
constexpr int64_t kShortRowElements = 128;
constexpr int kShortRowTemporaries = 16;

void run_short_row(const Chain& chain, const void* const* inputs, void* const* outputs) {
  alignas(kCacheLineBytes)
      std::byte temporaries[kShortRowTemporaries][kShortRowElements * kMaxChainItemBytes + kCacheLineBytes];
  const auto writable = [&](const Chain::Operand& operand) -> void* {
    return operand.source == Source::temporary ? temporaries[operand.index] : outputs[operand.index];
  };

  for (const Chain::Link& link : chain.links) {
    LoopInput located[kMaxLoopInputs];
    LoopInput* next = located;
    for (const Chain::Operand& input : link.inputs) {
      next->data = input.source == Source::input ? inputs[input.index] : writable(input);
      next->row_stride = 0;
      next->repeated = !input.varies_by_column;
      ++next;
    }
    link.loop(located, writable(link.output), chain.columns, /*rows=*/1, chain.columns);
  }
}

void run_blocks(const Chain& chain, const void* const* inputs, void* const* outputs) {
  const int64_t block_columns = std::min(chain.columns, kBlockElements);
  const int64_t block_rows = kBlockElements / block_columns;
  const int64_t blocks_across = (chain.columns + block_columns - 1) / block_columns;
  const int64_t blocks_down = (chain.rows + block_rows - 1) / block_rows;
  const int64_t block_cost = block_rows * block_columns * chain.cost;

  parallel_for(blocks_across * blocks_down, block_cost, [&](int64_t begin, int64_t end) {
    const Scratch<std::byte> temporaries(chain.temporaries * kTemporaryBytes);
    const ChainMemory memory = {.inputs = inputs, .outputs = outputs, .temporaries = temporaries.data()};
    for (int64_t index = begin; index < end; ++index) {
      const int64_t row = index / blocks_across * block_rows;
      const int64_t column = index % blocks_across * block_columns;
      const Block block = {.first_row = row,
                           .rows = std::min(block_rows, chain.rows - row),
                           .first_column = column,
                           .columns = std::min(block_columns, chain.columns - column)};
      run_block(chain, block, memory);
    }
  });
}

}  // namespace

void run_chain(const Chain& chain, const void* const* inputs, void* const* outputs) {
  if (chain.rows == 1 && chain.columns <= kShortRowElements && chain.temporaries <= kShortRowTemporaries) {
    run_short_row(chain, inputs, outputs);
  } else {
    run_blocks(chain, inputs, outputs);
  }
}

}  // namespace tapeflow::kernels
