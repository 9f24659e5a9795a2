// Sizes are rounded up to size classes, and freed blocks are kept in a free list for each class. Small blocks go to a
// thread-local cache, which needs no lock. Large ones, and those that overflow that cache, go to a shared cache.
#include "lib/core/pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <mutex>

#include "lib/core/errors/fail.hpp"
#include "lib/core/pool_stats.hpp"
#include "lib/core/thread_cache.hpp"

namespace tapeflow::pool {
namespace {

// Within these bounds the shared cache may grow to twice the program's peak use, so that a training step which repeats
// takes no page faults.
constexpr int64_t kMinSharedCacheBytes = 64 * kMiB;
constexpr int64_t kMaxSharedCacheBytes = 1024 * kMiB;
constexpr int kSharedClasses = size_class(kMaxSharedCacheBytes).index + 1;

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

}  // namespace

void report_thread(ThreadCache& cache) {
  const std::lock_guard lock(shared().mutex);
  shared().collect(cache);
}

void* allocate_shared(SizeClass size) {
  start_thread_cache();
  Shared& all = shared();
  const std::lock_guard lock(all.mutex);
  void* block = all.free.pop(size);
  if (block == nullptr) block = std::aligned_alloc(kAlignment, size.bytes);
  if (block == nullptr) {
    all.free.clear();
    block = std::aligned_alloc(kAlignment, size.bytes);
  }
  if (block == nullptr) fail("out of memory: cannot allocate {} bytes", size.bytes);
  all.report(size.bytes);
  return block;
}

void release_shared(void* block, SizeClass size) {
  Shared& all = shared();
  const std::lock_guard lock(all.mutex);
  all.report(-size.bytes);
  const int64_t limit = std::clamp(2 * all.highest_peak, kMinSharedCacheBytes, kMaxSharedCacheBytes);
  if (all.free.push(block, size, limit)) return;
  std::free(block);
  // If the block would fit in an empty cache, the cache is full of sizes that the program no longer asks for.
  if (size.bytes <= limit) all.free.clear();
}

void* allocate(size_t bytes) { return allocate_inline(bytes); }

void release(void* block, size_t bytes) noexcept { release_inline(block, bytes); }

MemoryStats stats() {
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

void reset_peak() {
  const std::lock_guard lock(shared().mutex);
  if (this_thread != nullptr) shared().collect(*this_thread);
  shared().peak_bytes = shared().live_bytes;
}

void release_cached() {
  const std::lock_guard lock(shared().mutex);
  shared().free.clear();
  if (this_thread != nullptr) this_thread->free.clear();
}

}  // namespace tapeflow::pool
