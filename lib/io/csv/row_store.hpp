// Holding a table's values while it is read.
#pragma once

#include <memory>
#include <vector>

#include "kernels/runtime/parallel.hpp"

namespace tapeflow::io {

/// Faulting in small pages takes a quarter of the time of reading a large file.
void prefer_huge_pages(double* values, size_t count);

/// Rows of values, whose number is not known in advance. They lie in blocks that are freed one by one while they are
/// copied out, so that the table is never in memory twice.
class RowStore {
 public:
  size_t size() const { return size_; }

  /// Where to write the next rows, which count only after `keep`. Every row must have the same width.
  double* room_for(size_t rows, size_t width) {
    if (blocks_.empty() || blocks_.back().rows + rows > last_capacity_) add_block(rows, width);
    return blocks_.back().values.get() + width * blocks_.back().rows;
  }

  void keep(size_t rows) {
    blocks_.back().rows += rows;
    size_ += rows;
  }

  /// Calls `visit(index, values)` for each row, in parallel, and frees the rows.
  template <class Visit>
  void drain(const Visit& visit) {
    constexpr int64_t kCostPerValue = 8;
    size_t rows_above = 0;
    for (Block& block : blocks_) {
      kernels::parallel_for(block.rows, kCostPerValue * width_, [&](size_t begin, size_t end) {
        for (size_t row = begin; row < end; ++row) visit(rows_above + row, block.values.get() + row * width_);
      });
      rows_above += block.rows;
      block.values.reset();
    }
  }

 private:
  struct Block {
    std::unique_ptr<double[]> values;
    size_t rows = 0;
  };

  void add_block(size_t least_rows, size_t width);

  std::vector<Block> blocks_;
  size_t last_capacity_ = 0;
  size_t width_ = 0;
  size_t size_ = 0;
};

}  // namespace tapeflow::io
