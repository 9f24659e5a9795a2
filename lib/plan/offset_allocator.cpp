#include "lib/plan/offset_allocator.hpp"

#include <iterator>

namespace tapeflow {

size_t OffsetAllocator::allocate(size_t bytes) {
  const auto best_fit = free_by_size_.lower_bound({bytes, 0});
  if (best_fit == free_by_size_.end()) return allocate_at_end(bytes);

  const auto [size, offset] = *best_fit;
  remove_free_range(offset);
  if (size > bytes) insert_free_range(offset + bytes, size - bytes);
  return offset;
}

void OffsetAllocator::release(size_t offset, size_t bytes) {
  size_t end = offset + bytes;
  if (free_by_offset_.contains(end)) end += remove_free_range(end);

  const size_t start = start_of_free_range_before(offset);
  if (start < offset) remove_free_range(start);
  insert_free_range(start, end - start);
}

size_t OffsetAllocator::allocate_at_end(size_t bytes) {
  const size_t offset = start_of_free_range_before(end_);
  if (offset < end_) remove_free_range(offset);
  end_ = offset + bytes;
  return offset;
}

size_t OffsetAllocator::start_of_free_range_before(size_t offset) const {
  const auto next = free_by_offset_.lower_bound(offset);
  if (next == free_by_offset_.begin()) return offset;
  const auto [start, size] = *std::prev(next);
  return start + size == offset ? start : offset;
}

void OffsetAllocator::insert_free_range(size_t offset, size_t bytes) {
  free_by_offset_.emplace(offset, bytes);
  free_by_size_.emplace(bytes, offset);
}

size_t OffsetAllocator::remove_free_range(size_t offset) {
  const size_t bytes = free_by_offset_.extract(offset).mapped();
  free_by_size_.erase({bytes, offset});
  return bytes;
}

}  // namespace tapeflow
