// A running hash, by which ranks compare shapes and values without sending them.
#pragma once

#include <string_view>

#include "lib/distribute/raw_bytes.hpp"

namespace tapeflow::distribute {

class Fingerprint {
 public:
  // Without the added 1, leading zeros would leave the hash unchanged.
  void add(uint64_t number) { hash_ = hash_ * kPrime + number + 1; }

  void add_dtype_and_shape(DType dtype, const Shape& shape) {
    add(static_cast<uint64_t>(dtype));
    add(shape.rank());
    for (const int64_t extent : shape) add(extent);
  }

  void add_values(const Tensor& tensor) {
    const std::span<char> bytes = raw_bytes(tensor);
    add(std::hash<std::string_view>()({bytes.data(), bytes.size()}));
  }

  friend bool operator==(const Fingerprint&, const Fingerprint&) = default;

 private:
  static constexpr uint64_t kPrime = 1'000'003;

  uint64_t hash_ = 0;
};

}  // namespace tapeflow::distribute
