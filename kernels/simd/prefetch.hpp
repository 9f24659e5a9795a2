// A hint for loops that sweep memory several rows at once, which the CPU's own prefetcher follows poorly.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// Asks for the cache line that lies `bytes` after `address`. There need not be any memory there.
[[gnu::always_inline]] inline void prefetch_ahead(const void* address, int64_t bytes = 4096) {
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + static_cast<uintptr_t>(bytes)));
}

}  // namespace tapeflow::kernels
