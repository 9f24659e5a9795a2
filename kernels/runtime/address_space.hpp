// Asking for address space ahead of libraries that hang or exit when it is refused.
#pragma once

#include <cstddef>

namespace tapeflow::kernels {

/// Whether a mapping of modest size can be refused: under `ulimit -v` or `-d`, or if the system does not overcommit.
bool address_space_is_limited();

/// Whether so many more bytes can be mapped at this moment.
bool has_room_for(size_t bytes);

}  // namespace tapeflow::kernels
