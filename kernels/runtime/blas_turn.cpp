#include "kernels/runtime/blas_turn.hpp"

#include <cblas.h>
#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <new>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "kernels/runtime/address_space.hpp"

// OpenBLAS's internal allocator, which gives each of its routines the first free buffer in a table. A buffer is mapped
// on its first use, and stays mapped when it is freed.
extern "C" [[gnu::weak]] void* blas_memory_alloc(int purpose);
extern "C" [[gnu::weak]] void blas_memory_free(void* buffer);

namespace tapeflow::kernels {
namespace {

// Buffers after the first only add speed, so they are mapped only if that leaves the program room for its tensors.
constexpr size_t kRoomForAnotherBuffer = 4 * kBlasBufferBytes;

// The state of the process's turns, guarded by its mutex.
struct Turns {
  std::mutex mutex;
  int forks = 0;  // The threads that are waiting to fork.
  int held = 0;
  int waiting = 0;
  int mapped_buffers = 0;  // A lower bound on the buffers that OpenBLAS has mapped.
  int wanted_buffers = 0;  // The most threads that have asked for a turn at once since buffers were last mapped.
  std::condition_variable one_ended;
};

// The state is never destroyed, because products may run after main has returned.
constinit Turns* the_turns = nullptr;

// A thread inside OpenBLAS may hold its allocator's lock, which a child would inherit locked. So a fork waits until no
// turn is held, and lets none begin.
void before_fork() {
  std::unique_lock lock(the_turns->mutex);
  ++the_turns->forks;
  the_turns->one_ended.wait(lock, [] { return the_turns->held == 0; });
  lock.release();
}

void after_fork_in_parent() {
  --the_turns->forks;
  the_turns->one_ended.notify_all();
  the_turns->mutex.unlock();
}

// The threads that were waiting do not exist here.
void after_fork_in_child() {
  const int mapped_buffers = the_turns->mapped_buffers;
  new (the_turns) Turns;
  the_turns->mapped_buffers = mapped_buffers;
}

Turns& turns() {
  static constinit std::once_flag made;  // For the same reason as in fork_safe_mutex.hpp.
  std::call_once(made, [] {
    the_turns = new Turns;
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  });
  return *the_turns;
}

// Makes OpenBLAS map up to `wanted` buffers now, each just after checking that there is room for it, by allocating them
// all at once. Returns how many are mapped afterwards. No thread may hold a turn meanwhile.
int map_buffers(int mapped, int wanted) {
  if (blas_memory_alloc == nullptr) return has_room_for(wanted * kBlasBufferBytes) ? wanted : mapped;

  std::vector<void*> buffers;
  buffers.reserve(wanted);
  for (int count = 0; count < wanted; ++count) {
    const size_t room_needed = count == 0 ? kBlasBufferBytes : kRoomForAnotherBuffer;
    if (count >= mapped && !has_room_for(room_needed)) break;
    buffers.push_back(blas_memory_alloc(/*purpose=*/0));
  }
  for (void* buffer : buffers) blas_memory_free(buffer);
  return static_cast<int>(buffers.size());
}

// Whether the calling thread may take a turn now. If no turn is held, it first maps the buffers that are wanted.
bool may_enter(Turns& all) {
  if (all.forks > 0) return false;
  if (all.held == 0 && all.wanted_buffers > all.mapped_buffers) {
    all.mapped_buffers = map_buffers(all.mapped_buffers, all.wanted_buffers);
    if (all.mapped_buffers > 0) all.wanted_buffers = all.mapped_buffers;
    all.one_ended.notify_all();
  }

  if (all.held < all.mapped_buffers) return true;
  if (all.held == 0) {
    throw std::length_error("out of memory: OpenBLAS needs 128 MiB of address space for its buffer; raise `ulimit -v`");
  }
  // Without a limit on the address space, OpenBLAS can safely map another buffer itself.
  return all.held < max_blas_callers() && !address_space_is_limited();
}

// The MAX_THREADS with which OpenBLAS was built, or 0 if its configuration string does not say.
int configured_max_threads() {
  constexpr std::string_view kKey = "MAX_THREADS=";
  const char* setting = std::strstr(openblas_get_config(), kKey.data());
  return setting == nullptr ? 0 : std::atoi(setting + kKey.size());
}

}  // namespace

int max_blas_callers() {
  // The table has 2 * MAX_THREADS buffers, and at least 50. OpenBLAS's own workers may hold half of them.
  constexpr int kHalfOfSmallestTable = 25;
  static const int callers =
      openblas_get_parallel() == OPENBLAS_SEQUENTIAL ? 1 : std::max(kHalfOfSmallestTable, configured_max_threads());
  return callers;
}

BlasTurn::BlasTurn() {
  Turns& all = turns();
  std::unique_lock lock(all.mutex);
  const int asking = all.held + all.waiting + 1;
  all.wanted_buffers = std::clamp(asking, all.wanted_buffers, max_blas_callers());
  while (!may_enter(all)) {
    ++all.waiting;
    all.one_ended.wait(lock);
    --all.waiting;
  }
  ++all.held;
}

BlasTurn::~BlasTurn() {
  Turns& all = turns();
  const std::lock_guard lock(all.mutex);
  --all.held;
  if (all.forks > 0) {
    all.one_ended.notify_all();
  } else if (all.waiting > 0) {
    all.one_ended.notify_one();
  }
}

}  // namespace tapeflow::kernels
