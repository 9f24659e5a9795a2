// Matrix products against plain loops, by every method, and how they share OpenBLAS with the host program.
#include "kernels/product/gemm.hpp"

#include <cblas.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <limits>
#include <thread>
#include <vector>

#include "kernels/product/batches.hpp"
#include "kernels/runtime/blas_threads.hpp"
#include "kernels/runtime/blas_turn.hpp"
#include "test/kernels/support.hpp"
#include "test/support/catch.hpp"

namespace kernels = tapeflow::kernels;
using kernels::Gemm;

namespace {

// Sends the products in its scope to OpenBLAS.
struct TileOff {
  TileOff() { kernels::set_gemm_tile_enabled(false); }
  ~TileOff() { kernels::set_gemm_tile_enabled(true); }
};

enum class Addend { none, separate, in_place };

// The options of a product.
struct Variant {
  bool transpose_a = false;
  bool transpose_b = false;
  bool gaps_between_rows = false;
  bool bias = false;
  bool relu = false;
  Addend addend = Addend::none;
};

// Five flags, and three kinds of addend.
constexpr unsigned kVariants = 32 * 3;

// Coprime to kVariants, so that stepping by it reaches every variant, and changes several options each time.
constexpr unsigned kVariantStride = 37;

Variant variant_numbered(unsigned number) {
  const auto bit = [&](int position) { return ((number >> position) & 1) != 0; };
  return {.transpose_a = bit(0),
          .transpose_b = bit(1),
          .gaps_between_rows = bit(2),
          .bias = bit(3),
          .relu = bit(4),
          .addend = static_cast<Addend>(number / 32 % 3)};
}

Gemm plain_gemm(int64_t m, int64_t n, int64_t k) {
  return kernels::contiguous_gemm(m, n, k, /*transpose_a=*/false, /*transpose_b=*/false);
}

Gemm gemm_by_transposed(int64_t m, int64_t n, int64_t k) {
  return kernels::contiguous_gemm(m, n, k, /*transpose_a=*/false, /*transpose_b=*/true);
}

// A product with its operands. `c` holds the addend, and is also what the result's memory holds beforehand.
template <class T>
struct Problem {
  Problem(int64_t m, int64_t n, int64_t k, const Variant& options = {})
      : shape(kernels::contiguous_gemm(m, n, k, options.transpose_a, options.transpose_b)), variant(options) {
    const int64_t gap = variant.gaps_between_rows ? 3 : 0;
    shape.a_stride += gap;
    shape.b_stride += gap;
    shape.c_stride += gap;

    // No gap follows the last row, so that a sanitizer sees any access beyond it.
    const auto matrix = [&](int64_t rows, int64_t stride, unsigned seed) {
      return exact_values<T>(rows == 0 ? 0 : rows * stride - gap, seed);
    };
    a = matrix(shape.transpose_a ? k : m, shape.a_stride, /*seed=*/1);
    b = matrix(shape.transpose_b ? n : k, shape.b_stride, /*seed=*/2);
    c = matrix(m, shape.c_stride, /*seed=*/3);
    bias = exact_values<T>(n, /*seed=*/4);
  }

  std::vector<T> expected() const {
    std::vector<T> result = c;
    const int64_t a_column_stride = shape.transpose_a ? shape.a_stride : 1;
    const int64_t b_row_stride = shape.transpose_b ? 1 : shape.b_stride;
    for (int64_t i = 0; i < shape.m; ++i) {
      for (int64_t j = 0; j < shape.n; ++j) {
        const T* row = a.data() + i * (shape.transpose_a ? 1 : shape.a_stride);
        const T* column = b.data() + j * (shape.transpose_b ? shape.b_stride : 1);
        T& out = result[i * shape.c_stride + j];
        T sum = variant.bias ? bias[j] : 0;
        if (variant.addend != Addend::none) sum += out;
        for (int64_t p = 0; p < shape.k; ++p) sum += row[p * a_column_stride] * column[p * b_row_stride];
        out = variant.relu && sum < T{1} ? 0 : sum;
        if (ceiling) out = std::min(out, *ceiling);
      }
    }
    return result;
  }

