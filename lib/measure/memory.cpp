// The public functions for the pool's statistics. They refuse to be traced, since a trace would run them only once.
// They are here because the pool is in a lower layer, which cannot tell whether a trace is running.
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
