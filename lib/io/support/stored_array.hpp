// Arrays as the binary formats store them, with more element types than a Tensor has.
#pragma once

#include <span>
#include <string_view>

#include "lib/io/support/files.hpp"
#include "tapeflow/io/io.hpp"

namespace tapeflow::io {

/// An element type of the formats.
struct StoredType {
  std::string_view safetensors;  // What each format calls it; empty or zero if it has no such type.
  std::string_view numpy;
  uint8_t idx;
  size_t bytes;
  DType dtype;                                               // What it loads as.
  void (*widen)(const char* from, void* to, int64_t count);  // Null if the bytes are already those of `dtype`.
};

std::span<const StoredType> stored_types();

/// The type in which a dtype is saved.
const StoredType& stored_type_of(DType dtype);

/// The type that a format calls `name`, or null.
template <class Name>
const StoredType* find_stored_type(Name StoredType::*format, Name name) {
  for (const StoredType& type : stored_types()) {
    if (name != Name{} && type.*format == name) return &type;
  }
  return nullptr;
}

/// What a header declares.
struct StoredArray {
  const StoredType* type;
  Shape shape;
  bool big_endian = false;

  uint64_t bytes() const { return shape.num_elements() * type->bytes; }
  /// Throws unless it takes exactly the bytes that the file has for it.
  void require_size(uint64_t available) const;
  /// Allocates, so the size must have been checked.
  Tensor read(ByteStream& stream) const;
  /// The same into memory that has room for the values as `type->dtype`. It allocates nothing.
  void read_into(ByteStream& stream, void* values) const;
};

/// Throws if a compressed file cannot hold so many bytes, or if they are more than the options allow.
void check_unpacked_size(uint64_t unpacked, uint64_t file_size, const UnpackOptions& options);

/// A concrete tensor's elements, which are little-endian.
std::string_view bytes_of(const Tensor& tensor);

}  // namespace tapeflow::io
