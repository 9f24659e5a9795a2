// The public face of the pool. It is here because the pool lies below traces, which would run these only once.
#include "lib/core/pool_stats.hpp"
#include "lib/ops/state/host_state.hpp"

namespace tapeflow {

MemoryStats memory_stats() {
  refuse_while_tracing("memory_stats");
  return pool::stats();
}

void reset_peak_memory() {
  refuse_while_tracing("reset_peak_memory");
  pool::reset_peak();
}

void release_cached_memory() {
  refuse_while_tracing("release_cached_memory");
  pool::release_cached();
}

}  // namespace tapeflow
