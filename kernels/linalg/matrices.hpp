// What the kernels on batches of contiguous, row-major matrices share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace tapeflow::kernels {

/// The shape of a batch of matrices.
struct Matrices {
  int64_t count;
  int64_t rows;
  int64_t columns;
};

/// Whether none of the values is NaN or infinite.
template <class T>
bool all_finite(const T* values, int64_t count) {
  return std::all_of(values, values + count, [](T value) { return std::isfinite(value); });
}

inline constexpr const char* kSingular = "is singular";
inline constexpr const char* kNearlySingular =
    "is singular to working precision; add a small multiple of the identity, or use svd";
inline constexpr const char* kZeroOnDiagonal = "is singular: its diagonal has a zero";

/// Throws std::domain_error for matrix `index` of a batch. `problem` ends the message, as in "is singular".
[[noreturn]] inline void refuse_matrix(const Matrices& shape, int64_t index, const char* problem) {
  const std::string name = shape.count > 1 ? "matrix " + std::to_string(index) + " of the batch" : "the matrix";
  throw std::domain_error(name + " " + problem);
}

}  // namespace tapeflow::kernels
