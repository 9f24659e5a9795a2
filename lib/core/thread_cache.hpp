// The part of the pool that takes no lock: size classes, and each thread's free lists. It is in a header because making
// and freeing its result is a third of a small op's time, and calls would add much to that.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstdlib>

#include "lib/core/pool.hpp"

namespace tapeflow::pool {

// A sanitizer can only see a use after free if the block is really freed.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kReuse = false;
#elif defined(__has_feature)
inline constexpr bool kHasAddressSanitizer = __has_feature(address_sanitizer);
inline constexpr bool kHasThreadSanitizer = __has_feature(thread_sanitizer);
inline constexpr bool kReuse = !kHasAddressSanitizer && !kHasThreadSanitizer;
#else
inline constexpr bool kReuse = true;
#endif

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;
inline constexpr int64_t kThreadCacheBytes = 4 * kMiB;
inline constexpr int64_t kMaxThreadCachedBlock = 40 * kKiB;
// A thread adds its use to the shared counters only when it has changed by this much, so small tensors rarely lock.
inline constexpr int64_t kReportBytes = 64 * kKiB;

struct SizeClass {
  int index;
  int64_t bytes;
};

// Up to 1 KiB the classes are the multiples of 64. Above that there are eight classes to each power of two, which
// wastes at most an eighth. Both ranges round up to a multiple of some power of two, the `step`.
constexpr SizeClass size_class(size_t bytes) {
  constexpr int kSmallStepBits = 6;
  constexpr int kClassesPerDoubling = 8;
  constexpr int kLeadingBits = 4;  // The top four bits of a size are 8 to 15, and choose among those eight classes.

  const uint64_t last_byte = std::max<size_t>(bytes, 1) - 1;
  if (last_byte < kKiB) {
    const auto steps = static_cast<int64_t>(last_byte >> kSmallStepBits);
    return {.index = static_cast<int>(steps), .bytes = (steps + 1) << kSmallStepBits};
  }
  const int step_bits = static_cast<int>(std::bit_width(last_byte)) - kLeadingBits;
  const auto steps = static_cast<int64_t>(last_byte >> step_bits);
  const int doublings = step_bits - kSmallStepBits;
  return {.index = doublings * kClassesPerDoubling + static_cast<int>(steps), .bytes = (steps + 1) << step_bits};
}

inline constexpr int kThreadClasses = size_class(kMaxThreadCachedBlock).index + 1;

// A counter that any thread may read. Only one writes at a time, so `add` needs no atomic read-modify-write.
class Tally {
 public:
  int64_t get() const { return value_.load(std::memory_order_relaxed); }
  void add(int64_t change) { value_.store(get() + change, std::memory_order_relaxed); }

 private:
  std::atomic<int64_t> value_{0};
};

// A list of free blocks for each size class. Each block holds the pointer to the next in its first word.
template <int kClasses>
class FreeLists {
 public:
  int64_t bytes() const { return bytes_.get(); }

  /// Null if there is no block of that class.
  void* pop(SizeClass size) {
    if (size.index >= kClasses || heads_[size.index] == nullptr) return nullptr;
    bytes_.add(-size.bytes);
    void* block = heads_[size.index];
    heads_[size.index] = next_of(block);
    return block;
  }

  /// Takes the block and returns true, unless its class is too large or the total would exceed `limit` bytes.
  bool push(void* block, SizeClass size, int64_t limit) {
    if (!kReuse || size.index >= kClasses || bytes() + size.bytes > limit) return false;
    bytes_.add(size.bytes);
    next_of(block) = heads_[size.index];
    heads_[size.index] = block;
    return true;
  }

  /// Returns every block to the system.
  void clear() {
    for (void*& head : heads_) {
      while (head != nullptr) {
        void* block = head;
        head = next_of(block);
        std::free(block);
      }
    }
    bytes_.add(-bytes());
  }

 private:
  static void*& next_of(void* block) { return *static_cast<void**>(block); }

  void* heads_[kClasses] = {};
  Tally bytes_;
};

struct ThreadCache {
  FreeLists<kThreadClasses> free;
  Tally unreported_bytes;  // The change in live bytes that is not yet in the shared counters. It may be negative.
};

// A plain pointer, so that the fast path has no check for initialisation. It is null until the thread first allocates,
// and again once the thread is exiting.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local ThreadCache* this_thread = nullptr;

// These take the lock of the shared cache.
void* allocate_shared(SizeClass size);
void release_shared(void* block, SizeClass size);
void report_thread(ThreadCache& cache);

inline void count_on_thread(ThreadCache& cache, int64_t change) {
  cache.unreported_bytes.add(change);
  if (std::abs(cache.unreported_bytes.get()) >= kReportBytes) report_thread(cache);
}

/// The same as `allocate`.
inline void* allocate_inline(size_t bytes) {
  const SizeClass size = size_class(bytes);
  ThreadCache* cache = this_thread;
  void* block = cache == nullptr ? nullptr : cache->free.pop(size);
  if (block == nullptr) return allocate_shared(size);
  count_on_thread(*cache, size.bytes);
  return block;
}

/// The same as `release`.
inline void release_inline(void* block, size_t bytes) noexcept {
  const SizeClass size = size_class(bytes);
  ThreadCache* cache = this_thread;
  if (cache != nullptr && cache->free.push(block, size, kThreadCacheBytes)) {
    count_on_thread(*cache, -size.bytes);
  } else {
    release_shared(block, size);
  }
}

}  // namespace tapeflow::pool
