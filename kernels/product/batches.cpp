#include "kernels/product/batches.hpp"

#include <algorithm>
#include <type_traits>

#include "kernels/product/batch_loops.hpp"
#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {
namespace {

constexpr int kFirst = 0;
constexpr int kSecond = 1;

// Whether the loops of batch_loops.hpp are faster than a call of `gemm` for each product. With AVX2 the two take about
// the same time at these limits. `gemm` catches up sooner on a matrix times a vector, for which it has special loops.
bool suits_batch_loops(const Gemm& shape) {
  constexpr int64_t kMostDepth = 32;
  constexpr int64_t kMostMultiplyAdds = 2048;
  constexpr int64_t kMostMultiplyAddsWithVector = 128;
  if (shape.m == 0 || shape.n == 0 || shape.k == 0 || shape.k > kMostDepth) return false;
  const bool has_vector = shape.m == 1 || shape.n == 1;
  const int64_t limit = has_vector ? kMostMultiplyAddsWithVector : kMostMultiplyAdds;
  return shape.k == 1 || shape.m * shape.n * shape.k <= limit;
}

// The cost of one product, in the unit of work of kernels/runtime/parallel.hpp.
int64_t cost_of(const Gemm& shape) {
  constexpr int64_t kCostOfCall = 256;
  constexpr int64_t kMultiplyAddsPerUnit = 16;
  return kCostOfCall + shape.m * shape.n / kMultiplyAddsPerUnit * shape.k;
}

// A few large products would load the threads unevenly. They run one after another instead, each on all threads.
bool are_few_and_large(const Gemm& shape, int64_t count) {
  constexpr int64_t kEnoughProductsPerThread = 4;
  return count < kEnoughProductsPerThread * thread_limit() && cost_of(shape) >= kWorkPerThread * thread_limit();
}

template <class T>
void multiply_in_runs(const Gemm& shape, const BatchPairs& pairs, const T* a, const T* b, T* c) {
  const int64_t a_size = shape.m * shape.k;
  const int64_t b_size = shape.k * shape.n;
  const int64_t c_size = shape.m * shape.n;
  constexpr int64_t kCostOfLoops = 32;
  const int64_t cost = kCostOfLoops + a_size + b_size + c_size;  // These products are bound by memory.

  parallel_for(pairs.count(), cost, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const auto [longest, start, step] = pairs.run_from(begin);
      const int64_t count = std::min(longest, end - begin);
      multiply_run<T>(shape, {.count = count,
                              .a = a + start.first * a_size,
                              .a_step = step.first * a_size,
                              .b = b + start.second * b_size,
                              .b_step = step.second * b_size,
                              .c = c + begin * c_size});
      begin += count;
    }
  });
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

BatchPairs::Run BatchPairs::run_from(int64_t index) const {
  if (batch_.rank == 0) return {};
  const StridedAxis<2>& innermost = batch_.axes[0];
  return {.count = innermost.size - index % innermost.size,
          .start = (*this)[index],
          .step = {.first = innermost.strides[kFirst], .second = innermost.strides[kSecond]}};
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

  const bool few_and_large = are_few_and_large(shape, pairs.count());
  if constexpr (std::is_floating_point_v<T>) {
    if (suits_batch_loops(shape) && !few_and_large && pairs.count() > 1) {
      multiply_in_runs(shape, pairs, a, b, c);
      return;
    }
  }

  const auto multiply = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto [first, second] = pairs[i];
      gemm(shape, a + first * shape.m * shape.k, b + second * shape.k * shape.n, c + i * shape.m * shape.n);
    }
  };
  if (few_and_large) {
    multiply(0, pairs.count());
  } else {
    parallel_for(pairs.count(), cost_of(shape), multiply);
  }
}

template void batched_gemm(const Gemm&, const BatchPairs&, const float*, const float*, float*);
template void batched_gemm(const Gemm&, const BatchPairs&, const double*, const double*, double*);
template void batched_gemm(const Gemm&, const BatchPairs&, const int32_t*, const int32_t*, int32_t*);
template void batched_gemm(const Gemm&, const BatchPairs&, const int64_t*, const int64_t*, int64_t*);
template void batched_gemm(const Gemm&, const BatchPairs&, const uint8_t*, const uint8_t*, uint8_t*);

}  // namespace tapeflow::kernels
