#include "tapeflow/measure/runtime.hpp"

#include <cblas.h>

#include "kernels/runtime/parallel.hpp"
#include "kernels/simd/simd.hpp"
#include "lib/core/version.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/ops/state/host_state.hpp"
#include "tapeflow/error.hpp"

namespace tapeflow {

std::string version() { return TAPEFLOW_VERSION; }

int num_threads() {
  const int now = kernels::thread_limit();
  if (is_tracing()) this_context.tracer->guard([now] { return kernels::thread_limit() == now; });
  return now;
}

void set_num_threads(int count) {
  refuse_while_tracing("set_num_threads");
  if (count < 1 || count > kernels::kMaxThreads) {
    throw Error("set_num_threads: " + std::to_string(count) + " is not between 1 and " +
                std::to_string(kernels::kMaxThreads));
  }
  kernels::set_thread_limit(count);
}

std::string simd_target() { return kernels::simd_target(); }

std::string blas_kernel() { return openblas_get_corename(); }

}  // namespace tapeflow
