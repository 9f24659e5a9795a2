// Hashes of what ops are given.
#pragma once

#include <cstdint>

#include "tapeflow/extend/attr.hpp"

namespace tapeflow {

/// A hash of a sequence, from that of its beginning and the next item.
constexpr uint64_t hash_with(uint64_t hash, uint64_t next) {
  hash = (hash ^ next) * 0x9E3779B97F4A7C15;
  return hash ^ (hash >> 29);
}

/// Equal for equal attributes, so tensors and functions count by identity.
uint64_t hash_of(const Attr& attr);

/// Of a concrete tensor's dtype, shape and bytes.
uint64_t hash_of_values(const Tensor& tensor);

}  // namespace tapeflow