  kernels::Epilogue<T> epilogue(const T* result) const {
    kernels::Epilogue<T> epilogue = {.addend_stride = shape.c_stride, .relu = variant.relu, .ceiling = ceiling};
    if (variant.bias) epilogue.bias = bias.data();
    if (variant.addend == Addend::separate) epilogue.addend = c.data();
    if (variant.addend == Addend::in_place) epilogue.addend = result;
    return epilogue;
  }

  std::vector<T> computed() const {
    std::vector<T> result = c;
    kernels::gemm(shape, a.data(), b.data(), result.data(), epilogue(result.data()));
    return result;
  }

  std::vector<T> computed_packed() const {
    std::vector<T> result = c;
    std::vector<T> packed(kernels::packed_size<T>(shape));
    kernels::pack(shape, b.data(), packed.data());
    kernels::gemm_packed(shape, a.data(), packed.data(), result.data(), epilogue(result.data()));
    return result;
  }

  Gemm shape;
  Variant variant;
  std::optional<T> ceiling;
  std::vector<T> a;
  std::vector<T> b;
  std::vector<T> c;
  std::vector<T> bias;
};

template <class T>
void check_product(int64_t m, int64_t n, int64_t k, unsigned variant) {
  CAPTURE(m, n, k, variant);
  const Problem<T> problem(m, n, k, variant_numbered(variant));
  const std::vector<T> expected = problem.expected();
  on_every_target([&] {
    REQUIRE((problem.computed() == expected));
    if constexpr (std::is_floating_point_v<T>) REQUIRE((problem.computed_packed() == expected));
  });
  const TileOff blas;
  REQUIRE((problem.computed() == expected));
}

}  // namespace

TEMPLATE_TEST_CASE("products of odd shapes match plain loops", "", float, double) {
  unsigned variant = 0;
  for (const int64_t m : {0, 1, 2, 5, 8, 9, 13, 67}) {
    for (const int64_t n : {0, 1, 3, 8, 10, 16, 23, 32, 48, 64, 83}) {
      for (const int64_t k : {0, 1, 2, 7, 37}) {
        for (int repeat = 0; repeat < 3; ++repeat) {
          variant += kVariantStride;
          check_product<TestType>(m, n, k, variant);
        }
      }
    }
  }
}

TEMPLATE_TEST_CASE("products of several blocks match plain loops, on any number of threads", "[threads]", float,
                   double) {
  const ThreadLimit threads(GENERATE(1, 3));
  const std::array<int64_t, 3> shapes[] = {{19, 290, 330}, {101, 32, 650}, {1, 1030, 1100}, {1030, 1, 1100},
                                           {70, 256, 64},  {3, 300, 9},    {5, 300, 450},   {101, 515, 17}};
  unsigned variant = 0;
  for (const auto& [m, n, k] : shapes) {
    for (int repeat = 0; repeat < 4; ++repeat) {
      variant += kVariantStride;
      check_product<TestType>(m, n, k, variant);
    }
  }
}

TEMPLATE_TEST_CASE("products that prefetch a large right operand match plain loops", "", float, double) {
  unsigned variant = 0;
  for (const int64_t m : {2, 6, 9, 13, 16, 53}) {  // They end in each height of tile.
    for (const int64_t n : {320, 333}) {
      variant += kVariantStride;
      check_product<TestType>(m, n, /*k=*/330, variant);
    }
  }
}

TEMPLATE_TEST_CASE("products with a transposed left operand match plain loops when it is packed or swapped", "", float,
                   double) {
  // The first have a large left operand and end in each kind of partial group. The others have a few columns.
  const std::array<int64_t, 3> shapes[] = {{193, 200, 345}, {199, 200, 345}, {203, 200, 345}, {204, 200, 345},
                                           {300, 10, 40},   {530, 17, 330},  {96, 3, 33},     {257, 8, 32}};
  unsigned variant = 1;  // The odd ones transpose the left operand.
  for (const auto& [m, n, k] : shapes) {
    variant += 2 * kVariantStride;
    check_product<TestType>(m, n, k, variant);
  }
}

