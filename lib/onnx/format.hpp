// The numbers that the ONNX format gives to its types, and its limits.
#pragma once

#include <cstdint>
#include <string_view>

#include "lib/io/support/stored_type.hpp"

namespace tapeflow::onnx {

/// Protobuf's own limit on a message. Larger models keep their weights in external files.
inline constexpr uint64_t kMaxFileBytes = (uint64_t{2} << 30) - 1;

/// The producer that `save_onnx` names. In its files the floating initializers are exactly the variables.
inline constexpr std::string_view kProducer = "tapeflow";

/// The key in an initializer's metadata that marks a variable as state, which is not trained.
inline constexpr std::string_view kStateKey = "tapeflow.state";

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
inline int element_type_of(DType dtype) { return static_cast<int>(io::stored_type_of(dtype).onnx); }

}  // namespace tapeflow::onnx
