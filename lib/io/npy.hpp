// Reading and writing the npy format, for npy files and for the members of npz archives.
#pragma once

#include <string>

#include "lib/io/support/files.hpp"

namespace tapeflow::io {

/// Reads an array that fills the whole stream, which has `size` bytes.
Tensor read_npy(ByteStream& stream, uint64_t size);

/// The bytes that precede the tensor's elements in an npy file.
std::string npy_header(const Tensor& tensor);

}  // namespace tapeflow::io
