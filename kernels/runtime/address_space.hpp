// Checks for free address space. OpenBLAS hangs when a mapping fails, so we check before calling it.
#pragma once

#include <cstddef>

namespace tapeflow::kernels {

/// Whether even a modest mapping can fail: under `ulimit -v` or `ulimit -d`, or if the system does not overcommit.
bool address_space_is_limited();

/// Whether a mapping of `bytes` bytes would succeed at this moment.
bool has_room_for(size_t bytes);

}  // namespace tapeflow::kernels
