#include "kernels/blas_threads.hpp"

#include <cblas.h>
#include <omp.h>
#include <semaphore.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "kernels/fork_safe_mutex.hpp"

// How OpenBLAS ends its own pool before a fork. It starts the pool again when it next needs it.
extern "C" [[gnu::weak]] int blas_thread_shutdown_();

namespace tapeflow::kernels {
namespace {

// When OpenBLAS is loaded its workers spin for about 0.1 s, though we give them nothing to do, and on a shared core
// that halves the speed of a short script. They can be ended safely if the process has no other thread that might use
// them.
[[gnu::constructor]] void end_idle_blas_workers() {
  if (blas_thread_shutdown_ == nullptr || openblas_get_parallel() != OPENBLAS_THREAD) return;
  struct stat tasks {};
  if (stat("/proc/self/task", &tasks) != 0) return;
  const auto threads = static_cast<int>(tasks.st_nlink) - 2;  // The folder has a link for each, beside its own two.
  if (threads > 1 && threads == openblas_get_num_threads()) blas_thread_shutdown_();
}

// With its own pool, OpenBLAS has one setting for the whole process.
int guards = 0;
int host_threads = 1;

sem_t& free_turns() {
  static sem_t turns;
  [[maybe_unused]] static const int registered = [] {
    const auto free_all = [] { sem_init(&turns, /*pshared=*/0, max_blas_callers()); };
    free_all();
    return pthread_atfork(nullptr, nullptr, free_all);  // The threads that hold turns do not survive a fork.
  }();
  return turns;
}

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
  if (host_threads != 1) openblas_set_num_threads(1);
}

SerialBlas::~SerialBlas() {
  if (openmp_threads_ != 0) {
    omp_set_num_threads(openmp_threads_);
    return;
  }
  const std::lock_guard lock(fork_safe_mutex<SerialBlas>());
  if (--guards == 0 && host_threads != 1) openblas_set_num_threads(host_threads);
}

// The table has twice MAX_THREADS buffers, and at least 50. OpenBLAS's own workers may hold half of them.
int max_blas_callers() {
  static const int callers = [] {
    const char* setting = std::strstr(openblas_get_config(), "MAX_THREADS=");  // A serial build has none.
    return std::max(25, setting == nullptr ? 0 : std::atoi(std::strchr(setting, '=') + 1));
  }();
  return callers;
}

BlasTurn::BlasTurn() {
  while (sem_wait(&free_turns()) != 0) continue;  // A signal ends the wait early.
}

BlasTurn::~BlasTurn() { sem_post(&free_turns()); }

}  // namespace tapeflow::kernels
