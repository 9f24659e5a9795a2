// A hash by which ranks compare what they have.
#pragma once

#include <string_view>

#include "lib/distribute/raw_bytes.hpp"

namespace tapeflow::distribute {

class Fingerprint {
 public:
  void add(uint64_t number) { hash_ = hash_ * 1'000'003 + number + 1; }

  void add_form(DType dtype, const Shape& shape) {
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
  uint64_t hash_ = 0;
};

}  // namespace tapeflow::distribute
