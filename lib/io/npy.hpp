// The npy format, which the members of an npz archive have too.
#pragma once

#include <string>

#include "lib/io/support/files.hpp"

namespace tapeflow::io {

/// Reads all of a stream that is known to have `size` bytes.
Tensor read_npy(ByteStream& stream, uint64_t size);

/// What stands before the tensor's elements.
std::string npy_header(const Tensor& tensor);

}  // namespace tapeflow::io
