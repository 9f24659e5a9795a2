#include "lib/io/csv/row_store.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace tapeflow::io {

void prefer_huge_pages(double* values, size_t count) {
  constexpr size_t kLeastBytes = 4 << 20;
  const size_t bytes = count * sizeof(double);
  if (bytes < kLeastBytes) return;
  const size_t page_bytes = sysconf(_SC_PAGESIZE);
  const size_t skipped = page_bytes - reinterpret_cast<uintptr_t>(values) % page_bytes;
  madvise(reinterpret_cast<char*>(values) + skipped, bytes - skipped - page_bytes, MADV_HUGEPAGE);  // Only a hint.
}

void RowStore::add_block(size_t least_rows, size_t width) {
  constexpr size_t kFullBlockBytes = 64 << 20;  // Beyond 32 MiB, glibc always gives a block back to the system.
  const size_t rows_of_full_block = kFullBlockBytes / sizeof(double) / (width + 1) + 1;
  width_ = width;
  last_capacity_ = std::max(least_rows, std::min(size_ + 1, rows_of_full_block));
  blocks_.push_back({.values = std::make_unique_for_overwrite<double[]>(last_capacity_ * width)});
  prefer_huge_pages(blocks_.back().values.get(), last_capacity_ * width);
}

}  // namespace tapeflow::io
