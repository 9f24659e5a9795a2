// The ops that ship with the library.
#pragma once

#include <vector>

#include "lib/dispatch/op_access.hpp"

namespace tapeflow {

/// One list of ops for each family.
std::vector<OpList> built_in_families();

}  // namespace tapeflow
