// The numbers that the ONNX format gives to its types, and its limits.
#pragma once

#include <cstdint>
#include <string_view>

#include "tapeflow/dtype.hpp"

namespace tapeflow::onnx {

/// Protobuf's own limit on a message. Larger models keep their weights in external files.
inline constexpr uint64_t kMaxFileBytes = (uint64_t{2} << 30) - 1;

/// The producer that `save_onnx` names. In its files the floating initializers are exactly the variables.
inline constexpr std::string_view kProducer = "tapeflow";

/// The kinds of attributes that the library reads and writes.
enum class AttributeKind : uint8_t {
  real = 1,
  integer = 2,
  text = 3,
  tensor = 4,
  graph = 5,
  reals = 6,
  integers = 7,
  texts = 8,
};

/// The element type in which tensors of `dtype` are stored.
constexpr int element_type_of(DType dtype) {
  switch (dtype) {
    case float32:
      return 1;
    case uint8:
      return 2;
    case int32:
      return 6;
    case int64:
      return 7;
    case boolean:
      return 9;
    case float64:
      return 11;
  }
  __builtin_unreachable();
}

}  // namespace tapeflow::onnx
