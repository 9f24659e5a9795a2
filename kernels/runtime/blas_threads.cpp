#include "kernels/runtime/blas_threads.hpp"

#include <cblas.h>
#include <omp.h>
#include <sys/stat.h>

#include "kernels/runtime/address_space.hpp"
#include "kernels/runtime/blas_turn.hpp"
#include "kernels/runtime/fork_safe_mutex.hpp"

// How OpenBLAS ends its own pool before a fork. It starts the pool again when it next needs it.
extern "C" [[gnu::weak]] int blas_thread_shutdown_();
// Whether that pool is running, and how many of its threads a call may use.
extern "C" [[gnu::weak]] int blas_server_avail;
extern "C" [[gnu::weak]] int blas_cpu_number;

namespace tapeflow::kernels {
namespace {

bool has_pool() { return blas_thread_shutdown_ != nullptr && openblas_get_parallel() == OPENBLAS_THREAD; }

// A worker starts by mapping a buffer. If there is no room for it, the worker never ends, nor does a wait for it.
bool workers_may_be_stuck() {
  const int workers = openblas_get_num_threads() - 1;
  return workers > 0 && address_space_is_limited() && !has_room_for(workers * kBlasBufferBytes);
}

// When OpenBLAS is loaded its workers spin for about 0.1 s, though we give them nothing to do, and on a shared core
// that halves the speed of a short script. They can be ended safely if the process has no other thread that might use
// them.
[[gnu::constructor]] void end_idle_blas_workers() {
  if (!has_pool() || workers_may_be_stuck()) return;
  struct stat tasks {};
  if (stat("/proc/self/task", &tasks) != 0) return;
  const auto threads = static_cast<int>(tasks.st_nlink) - 2;  // The folder has a link for each, beside its own two.
  if (threads > 1 && threads == openblas_get_num_threads()) blas_thread_shutdown_();
}

// This runs before OpenBLAS's own destructor, which would wait for the workers.
[[gnu::destructor]] void abandon_stuck_blas_workers() {
  if (has_pool() && &blas_server_avail != nullptr && workers_may_be_stuck()) blas_server_avail = 0;
}

// openblas_set_num_threads would start a pool that has ended, and its workers would take the buffers of our turns.
void set_blas_threads(int count) {
  if (&blas_cpu_number != nullptr) {
    blas_cpu_number = count;
  } else {
    openblas_set_num_threads(count);
  }
}

// With its own pool, OpenBLAS has one setting for the whole process.
int guards = 0;
int host_threads = 1;

}  // namespace

SerialBlas::SerialBlas() {
  if (openblas_get_parallel() == OPENBLAS_OPENMP) {  // This build follows the calling thread's OpenMP setting.
    openmp_threads_ = omp_get_max_threads();
    omp_set_num_threads(1);
    return;
  }
  const std::lock_guard lock(fork_safe_mutex<SerialBlas>());
  if (guards++ > 0) return;
  host_threads = openblas_get_num_threads();
  if (host_threads != 1) set_blas_threads(1);
}

SerialBlas::~SerialBlas() {
  if (openmp_threads_ != 0) {
    omp_set_num_threads(openmp_threads_);
    return;
  }
  const std::lock_guard lock(fork_safe_mutex<SerialBlas>());
  if (--guards == 0 && host_threads != 1) set_blas_threads(host_threads);
}

}  // namespace tapeflow::kernels
