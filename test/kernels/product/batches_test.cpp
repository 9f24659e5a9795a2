// Batched products, against plain loops.
#include "kernels/product/batches.hpp"

#include <array>
#include <vector>

#include "test/kernels/support.hpp"
#include "test/support/catch.hpp"

namespace kernels = tapeflow::kernels;

namespace {

using Dims = std::array<int64_t, 2>;

template <class T>
void append_product(const kernels::Gemm& shape, const T* a, const T* b, std::vector<T>& results) {
  for (int64_t i = 0; i < shape.m; ++i) {
    for (int64_t j = 0; j < shape.n; ++j) {
      T sum = 0;
      for (int64_t p = 0; p < shape.k; ++p) {
        const T left = shape.transpose_a ? a[p * shape.m + i] : a[i * shape.k + p];
        const T right = shape.transpose_b ? b[j * shape.k + p] : b[p * shape.n + j];
        sum += left * right;
      }
      results.push_back(sum);
    }
  }
}

template <class T>
void check_batch(const kernels::Gemm& shape, const Dims& first, const Dims& second) {
  CAPTURE(shape.m, shape.n, shape.k, shape.transpose_a, shape.transpose_b);
  const int64_t a_size = shape.m * shape.k;
  const int64_t b_size = shape.k * shape.n;
  const std::vector<T> a = exact_values<T>(first[0] * first[1] * a_size, /*seed=*/1);
  const std::vector<T> b = exact_values<T>(second[0] * second[1] * b_size, /*seed=*/2);
  const kernels::BatchPairs pairs(first, second);

  std::vector<T> expected;
  for (int64_t index = 0; index < pairs.count(); ++index) {
    const auto [left, right] = pairs[index];
    append_product(shape, a.data() + left * a_size, b.data() + right * b_size, expected);
  }
  on_every_target([&] {
    std::vector<T> computed(expected.size(), T{0.5});
    kernels::batched_gemm(shape, pairs, a.data(), b.data(), computed.data());
    REQUIRE((computed == expected));
  });
}

}  // namespace

TEMPLATE_TEST_CASE("batches of small products match plain loops", "", float, double) {
  const bool transpose_a = GENERATE(false, true);
  const bool transpose_b = GENERATE(false, true);
  for (const int64_t m : {1, 2, 3, 4, 9}) {
    for (const int64_t n : {1, 2, 3, 7, 8, 19, 37}) {
      for (const int64_t k : {0, 1, 2, 5, 33}) {
        check_batch<TestType>(kernels::contiguous_gemm(m, n, k, transpose_a, transpose_b), {2, 1}, {2, 3});
      }
    }
  }
}

TEST_CASE("threads may split a batch of small products anywhere along its axes", "[threads]") {
  const ThreadLimit threads(3);
  const kernels::Gemm shape = kernels::contiguous_gemm(9, 11, GENERATE(1, 3), /*transpose_a=*/true, false);
  check_batch<double>(shape, {25, 1}, {1, 31});
  check_batch<double>(shape, {1, 31}, {25, 1});
  check_batch<double>(shape, {25, 31}, {25, 31});
  check_batch<double>(shape, {25, 31}, {1, 1});
}
