// The pool's counters and caches, which tapeflow/measure/memory.hpp exposes to users.
#pragma once

#include "tapeflow/measure/memory.hpp"

namespace tapeflow::pool {

MemoryStats stats();
void reset_peak();
void release_cached();

}  // namespace tapeflow::pool
