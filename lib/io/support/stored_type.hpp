// The element types of the binary formats, which have more of them than a Tensor does.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "tapeflow/dtype.hpp"

namespace tapeflow::io {

/// An element type that occurs in files.
struct StoredType {
  // The type's name in each format. It is empty, or zero, where the format lacks the type.
  std::string_view safetensors = {};
  std::string_view numpy = {};
  uint8_t idx = 0;
  int64_t onnx = 0;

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

}  // namespace tapeflow::io
