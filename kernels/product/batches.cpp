#include "kernels/product/batches.hpp"

#include <algorithm>

#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {

BatchPairs::BatchPairs(std::span<const int64_t> first_dims, std::span<const int64_t> second_dims) {
  Pair strides = {1, 1};
  for (size_t from_end = 1; from_end <= std::max(first_dims.size(), second_dims.size()); ++from_end) {
    const int64_t first = from_end <= first_dims.size() ? first_dims[first_dims.size() - from_end] : 1;
    const int64_t second = from_end <= second_dims.size() ? second_dims[second_dims.size() - from_end] : 1;
    const int64_t size = first == 1 ? second : first;
    if (size == 1) continue;
    axes_[rank_++] = {size, {first == 1 ? 0 : strides.first, second == 1 ? 0 : strides.second}};
    strides = {strides.first * first, strides.second * second};
    count_ *= size;
  }
}

bool BatchPairs::shares_second() const {
  return std::all_of(axes_, axes_ + rank_, [](const Axis& axis) { return axis.strides.second == 0; });
}

BatchPairs::Pair BatchPairs::operator[](int64_t index) const {
  Pair pair;
  for (int axis = 0; axis < rank_; index /= axes_[axis++].size) {
    pair.first += index % axes_[axis].size * axes_[axis].strides.first;
    pair.second += index % axes_[axis].size * axes_[axis].strides.second;
  }
  return pair;
}

Gemm contiguous_gemm(int64_t m, int64_t n, int64_t k, bool transpose_a, bool transpose_b) {
  return {m, n, k, transpose_a, transpose_b, transpose_a ? m : k, transpose_b ? k : n, n};
}

template <class T>
void batched_gemm(const Gemm& shape, const BatchPairs& pairs, const T* a, const T* b, T* c) {
  if (pairs.shares_second() && !shape.transpose_a) {
    Gemm stacked = shape;
    stacked.m *= pairs.count();
    return gemm(stacked, a, b, c);
  }
  const auto multiply = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto [first, second] = pairs[i];
      gemm(shape, a + first * shape.m * shape.k, b + second * shape.k * shape.n, c + i * shape.m * shape.n);
    }
  };
  // A core does about 16 multiply-adds in the time of one streamed addition, and a call takes as long as 256 of those.
  const int64_t cost = 256 + shape.m * shape.n / 16 * shape.k;
  const bool few_and_large = pairs.count() < int64_t{4} * thread_limit() && cost >= kWorkPerThread * thread_limit();
  if (few_and_large) return multiply(0, pairs.count());  // Each product is then shared among the threads.
  parallel_for(pairs.count(), cost, multiply);
}

template void batched_gemm(const Gemm&, const BatchPairs&, const float*, const float*, float*);
template void batched_gemm(const Gemm&, const BatchPairs&, const double*, const double*, double*);
template void batched_gemm(const Gemm&, const BatchPairs&, const int32_t*, const int32_t*, int32_t*);
template void batched_gemm(const Gemm&, const BatchPairs&, const int64_t*, const int64_t*, int64_t*);
template void batched_gemm(const Gemm&, const BatchPairs&, const uint8_t*, const uint8_t*, uint8_t*);

}  // namespace tapeflow::kernels
