// A prefetch hint for loops that read several rows at once, a pattern that the CPU's own prefetcher follows poorly.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// The values are those of the last argument of __builtin_prefetch.
enum class Cache { l2 = 2, l1 = 3 };

/// Prefetches the cache line that lies `bytes` after `address`. It may be past the end of the array, which is why the
/// address is computed as an integer.
template <Cache kCache = Cache::l1>
[[gnu::always_inline]] inline void prefetch_ahead(const void* address, int64_t bytes = 4096) {
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + static_cast<uintptr_t>(bytes)),
      /*for_writing*/ 0, static_cast<int>(kCache));
}

}  // namespace tapeflow::kernels
