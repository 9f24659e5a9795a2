// How much memory tensors take.
#pragma once

#include <cstddef>

#pragma GCC visibility push(default)
namespace tapeflow {

/// Bytes for the whole process, as rounded up by the pool. Tapes and plans count too; borrowed buffers do not.
struct MemoryStats {
  size_t live_bytes = 0;    ///< In use now.
  size_t peak_bytes = 0;    ///< The most in use since `reset_peak_memory`, to within 64 KiB for each thread.
  size_t cached_bytes = 0;  ///< Free, and kept for reuse.
};

/// The pool's figures at this moment.
MemoryStats memory_stats();

/// Resets `peak_bytes` to the present `live_bytes`.
void reset_peak_memory();

/// Returns cached memory to the system: the cache that all threads share, and that of the calling thread.
void release_cached_memory();

}  // namespace tapeflow
#pragma GCC visibility pop
