// Working through batches of matrices.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/product/gemm.hpp"

namespace tapeflow::kernels {

/// Which matrices of two operands meet, when their batch shapes broadcast.
class BatchPairs {
 public:
  struct Pair {
    int64_t first = 0;
    int64_t second = 0;
  };

  BatchPairs() = default;
  BatchPairs(std::span<const int64_t> first_dims, std::span<const int64_t> second_dims);

  int64_t count() const { return count_; }
  /// Whether one matrix of the second operand serves all.
  bool shares_second() const;
  Pair operator[](int64_t index) const;

 private:
  struct Axis {
    int64_t size;
    Pair strides;
  };

  Axis axes_[6] = {};  // Innermost first.
  int rank_ = 0;
  int64_t count_ = 1;
};

/// The product of contiguous matrices.
Gemm contiguous_gemm(int64_t m, int64_t n, int64_t k, bool transpose_a, bool transpose_b);

/// A product for each pair of contiguous matrices, for the types of `gemm`.
template <class T>
void batched_gemm(const Gemm& shape, const BatchPairs& pairs, const T* a, const T* b, T* c);

}  // namespace tapeflow::kernels
