#include "kernels/runtime/blas_threads.hpp"

#include <cblas.h>
#include <sys/stat.h>

#include "kernels/runtime/address_space.hpp"
#include "kernels/runtime/blas_turn.hpp"
#include "kernels/runtime/fork_safe_mutex.hpp"

// Internals of OpenBLAS's thread pool. They are weak, because builds without a pool lack them.

// Stops the pool, as OpenBLAS does before a fork. OpenBLAS restarts the pool when it next needs it.
extern "C" [[gnu::weak]] int blas_thread_shutdown_();
// Whether the pool is running.
extern "C" [[gnu::weak]] int blas_server_avail;
// How many of the pool's threads one call may use.
extern "C" [[gnu::weak]] int blas_cpu_number;

// An OpenBLAS that is built on OpenMP brings these with it.
extern "C" [[gnu::weak]] int omp_get_max_threads();
extern "C" [[gnu::weak]] void omp_set_num_threads(int count);

namespace tapeflow::kernels {
namespace {

bool blas_has_pool() { return blas_thread_shutdown_ != nullptr && openblas_get_parallel() == OPENBLAS_THREAD; }

// An OpenBLAS worker starts by mapping a buffer, and retries for ever if that fails. Joining such a worker would hang.
bool workers_may_be_stuck() {
  const int workers = openblas_get_num_threads() - 1;
  return workers > 0 && address_space_is_limited() && !has_room_for(workers * kBlasBufferBytes);
}

// Returns 0 if /proc is not available.
int threads_in_process() {
  struct stat tasks {};
  if (stat("/proc/self/task", &tasks) != 0) return 0;
  constexpr int kLinksOfEmptyFolder = 2;  // Each thread's subfolder adds one.
  return static_cast<int>(tasks.st_nlink) - kLinksOfEmptyFolder;
}

// When OpenBLAS is loaded its workers spin for about 0.1 s, though we give them nothing to do, and on a shared core
// that halves the speed of a short script. Stopping them is safe only if the process has no other thread, since
// that thread might be using them.
[[gnu::constructor]] void stop_idle_blas_workers() {
  if (!blas_has_pool() || workers_may_be_stuck()) return;
  const int threads = threads_in_process();
  if (threads > 1 && threads == openblas_get_num_threads()) blas_thread_shutdown_();
}

// Runs before OpenBLAS's own destructor, and keeps it from joining the workers by marking the pool as stopped.
[[gnu::destructor]] void abandon_stuck_blas_workers() {
  if (blas_has_pool() && &blas_server_avail != nullptr && workers_may_be_stuck()) blas_server_avail = 0;
}

// Avoids openblas_set_num_threads where possible. That function restarts a stopped pool, whose workers would then take
// the buffers that BlasTurn has reserved for our threads.
void set_blas_threads(int count) {
  if (&blas_cpu_number != nullptr) {
    blas_cpu_number = count;
  } else {
    openblas_set_num_threads(count);
  }
}

// Unless it is built on OpenMP, OpenBLAS has one thread count for the whole process. The first guard saves it and the
// last restores it. Both variables are guarded by fork_safe_mutex<SerialBlas>().
int live_guards = 0;
int host_threads = 1;

}  // namespace

SerialBlas::SerialBlas() {
  if (openblas_get_parallel() == OPENBLAS_OPENMP) {  // This build follows the calling thread's OpenMP setting.
    openmp_threads_ = omp_get_max_threads();
    omp_set_num_threads(1);
    return;
  }
  const std::lock_guard lock(fork_safe_mutex<SerialBlas>());
  ++live_guards;
  if (live_guards > 1) return;
  host_threads = openblas_get_num_threads();
  if (host_threads != 1) set_blas_threads(1);
}

SerialBlas::~SerialBlas() {
  if (openmp_threads_ != 0) {
    omp_set_num_threads(openmp_threads_);
    return;
  }
  const std::lock_guard lock(fork_safe_mutex<SerialBlas>());
  --live_guards;
  if (live_guards == 0 && host_threads != 1) set_blas_threads(host_threads);
}

}  // namespace tapeflow::kernels
