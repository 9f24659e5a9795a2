// Hashes of attributes and of tensors' values.
#pragma once

#include <cstdint>

#include "tapeflow/extend/attr.hpp"

namespace tapeflow {

/// Mixes the next item of a sequence into the hash of the items before it.
constexpr uint64_t hash_with(uint64_t hash, uint64_t next) {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;  // The multiplier of Fibonacci hashing.
  constexpr int kFoldShift = 29;                         // Brings the well-mixed high bits down to the low ones.
  hash = (hash ^ next) * kGoldenRatio;
  return hash ^ (hash >> kFoldShift);
}

/// Agrees with Attr's `==`, so tensors and functions are hashed by identity.
uint64_t hash_of(const Attr& attr);

/// Hashes a concrete tensor's dtype, shape and bytes.
uint64_t hash_of_values(const Tensor& tensor);

}  // namespace tapeflow
