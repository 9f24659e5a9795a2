#include "kernels/elementwise/chain.hpp"

#include <algorithm>
#include <cstddef>

#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

using Source = Chain::Operand::Source;

// Long enough that calling a loop costs a tenth of an addition, and short enough that six floats' blocks fit in L1.
constexpr int64_t kBlockElements = 1024;
constexpr int64_t kTemporaryBytes = kBlockElements * sizeof(double) + 64;

/// Whole rows, or part of one row, so that its elements are always contiguous.
struct Block {
  int64_t first_row;
  int64_t rows;
  int64_t first_column;
  int64_t columns;
};

struct Memory {
  const void* const* inputs;
  void* const* outputs;
  std::byte* temporaries;
};

LoopInput locate(const Chain& chain, const Chain::Operand& operand, const Block& block, const Memory& memory) {
  if (operand.source == Source::temporary)
    return {memory.temporaries + operand.index * kTemporaryBytes, block.columns, false};
  const void* base = operand.source == Source::input ? memory.inputs[operand.index] : memory.outputs[operand.index];
  const int64_t row_length = operand.varies_by_column ? chain.columns : 1;
  const int64_t row_stride = operand.varies_by_row ? row_length : 0;
  const int64_t first = block.first_row * row_stride + (operand.varies_by_column ? block.first_column : 0);
  return {static_cast<const std::byte*>(base) + first * operand.item_bytes, row_stride, !operand.varies_by_column};
}

void run_block(const Chain& chain, const Block& block, const Memory& memory) {
  for (const Chain::Link& link : chain.links) {
    LoopInput inputs[kMaxLoopInputs];
    bool flat = true;  // One long row has one tail, where short rows have one each.
    for (size_t i = 0; i < link.inputs.size(); ++i) {
      inputs[i] = locate(chain, link.inputs[i], block, memory);
      flat = flat && link.inputs[i].varies_by_row == link.inputs[i].varies_by_column;
    }
    void* out = const_cast<void*>(locate(chain, link.output, block, memory).data);
    link.loop(inputs, out, block.columns, flat ? 1 : block.rows, flat ? block.rows * block.columns : block.columns);
  }
}

}  // namespace

void run_chain(const Chain& chain, const void* const* inputs, void* const* outputs) {
  const int64_t block_columns = std::min(chain.columns, kBlockElements);
  const int64_t block_rows = kBlockElements / block_columns;
  const int64_t across = (chain.columns + block_columns - 1) / block_columns;
  const int64_t down = (chain.rows + block_rows - 1) / block_rows;
  parallel_for(across * down, block_rows * block_columns * chain.cost, [&](int64_t begin, int64_t end) {
    const Scratch<std::byte> temporaries(chain.temporaries * kTemporaryBytes);
    for (int64_t index = begin; index < end; ++index) {
      const int64_t row = index / across * block_rows;
      const int64_t column = index % across * block_columns;
      run_block(chain,
                {row, std::min(block_rows, chain.rows - row), column, std::min(block_columns, chain.columns - column)},
                {inputs, outputs, temporaries.data()});
    }
  });
}

}  // namespace tapeflow::kernels
