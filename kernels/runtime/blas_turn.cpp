#include "kernels/runtime/blas_turn.hpp"

#include <cblas.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <new>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "kernels/runtime/address_space.hpp"
#include "kernels/runtime/fork_safe_mutex.hpp"

// OpenBLAS's internal allocator, which gives each of its routines the first free buffer in a table. A buffer is mapped
// on its first use, and stays mapped when it is freed.
extern "C" [[gnu::weak]] void* blas_memory_alloc(int purpose);
extern "C" [[gnu::weak]] void blas_memory_free(void* buffer);

namespace tapeflow::kernels {
namespace {

// Buffers after the first only add speed, so they are mapped only if that leaves the program room for its tensors.
constexpr size_t kRoomForAnotherBuffer = 4 * kBlasBufferBytes;

// The state of the process's turns, guarded by turns_mutex().
struct Turns {
  int held = 0;
  int waiting = 0;
  int mapped_buffers = 0;  // A lower bound on the buffers that OpenBLAS has mapped.
  int wanted_buffers = 0;  // The most threads that have asked for a turn at once since buffers were last mapped.
  std::condition_variable one_ended;
};

std::mutex& turns_mutex() { return fork_safe_mutex<Turns>(); }

// The state is never destroyed, because products may run after main has returned.
Turns& turns() {
  static Turns* const instance = [] {
    // In a forked child the other threads are gone, and the buffers that they held are never freed.
    const auto forget_other_threads = [] {
      const int free_buffers = std::max(0, turns().mapped_buffers - turns().held);
      new (&turns()) Turns;
      turns().mapped_buffers = free_buffers;
    };
    pthread_atfork(nullptr, nullptr, forget_other_threads);
    return new Turns;
  }();
  return *instance;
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
  std::unique_lock lock(turns_mutex());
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
  const std::lock_guard lock(turns_mutex());
  --all.held;
  if (all.waiting > 0) all.one_ended.notify_one();
}

}  // namespace tapeflow::kernels
