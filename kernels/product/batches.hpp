// Products over batches of matrices whose batch shapes broadcast.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/movement/strided_axes.hpp"
#include "kernels/product/gemm.hpp"

namespace tapeflow::kernels {

/// Broadcasts the batch shapes of two operands: for each matrix of the result, it gives the matrix of each operand.
class BatchPairs {
 public:
  static constexpr int kMaxRank = 6;  // A tensor's axes, less the two of its matrices.

  /// The numbers of two matrices in their operands.
  struct Pair {
    int64_t first = 0;
    int64_t second = 0;
  };

  /// Consecutive pairs in which the numbers of each operand are evenly spaced.
  struct Run {
    int64_t count = 1;
    Pair start = {};
    Pair step = {};
  };

  /// A single pair.
  BatchPairs() = default;
  BatchPairs(std::span<const int64_t> first_dims, std::span<const int64_t> second_dims);

  int64_t count() const { return count_; }
  /// Whether all pairs have the same matrix of the second operand.
  bool shares_second() const;
  /// The pair for matrix `index` of the result, which must be less than `count()`.
  Pair operator[](int64_t index) const;
  /// The longest run that starts with that pair.
  Run run_from(int64_t index) const;

 private:
  StridedAxes<2, kMaxRank> batch_ = {};  // The strides count matrices.
  int64_t count_ = 1;
};

/// The shape of a product of contiguous matrices.
Gemm contiguous_gemm(int64_t m, int64_t n, int64_t k, bool transpose_a, bool transpose_b);

/// Multiplies each pair of contiguous matrices. For the same types as `gemm`.
template <class T>
void batched_gemm(const Gemm& shape, const BatchPairs& pairs, const T* a, const T* b, T* c);

}  // namespace tapeflow::kernels