TEMPLATE_TEST_CASE("products with a few columns, a few rows or a ragged end match plain loops", "[threads]", float,
                   double) {
  const ThreadLimit threads(GENERATE(1, 3));
  unsigned variant = 0;
  for (int64_t few = 2; few <= 14; ++few) {
    for (const int64_t k : {16, 97, 1100}) {
      const std::array<int64_t, 2> shapes[] = {{70 + few, few}, {few, 70 + few}, {61, 32 + few}};
      for (const auto& [m, n] : shapes) {
        for (int repeat = 0; repeat < 4; ++repeat) {
          variant += kVariantStride;
          check_product<TestType>(m, n, k, variant);
        }
      }
    }
  }
  check_product<TestType>(9, 3, 16'384 + 19, /*variant=*/0);  // Rows that are summed in several runs.
}

TEMPLATE_TEST_CASE("shallow products with long rows match plain loops", "", float, double) {
  unsigned variant = 0;
  for (const int64_t m : {12, 13, 14, 15, 37}) {
    for (const int64_t k : {3, 32}) {
      variant += kVariantStride;
      check_product<TestType>(m, 2048 + 21, k, variant);
    }
  }
}

TEMPLATE_TEST_CASE("products with a vector match plain loops, for rows of every length", "", float, double) {
  unsigned variant = 0;
  for (int64_t columns = 1; columns <= 145; ++columns) {  // Beyond eight of the widest vectors, by more than one.
    for (const int64_t rows : {3, 21, 262}) {
      variant += kVariantStride;
      const Variant options = variant_numbered(variant);
      check_product<TestType>(options.transpose_a ? columns : rows, 1, options.transpose_a ? rows : columns, variant);
      check_product<TestType>(1, options.transpose_b ? rows : columns, options.transpose_b ? columns : rows, variant);
    }
  }
  check_product<TestType>(5, 1, 16'384 + 19, /*variant=*/0);  // Rows that are summed in several runs.
}

TEMPLATE_TEST_CASE("an infinity in a product with a vector stays infinite, and in its own row", "", float, double) {
  constexpr TestType kInfinity = std::numeric_limits<TestType>::infinity();
  constexpr int64_t kRows = 5;
  for (const int64_t k : {3, 7, 19}) {
    for (int64_t place = 0; place < k; ++place) {
      CAPTURE(k, place);
      const std::vector<TestType> ones(kRows * k, 1);
      std::vector<TestType> spoiled = ones;
      spoiled[place] = kInfinity;
      std::vector<TestType> first_is_infinite(kRows, static_cast<TestType>(k));
      first_is_infinite[0] = kInfinity;
      on_every_target([&] {
        std::vector<TestType> result(kRows);
        kernels::gemm(plain_gemm(kRows, 1, k), spoiled.data(), ones.data(), result.data());
        REQUIRE(result == first_is_infinite);
        kernels::gemm(plain_gemm(kRows, 1, k), ones.data(), spoiled.data(), result.data());
        REQUIRE(result == std::vector<TestType>(kRows, kInfinity));
      });
    }
  }
}

TEMPLATE_TEST_CASE("integer products match plain loops", "", int32_t, int64_t, uint8_t) {
  for (unsigned variant = 0; variant < kVariants; ++variant) check_product<TestType>(3, 5, 4, variant);
}

TEST_CASE("the epilogue changes no bit of a product") {
  const int64_t m = 70;
  const int64_t n = GENERATE(3, 83);
  const int64_t k = GENERATE(50, 700);
  const bool is_packed = GENERATE(false, true);
  const Gemm shape = gemm_by_transposed(m, n, k);
  std::vector<float> numbers(std::max(m, n) * k);
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = std::sin(static_cast<float>(i));
  const float* values = numbers.data();
  on_every_target([&] {
    std::vector<float> packed(kernels::packed_size<float>(shape));
    kernels::pack(shape, values, packed.data());
    const auto multiply = is_packed ? kernels::gemm_packed<float> : kernels::gemm<float>;
    const float* b = is_packed ? packed.data() : values;

    std::vector<float> separate(m * n);
    multiply(shape, values, b, separate.data(), {});
    for (int64_t i = 0; i < m * n; ++i) separate[i] = (separate[i] + values[i % n]) + 0.3F;

    std::vector<float> fused(m * n, 0.3F);
    multiply(shape, values, b, fused.data(), {.bias = values, .addend = fused.data(), .addend_stride = n});
    CHECK((fused == separate));
  });
}

TEST_CASE("a product large enough for OpenBLAS is right") {
  const int64_t m = 640;
  const int64_t n = 650;
  const int64_t k = 660;
  const std::vector<float> a = exact_values<float>(m * k, /*seed=*/1);
  const std::vector<float> b = exact_values<float>(k * n, /*seed=*/2);
  std::vector<float> whole(m * n);
  std::vector<float> halves(m * n);
  kernels::gemm(plain_gemm(m, n, k), a.data(), b.data(), whole.data(), {.bias = b.data()});
  for (const int64_t row : {int64_t{0}, m / 2}) {  // Each half is small enough for the tile.
    kernels::gemm(plain_gemm(m / 2, n, k), &a[row * k], b.data(), &halves[row * n], {.bias = b.data()});
  }
  CHECK((whole == halves));
}

TEST_CASE("a long dot product does not drift") {
  const int64_t k = 2'000'003;
  const std::vector<float> values(k, 0.3F);
  float sum = 0;
  const Gemm shape = plain_gemm(1, 1, k);
  if (!kernels::packing_pays<float>(gemm_by_transposed(8, 8, 8))) return;  // OpenBLAS takes every product here.
  kernels::gemm(shape, values.data(), values.data(), &sum);
  CHECK(sum == Approx(0.09 * k).epsilon(2e-5));
}

TEST_CASE("integer products wrap around") {
  const int32_t large = std::numeric_limits<int32_t>::max();
  const int32_t two = 2;
  int32_t product = 0;
  kernels::gemm(plain_gemm(1, 1, 1), &large, &two, &product);
  CHECK(product == -2);
}

TEMPLATE_TEST_CASE("a ReLU's ceiling holds in every method", "", float, int32_t) {
  for (const int64_t n : {1, 3, 70}) {
    for (const int64_t m : {1, 13}) {
      Problem<TestType> problem(m, n, 40, {.bias = n != 3, .relu = true});
      problem.ceiling = 6;
      on_every_target([&] { CHECK(problem.computed() == problem.expected()); });
    }
  }
}

TEST_CASE("NaN passes through a product's relu, and stays in its own row") {
  const int64_t n = GENERATE(1, 10, 64);
  Problem<float> problem(12, n, 5, {.relu = true});
  problem.a[0] = std::numeric_limits<float>::quiet_NaN();
  problem.c.assign(problem.c.size(), problem.a[0]);
  on_every_target([&] {
    const std::vector<float> result = problem.computed();
    for (int64_t i = 0; i < 12 * n; ++i) REQUIRE(std::isnan(result[i]) == (i < n));
  });
}

TEST_CASE("a stride that BLAS cannot take is still multiplied") {
  const TileOff blas;
  const std::array<float, 2> a = {2, 3};
  const std::array<float, 2> b = {5, 7};
  Gemm shape = plain_gemm(1, 1, 2);
  shape.a_stride = int64_t{1} << 32;
  shape.c_stride = int64_t{1} << 32;
  float c = 0;
  kernels::gemm(shape, a.data(), b.data(), &c);
  CHECK(c == 31);
}

TEST_CASE("products on several threads at once leave OpenBLAS's thread count as it was", "[threads]") {
  const TileOff blas;
  const int before = openblas_get_num_threads();
  openblas_set_num_threads(2);
  const int host = openblas_get_num_threads();
  const Problem<float> problem(40, 40, 40);
  const std::vector<float> expected = problem.expected();

  std::array<int, 3> right{};  // How many of its products each thread got right.
  std::vector<std::thread> threads;
  for (int& count : right) {
    threads.emplace_back([&] {
      for (int i = 0; i < 200; ++i) {
        if (problem.computed() == expected) ++count;
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(openblas_get_num_threads() == host);
  CHECK(right == std::array{200, 200, 200});
  openblas_set_num_threads(before);
}

TEST_CASE("a product waits while OpenBLAS has as many callers as it was built for", "[threads]") {
  const TileOff blas;
  const Problem<float> problem(4, 4, 4);
  std::atomic<bool> done = false;
  std::thread caller;
  {
    const std::vector<kernels::BlasTurn> all_turns(kernels::max_blas_callers());
    caller = std::thread([&] { done = problem.computed() == problem.expected(); });
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    CHECK(!done);
  }
  caller.join();
  CHECK(done);
}

TEST_CASE("only a threaded build of OpenBLAS gets several callers at once") {
  CHECK((kernels::max_blas_callers() == 1) == (openblas_get_parallel() == OPENBLAS_SEQUENTIAL));
}
