// Looking at memory that may hold no object.
#pragma once

#include <cstddef>

namespace tapeflow {

/// Copies bytes through the kernel, so a bad address gives false and not a crash. They may be anything.
bool peek(const void* address, void* copy, size_t bytes);

}  // namespace tapeflow
