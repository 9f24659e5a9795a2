#include "kernels/runtime/blas_turn.hpp"

#include <cblas.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <new>
#include <stdexcept>
#include <vector>

#include "kernels/runtime/address_space.hpp"
#include "kernels/runtime/fork_safe_mutex.hpp"

// How OpenBLAS's routines take the first free buffer of its table, which is mapped on first use and stays mapped.
extern "C" [[gnu::weak]] void* blas_memory_alloc(int purpose);
extern "C" [[gnu::weak]] void blas_memory_free(void* buffer);

namespace tapeflow::kernels {
namespace {

// A second buffer only adds speed, so it is not taken from a program that may need the room for its tensors.
constexpr size_t kRoomForAnotherBuffer = 4 * kBlasBufferBytes;

struct Turns {
  int held = 0;
  int waiting = 0;
  int mapped_buffers = 0;  // OpenBLAS has at least so many.
  int wanted_buffers = 0;  // The most threads that have asked at once since buffers were last mapped.
  std::condition_variable one_ended;
};

std::mutex& turns_mutex() { return fork_safe_mutex<Turns>(); }

// Never destroyed: products may run after main has ended.
Turns& turns() {
  static Turns* const instance = [] {
    // Other threads do not survive a fork, and never give their buffers back.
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

// Holds several buffers at once, so that OpenBLAS maps them now, just after the room for each was checked. No turn may
// be held. Gives how many there are.
int map_buffers(int mapped, int wanted) {
  if (blas_memory_alloc == nullptr) return has_room_for(wanted * kBlasBufferBytes) ? wanted : mapped;
  std::vector<void*> buffers;
  buffers.reserve(wanted);
  for (int count = 0; count < wanted; ++count) {
    if (count >= mapped && !has_room_for(count == 0 ? kBlasBufferBytes : kRoomForAnotherBuffer)) break;
    buffers.push_back(blas_memory_alloc(0));
  }
  for (void* buffer : buffers) blas_memory_free(buffer);
  return static_cast<int>(buffers.size());
}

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
  return all.held < max_blas_callers() && !address_space_is_limited();
}

}  // namespace

// The table has twice MAX_THREADS buffers, and at least 50. OpenBLAS's own workers may hold half of them.
int max_blas_callers() {
  static const int callers = [] {
    if (openblas_get_parallel() == OPENBLAS_SEQUENTIAL) return 1;
    const char* setting = std::strstr(openblas_get_config(), "MAX_THREADS=");
    return std::max(25, setting == nullptr ? 0 : std::atoi(std::strchr(setting, '=') + 1));
  }();
  return callers;
}

BlasTurn::BlasTurn() {
  Turns& all = turns();
  std::unique_lock lock(turns_mutex());
  all.wanted_buffers = std::clamp(all.held + all.waiting + 1, all.wanted_buffers, max_blas_callers());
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
