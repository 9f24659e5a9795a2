// Arrays as the binary formats store them. The formats have more element types than a Tensor does.
#pragma once

#include <span>
#include <string_view>

#include "lib/io/support/files.hpp"
#include "tapeflow/io/io.hpp"

namespace tapeflow::io {

/// An element type that occurs in files.
struct StoredType {
  // The type's name in each format. It is empty, or zero, where the format lacks the type.
  std::string_view safetensors = {};
  std::string_view numpy = {};
  uint8_t idx = 0;

  size_t bytes;  // Of one element in the file.
  DType dtype;   // The dtype of the loaded tensor.
  // Converts `count` little-endian elements to `dtype`. It is null if they need no conversion.
  void (*widen)(const char* from, void* to, int64_t count) = nullptr;
};

/// Every type that can be loaded.
std::span<const StoredType> stored_types();

/// The type in which tensors of `dtype` are saved.
const StoredType& stored_type_of(DType dtype);

/// The type that a format calls `name`, as in `find_stored_type(&StoredType::idx, code)`, or null if there is none.
template <class Name>
const StoredType* find_stored_type(Name StoredType::*format, Name name) {
  if (name == Name{}) return nullptr;
  for (const StoredType& type : stored_types()) {
    if (type.*format == name) return &type;
  }
  return nullptr;
}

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
