// The pool's side of tapeflow/measure/memory.hpp.
#pragma once

#include "tapeflow/measure/memory.hpp"

namespace tapeflow::pool {

MemoryStats stats();
void reset_peak();
void release_cached();

}  // namespace tapeflow::pool
