// A prefetch hint for loops that read several rows at once, a pattern that the CPU's own prefetcher follows poorly.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// Prefetches the cache line that lies `bytes` after `address`. It may be past the end of the array, which is why the
/// address is computed as an integer.
[[gnu::always_inline]] inline void prefetch_ahead(const void* address, int64_t bytes = 4096) {
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + static_cast<uintptr_t>(bytes)));
}

}  // namespace tapeflow::kernels
