// Measuring the memory that tensors take, and releasing what is cached.
#pragma once

#include <cstddef>

#pragma GCC visibility push(default)
namespace tapeflow {

/// The bytes that the library's memory pool holds for the whole process, with each block rounded up as the pool
/// allocates it. Tapes and traced functions count too. Memory that `Tensor::borrow` views does not.
struct MemoryStats {
  size_t live_bytes = 0;    ///< The bytes in use now.
  size_t peak_bytes = 0;    ///< The most in use since `reset_peak_memory`, to within 64 KiB for each thread.
  size_t cached_bytes = 0;  ///< The bytes that are free, and kept for reuse.
};

/// Returns the current figures.
MemoryStats memory_stats();

/// Resets `peak_bytes` to the current `live_bytes`.
void reset_peak_memory();

/// Returns cached memory to the system: the cache that all threads share, and that of the calling thread.
void release_cached_memory();

}  // namespace tapeflow
#pragma GCC visibility pop
