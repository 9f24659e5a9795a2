// The pool's side of tapeflow/memory.hpp.
#pragma once

#include "tapeflow/memory.hpp"

namespace tapeflow::pool {

MemoryStats stats();
void reset_peak();
void release_cached();

}  // namespace tapeflow::pool
