#include "tapeflow/measure/runtime.hpp"

#include <cblas.h>

#include "kernels/runtime/parallel.hpp"
#include "kernels/simd/simd.hpp"
#include "lib/core/errors/fail.hpp"
#include "lib/core/version.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/ops/state/host_state.hpp"

namespace tapeflow {

std::string version() { return TAPEFLOW_VERSION; }

int num_threads() {
  const int now = kernels::thread_limit();
  // The traced code may depend on the answer, so the trace is valid only as long as the answer stays the same.
  if (is_tracing()) this_context.tracer->guard([now] { return kernels::thread_limit() == now; });
  return now;
}

void set_num_threads(int count) {
  refuse_while_tracing("set_num_threads");
  if (count < 1 || count > kernels::kMaxThreads) {
    fail("set_num_threads: {} is not between 1 and {}", count, kernels::kMaxThreads);
  }
  kernels::set_thread_limit(count);
}

std::string simd_target() { return kernels::simd_target(); }

std::string blas_kernel() { return openblas_get_corename(); }

}  // namespace tapeflow
