// Arrays as the binary formats store them.
#pragma once

#include <string_view>

#include "lib/io/support/files.hpp"
#include "lib/io/support/stored_type.hpp"
#include "tapeflow/io/io.hpp"

namespace tapeflow::io {

/// An array as a file's header declares it.
struct StoredArray {
  const StoredType* type;
  Shape shape;
  bool big_endian = false;

  /// The size of the elements in the file.
  uint64_t bytes() const { return shape.num_elements() * type->bytes; }
  /// Throws unless the elements take exactly the `available` bytes that the file has for them.
  void require_size(uint64_t available) const;
  /// Reads the elements into a new tensor. Call `require_size` or `check_unpacked_size` first, so that a false header
  /// cannot cause a huge allocation.
  Tensor read(ByteStream& stream) const;
  /// Reads the elements into `values`, which must have room for them as `type->dtype`. It allocates nothing.
  void read_into(ByteStream& stream, void* values) const;
};

/// Guards against decompression bombs. Throws if a deflated file of `file_size` bytes cannot hold `unpacked` bytes, or
/// if the options do not allow that many.
void check_unpacked_size(uint64_t unpacked, uint64_t file_size, const UnpackOptions& options);

/// The bytes of a concrete tensor's elements, which are little-endian. The view is valid while the tensor lives.
std::string_view bytes_of(const Tensor& tensor);

}  // namespace tapeflow::io
