// Sizes are rounded up to size classes, and freed blocks are kept in a free list for each class. Small blocks go to a
// thread-local cache, which needs no lock. Large ones, and those that overflow that cache, go to a shared cache.
#include "lib/core/pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <mutex>

#include "lib/core/errors/fail.hpp"
#include "lib/core/pool_stats.hpp"

namespace tapeflow {
namespace {

// A sanitizer can only see a use after free if the block is really freed.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kReuse = false;
#elif defined(__has_feature)
constexpr bool kHasAddressSanitizer = __has_feature(address_sanitizer);
constexpr bool kHasThreadSanitizer = __has_feature(thread_sanitizer);
constexpr bool kReuse = !kHasAddressSanitizer && !kHasThreadSanitizer;
#else
constexpr bool kReuse = true;
#endif

constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = 1024 * kKiB;
constexpr int64_t kThreadCacheBytes = 4 * kMiB;
constexpr int64_t kMaxThreadCachedBlock = 40 * kKiB;
// Within these bounds the shared cache may grow to twice the program's peak use, so that a training step which repeats
// takes no page faults.
constexpr int64_t kMinSharedCacheBytes = 64 * kMiB;
constexpr int64_t kMaxSharedCacheBytes = 1024 * kMiB;
// A thread adds its use to the shared counters only when it has changed by this much, so small tensors rarely lock.
constexpr int64_t kReportBytes = 64 * kKiB;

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

constexpr int kThreadClasses = size_class(kMaxThreadCachedBlock).index + 1;
constexpr int kSharedClasses = size_class(kMaxSharedCacheBytes).index + 1;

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

// The shared cache and the counters. `mutex` guards all the other members.
struct Shared {
  std::mutex mutex;
  FreeLists<kSharedClasses> free;
  std::vector<ThreadCache*> threads;
  int64_t live_bytes = 0;
  int64_t peak_bytes = 0;    // Since the last `reset_peak`.
  int64_t highest_peak = 0;  // Since the process started.

  void report(int64_t change) {
    live_bytes += change;
    peak_bytes = std::max(peak_bytes, live_bytes);
    highest_peak = std::max(highest_peak, live_bytes);
  }

  void collect(ThreadCache& cache) {
    const int64_t change = cache.unreported_bytes.get();
    cache.unreported_bytes.add(-change);
    report(change);
  }
};

// It is never destroyed, because static tensors are freed after main has returned.
Shared& shared() {
  static Shared* const instance = [] {
    // Holding the lock across a fork keeps the child from inheriting it from a thread that the child does not have.
    const auto lock = [] { shared().mutex.lock(); };
    const auto unlock = [] { shared().mutex.unlock(); };
    pthread_atfork(lock, unlock, unlock);
    return new Shared;
  }();
  return *instance;
}

// A plain pointer, so that the fast path has no check for initialisation. It is null until the thread first allocates,
// and again once the thread is exiting.
[[gnu::tls_model("initial-exec")]] constinit thread_local ThreadCache* this_thread = nullptr;

struct ThreadCacheOwner {
  ThreadCache cache;

  ThreadCacheOwner() {
    const std::lock_guard lock(shared().mutex);
    shared().threads.push_back(&cache);
    this_thread = &cache;
  }
  ~ThreadCacheOwner() {
    const std::lock_guard lock(shared().mutex);
    this_thread = nullptr;  // What the thread frees from now on goes to the shared cache.
    std::erase(shared().threads, &cache);
    shared().collect(cache);
    cache.free.clear();
  }
};

void start_thread_cache() {
  constinit thread_local bool started = false;
  if (started) return;
  started = true;
  // It is on the heap because `dlopen` has little room for the thread-local variables of this library.
  thread_local const auto owner = std::make_unique<ThreadCacheOwner>();
}

[[gnu::noinline]] void report_thread(ThreadCache& cache) {
  const std::lock_guard lock(shared().mutex);
  shared().collect(cache);
}

inline void count_on_thread(ThreadCache& cache, int64_t change) {
  cache.unreported_bytes.add(change);
  if (std::abs(cache.unreported_bytes.get()) >= kReportBytes) report_thread(cache);
}

[[gnu::noinline]] void* allocate_shared(SizeClass size) {
  start_thread_cache();
  Shared& all = shared();
  const std::lock_guard lock(all.mutex);
  void* block = all.free.pop(size);
  if (block == nullptr) block = std::aligned_alloc(pool::kAlignment, size.bytes);
  if (block == nullptr) {
    all.free.clear();
    block = std::aligned_alloc(pool::kAlignment, size.bytes);
  }
  if (block == nullptr) fail("out of memory: cannot allocate {} bytes", size.bytes);
  all.report(size.bytes);
  return block;
}

[[gnu::noinline]] void release_shared(void* block, SizeClass size) {
  Shared& all = shared();
  const std::lock_guard lock(all.mutex);
  all.report(-size.bytes);
  const int64_t limit = std::clamp(2 * all.highest_peak, kMinSharedCacheBytes, kMaxSharedCacheBytes);
  if (all.free.push(block, size, limit)) return;
  std::free(block);
  // If the block would fit in an empty cache, the cache is full of sizes that the program no longer asks for.
  if (size.bytes <= limit) all.free.clear();
}

}  // namespace

void* pool::allocate(size_t bytes) {
  const SizeClass size = size_class(bytes);
  ThreadCache* cache = this_thread;
  void* block = cache == nullptr ? nullptr : cache->free.pop(size);
  if (block == nullptr) return allocate_shared(size);
  count_on_thread(*cache, size.bytes);
  return block;
}

void pool::release(void* block, size_t bytes) noexcept {
  const SizeClass size = size_class(bytes);
  ThreadCache* cache = this_thread;
  if (cache != nullptr && cache->free.push(block, size, kThreadCacheBytes)) {
    count_on_thread(*cache, -size.bytes);
  } else {
    release_shared(block, size);
  }
}

MemoryStats pool::stats() {
  Shared& all = shared();
  const std::lock_guard lock(all.mutex);
  int64_t live = all.live_bytes;
  int64_t cached = all.free.bytes();
  for (const ThreadCache* cache : all.threads) {
    live += cache->unreported_bytes.get();
    cached += cache->free.bytes();
  }
  live = std::max<int64_t>(live, 0);  // The sum can be negative, since other threads change their counters meanwhile.
  return {.live_bytes = static_cast<size_t>(live),
          .peak_bytes = static_cast<size_t>(std::max(live, all.peak_bytes)),
          .cached_bytes = static_cast<size_t>(cached)};
}

void pool::reset_peak() {
  const std::lock_guard lock(shared().mutex);
  if (this_thread != nullptr) shared().collect(*this_thread);
  shared().peak_bytes = shared().live_bytes;
}

void pool::release_cached() {
  const std::lock_guard lock(shared().mutex);
  shared().free.clear();
  if (this_thread != nullptr) this_thread->free.clear();
}

}  // namespace tapeflow
