// Reading memory that may have been freed, or that was never a valid address.
//
// It is the last resort for objects that carry neither an Anchor nor a Tensor, and so report nothing, such as a vector:
//
//   auto f = tf::function([&] { return tf::add_n(list); });
//   list.swap(other);  // No Tensor object changes; only the pointer inside `list` does.
//
// The library remembers where such an object was, and later reads those bytes to compare them with what it saw before.
#pragma once

#include <cstddef>

namespace tapeflow {

/// Copies `bytes` bytes from `address` with a system call, so that an unmapped address gives false rather than a crash.
/// Success does not mean that the object is alive: the bytes may be those of anything that took its place.
bool peek(const void* address, void* copy, size_t bytes);

}  // namespace tapeflow
