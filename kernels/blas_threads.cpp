#include "kernels/blas_threads.hpp"

#include <cblas.h>
#include <omp.h>

#include "kernels/fork_safe_mutex.hpp"

namespace tapeflow::kernels {
namespace {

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

}  // namespace tapeflow::kernels
