// Placing buffers in one block of memory, whose size is not fixed until all of them have been placed.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <utility>

#include "lib/core/pool.hpp"

namespace tapeflow {

/// `bytes`, rounded up to a multiple of `alignment`. The default is the size of a cache line.
constexpr size_t aligned_size(size_t bytes, size_t alignment = pool::kAlignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

/// Appends a buffer of `bytes` to a block whose size so far is `total`, and returns the buffer's offset.
inline size_t append_aligned(size_t& total, size_t bytes, size_t alignment = pool::kAlignment) {
  const size_t offset = total;
  total += aligned_size(bytes, alignment);
  return offset;
}

/// A best-fit allocator that merges adjacent free ranges, and grows the arena when none is large enough.
class OffsetAllocator {
 public:
  size_t allocate(size_t bytes);
  void release(size_t offset, size_t bytes);

  /// The size that the arena needs for everything that was ever allocated.
  size_t arena_bytes() const { return end_; }

 private:
  size_t allocate_at_end(size_t bytes);
  /// The start of the free range that ends at `offset`, or `offset` itself if there is none.
  size_t start_of_free_range_before(size_t offset) const;
  void insert_free_range(size_t offset, size_t bytes);
  /// Returns the size of the range.
  size_t remove_free_range(size_t offset);

  std::map<size_t, size_t> free_by_offset_;           // From offset to size.
  std::set<std::pair<size_t, size_t>> free_by_size_;  // The same ranges, as pairs of size and offset.
  size_t end_ = 0;
};

}  // namespace tapeflow
