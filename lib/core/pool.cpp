// Blocks are rounded up to size classes. Small ones are reused through a cache of the thread, without a lock, and the
// rest through a shared one.
#include "lib/core/pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <mutex>

#include "lib/core/errors/fail.hpp"
#include "lib/core/pool_stats.hpp"

namespace tapeflow {
namespace {

// A sanitizer can only see a use after free if the block is really freed.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kReuse = false;
#elif defined(__has_feature)
constexpr bool kSanitizers[] = {__has_feature(address_sanitizer), __has_feature(thread_sanitizer)};
constexpr bool kReuse = !kSanitizers[0] && !kSanitizers[1];
#else
constexpr bool kReuse = true;
#endif

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kThreadCacheBytes = 4 * kMiB;
// The shared cache may grow to the program's own peak, so that a steady step never faults, within these bounds.
constexpr int64_t kLeastSharedCache = 64 * kMiB;
constexpr int64_t kMostSharedCache = 1024 * kMiB;
// A thread reports its use in steps of this size, which keeps atomic writes off the path of small tensors.
constexpr int64_t kReportBytes = 64 * 1024;

struct SizeClass {
  int index;
  int64_t bytes;
};

// Multiples of 64 up to 1 KiB, then eight classes to each doubling, which wastes at most an eighth.
constexpr SizeClass size_class(size_t bytes) {
  const uint64_t last = std::max<size_t>(bytes, 1) - 1;
  if (last < 1024) return {static_cast<int>(last / 64), static_cast<int64_t>(last / 64 + 1) * 64};
  const int shift = static_cast<int>(std::bit_width(last)) - 4;
  const auto steps = static_cast<int64_t>(last >> shift);
  return {(shift - 6) * 8 + static_cast<int>(steps), (steps + 1) << shift};
}

constexpr int kThreadClasses = size_class(40 * 1024).index + 1;
constexpr int kSharedClasses = size_class(kMostSharedCache).index + 1;

// A counter that one thread writes and any may read.
class Tally {
 public:
  int64_t get() const { return value_.load(std::memory_order_relaxed); }
  void add(int64_t change) { value_.store(get() + change, std::memory_order_relaxed); }

 private:
  std::atomic<int64_t> value_{0};
};

// Free blocks by class, linked through their first word.
template <int kClasses>
class FreeLists {
 public:
  int64_t bytes() const { return bytes_.get(); }

  void* pop(SizeClass size) {
    if (size.index >= kClasses || heads_[size.index] == nullptr) return nullptr;
    bytes_.add(-size.bytes);
    return std::exchange(heads_[size.index], *static_cast<void**>(heads_[size.index]));
  }

  bool push(void* block, SizeClass size, int64_t limit) {
    if (!kReuse || size.index >= kClasses || bytes() + size.bytes > limit) return false;
    bytes_.add(size.bytes);
    *static_cast<void**>(block) = std::exchange(heads_[size.index], block);
    return true;
  }

  void clear() {
    for (void*& head : heads_) {
      while (head != nullptr) std::free(std::exchange(head, *static_cast<void**>(head)));
    }
    bytes_.add(-bytes());
  }

 private:
  void* heads_[kClasses] = {};
  Tally bytes_;
};

struct ThreadCache {
  FreeLists<kThreadClasses> free;
  Tally unreported_bytes;
};

struct Shared {
  std::mutex mutex;
  FreeLists<kSharedClasses> free;
  std::vector<ThreadCache*> threads;
  int64_t live_bytes = 0;
  int64_t peak_bytes = 0;
  int64_t highest_peak = 0;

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

// Never destroyed: static tensors are freed after main has ended.
Shared& shared() {
  static Shared* const instance = [] {
    const auto unlock = [] { shared().mutex.unlock(); };
    pthread_atfork([] { shared().mutex.lock(); }, unlock, unlock);
    return new Shared;
  }();
  return *instance;
}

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
  if (std::exchange(started, true)) return;
  thread_local ThreadCacheOwner owner;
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
  const int64_t limit = std::clamp(2 * all.highest_peak, kLeastSharedCache, kMostSharedCache);
  if (all.free.push(block, size, limit)) return;
  std::free(block);
  if (size.bytes <= limit) all.free.clear();  // It is full of sizes that the program has moved on from.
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
  if (cache == nullptr || !cache->free.push(block, size, kThreadCacheBytes)) return release_shared(block, size);
  count_on_thread(*cache, -size.bytes);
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
  live = std::max<int64_t>(live, 0);  // Other threads' counters are read while they change.
  return {static_cast<size_t>(live), static_cast<size_t>(std::max(live, all.peak_bytes)), static_cast<size_t>(cached)};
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
