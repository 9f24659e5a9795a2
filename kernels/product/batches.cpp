#include "kernels/product/batches.hpp"

#include <algorithm>

#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {
namespace {

constexpr int kFirst = 0;
constexpr int kSecond = 1;

// The cost of one product, in the unit of work of kernels/runtime/parallel.hpp.
int64_t cost_of(const Gemm& shape) {
  constexpr int64_t kCostOfCall = 256;
  constexpr int64_t kMultiplyAddsPerUnit = 16;
  return kCostOfCall + shape.m * shape.n / kMultiplyAddsPerUnit * shape.k;
}

}  // namespace

BatchPairs::BatchPairs(std::span<const int64_t> first_dims, std::span<const int64_t> second_dims) {
  const size_t rank = std::max(first_dims.size(), second_dims.size());
  if (rank == 0) return;

  int64_t result_dims[kMaxRank];
  for (size_t from_end = 1; from_end <= rank; ++from_end) {
    const int64_t first = extent_from_end(first_dims, from_end);
    result_dims[rank - from_end] = first == 1 ? extent_from_end(second_dims, from_end) : first;
  }
  const std::span<const int64_t> operand_dims[] = {first_dims, second_dims};
  count_ = batch_.add_broadcast({result_dims, rank}, operand_dims);
}

bool BatchPairs::shares_second() const {
  const auto repeats_second = [](const StridedAxis<2>& axis) { return axis.strides[kSecond] == 0; };
  return std::all_of(batch_.axes, batch_.axes + batch_.rank, repeats_second);
}

BatchPairs::Pair BatchPairs::operator[](int64_t index) const {
  const auto matrices = batch_.offsets_at(index);
  return {.first = matrices[kFirst], .second = matrices[kSecond]};
}

Gemm contiguous_gemm(int64_t m, int64_t n, int64_t k, bool transpose_a, bool transpose_b) {
  return {.m = m,
          .n = n,
          .k = k,
          .transpose_a = transpose_a,
          .transpose_b = transpose_b,
          .a_stride = transpose_a ? m : k,
          .b_stride = transpose_b ? k : n,
          .c_stride = n};
}

template <class T>
void batched_gemm(const Gemm& shape, const BatchPairs& pairs, const T* a, const T* b, T* c) {
  // With a single b, the matrices of a lie one under the other and can be multiplied as one tall matrix.
  if (pairs.shares_second() && !shape.transpose_a) {
    Gemm stacked = shape;
    stacked.m *= pairs.count();
    gemm(stacked, a, b, c);
    return;
  }

  const auto multiply = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto [first, second] = pairs[i];
      gemm(shape, a + first * shape.m * shape.k, b + second * shape.k * shape.n, c + i * shape.m * shape.n);
    }
  };

  // A few large products would load the threads unevenly. They run one after another instead, each on all threads.
  constexpr int64_t kEnoughProductsPerThread = 4;
  const int64_t cost = cost_of(shape);
  const bool few_and_large =
      pairs.count() < kEnoughProductsPerThread * thread_limit() && cost >= kWorkPerThread * thread_limit();
  if (few_and_large) {
    multiply(0, pairs.count());
  } else {
    parallel_for(pairs.count(), cost, multiply);
  }
}

template void batched_gemm(const Gemm&, const BatchPairs&, const float*, const float*, float*);
template void batched_gemm(const Gemm&, const BatchPairs&, const double*, const double*, double*);
template void batched_gemm(const Gemm&, const BatchPairs&, const int32_t*, const int32_t*, int32_t*);
template void batched_gemm(const Gemm&, const BatchPairs&, const int64_t*, const int64_t*, int64_t*);
template void batched_gemm(const Gemm&, const BatchPairs&, const uint8_t*, const uint8_t*, uint8_t*);

}  // namespace tapeflow::kernels
