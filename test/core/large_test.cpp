// Tensors of over 2^31 elements. They take 9 GB, so these tests run only by name: `test_core '[large]'`.
#include <cstdint>
#include <limits>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/cumulative.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/reduction.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Tensor;

// The last four rows lie wholly beyond what an int can reach.
constexpr int64_t kRows = 32'771;
constexpr int64_t kColumns = 65'539;
constexpr int64_t kSize = kRows * kColumns;
static_assert(kSize - 4 * kColumns > std::numeric_limits<int32_t>::max());

/// 0, 1, ... `period` - 1, over and over.
Tensor cycle(int64_t count, int period, tf::DType dtype) {
  return tf::cast(tf::floormod(tf::range(count, tf::int32), period), dtype);
}

Tensor row_terms(tf::DType dtype) { return cycle(kRows, 7, dtype); }
Tensor column_terms(tf::DType dtype) { return cycle(kColumns, 11, dtype); }

/// A large matrix whose sums are known in closed form: each element is its row's term plus its column's term.
Tensor grid(tf::DType dtype) { return tf::reshape(row_terms(dtype), {kRows, 1}) + column_terms(dtype); }

/// The sums along the rows of the grid.
Tensor row_sums() { return row_terms(tf::int64) * kColumns + tf::reduce_sum(column_terms(tf::int64)); }

/// The sums down its columns.
Tensor column_sums() { return column_terms(tf::int64) * kRows + tf::reduce_sum(row_terms(tf::int64)); }

Tensor last_row(tf::DType dtype) { return row_terms(dtype)(-1) + column_terms(dtype); }
Tensor last_column(tf::DType dtype) { return row_terms(dtype) + column_terms(dtype)(-1); }

/// The numbers modulo 256, because sums in uint8 wrap around.
Tensor wrapped(const Tensor& numbers) { return tf::cast(numbers, tf::uint8); }

void expect_equal(const Tensor& got, const Tensor& want) { expect_close(got, want, 0); }

}  // namespace

TEST_CASE("a large tensor is filled, cast and computed on to its last element", "[.large]") {
  const Tensor threes = tf::fill({kSize}, tf::constant(3, tf::uint8));
  CHECK(threes.size() == kSize);
  CHECK(tf::reduce_min(threes).item<int>() == 3);

  const Tensor x = grid(tf::uint8);
  expect_equal(x(-1), last_row(tf::uint8));
  expect_equal(tf::reshape(tf::reshape(x, {kSize}) * threes, x.shape())(-1), last_row(tf::uint8) * 3);
  expect_equal(tf::cast(x, tf::boolean)(-1), last_row(tf::uint8) > 0);

  const auto fused = tf::function([](const Tensor& values) { return (values + column_terms(tf::uint8)) * values; });
  expect_equal(fused(x)(-1), fused(last_row(tf::uint8)));
}

TEST_CASE("a large tensor is reduced and scanned", "[.large]") {
  const Tensor x = grid(tf::uint8);
  expect_equal(tf::reduce_sum(x, 0), wrapped(column_sums()));
  expect_equal(tf::reduce_sum(x, 1), wrapped(row_sums()));
  CHECK(tf::reduce_mean(x).item<int64_t>() == tf::reduce_sum(row_sums()).item<int64_t>() / kSize);
  expect_equal(tf::cumsum(x, 0)(-1), wrapped(column_sums()));

  const Tensor running = tf::reshape(tf::cumsum(tf::reshape(x, {kSize})), x.shape());
  expect_equal(running(tf::all, -1), wrapped(tf::cumsum(row_sums())));
}

TEST_CASE("positions beyond 2^31 are found as int64, and refused as int32", "[.large]") {
  constexpr int64_t kPlace = kSize - 2;
  const Tensor x = tf::scatter_nd(tf::constant({{kPlace}}), tf::constant({9}, tf::uint8), {kSize});
  CHECK(tf::argmax(x).item<int64_t>() == kPlace);
  CHECK(tf::where(tf::cast(x, tf::boolean)).item<int64_t>() == kPlace);
  expect_values(tf::gather(x, tf::constant({kPlace - 1, kPlace})), {0, 9});
  expect_values(x(tf::Slice{kPlace - 1, kSize}), {0, 9, 0});
  CHECK(tf::size(x, tf::int64).item<int64_t>() == kSize);
  CHECK(tf::shape(x, tf::int64).item<int64_t>() == kSize);

  expect_error([&] { tf::size(x); }, {"int32"});
  expect_error([&] { tf::shape(x); }, {"int32"});
  expect_error([&] { tf::argmax(x, 0, {.output_type = tf::int32}); }, {"int32"});
  expect_error([&] { tf::top_k(x); }, {"int32"});
  expect_error([&] { tf::unique(x); }, {"int32"});
}

TEST_CASE("the elements of a large tensor are moved", "[.large]") {
  const Tensor x = grid(tf::uint8);
  const Tensor bottom = last_row(tf::uint8);
  const Tensor right = last_column(tf::uint8);
  expect_equal(x(tf::all, -1), right);
  expect_equal(tf::gather(x, tf::constant(kRows - 1, tf::int32)), bottom);
  expect_equal(tf::gather(x, tf::constant(kColumns - 1, tf::int32), 1), right);
  expect_equal(tf::gather_nd(x, tf::constant({kRows - 1, kColumns - 1}, tf::int32)), bottom(-1));
  expect_equal(tf::transpose(x)(tf::all, -1), bottom);
  expect_equal(tf::reverse(x, {0})(0), bottom);
  expect_equal(tf::concat({x, x(tf::Slice{0, 1})}, 0)(-1), x(0));
  expect_equal(tf::concat({tf::zeros({kRows, 1}, tf::uint8), x}, 1)(tf::all, -1), right);
  expect_equal(tf::split(x, {1, kColumns - 1}, 1)[1](tf::all, -1), right);
  expect_equal(tf::pad(x, {{1, 0}, {0, 0}})(-1), bottom);
}

// Each row and column sums to less than 2^24, so its sum is exact in float32.
TEST_CASE("a large float32 matrix is reduced, multiplied and differentiated", "[.large]") {
  const Tensor x = grid(tf::float32);
  const Tensor along = tf::cast(row_sums(), tf::float32);
  const Tensor down = tf::cast(column_sums(), tf::float32);
  expect_equal(tf::reduce_sum(x, 0), down);
  expect_equal(tf::reduce_sum(x, 1), along);
  expect_values(tf::reduce_sum(x), {tf::reduce_sum(row_sums()).item<double>()}, 1e-6);

  for (const int64_t width : {1, 3}) {  // One column has a kernel of its own.
    CAPTURE(width);
    const Tensor weights = tf::ones({kColumns, width});
    tf::GradientTape tape;
    tape.watch(weights);
    const Tensor product = tf::matmul(x, weights);
    expect_equal(product(tf::all, -1), along);
    expect_equal(tape.gradient(tf::reduce_sum(product), weights)(tf::all, -1), down);
    expect_equal(tf::matmul(tf::ones({width, kRows}), x)(-1), down);
    expect_equal(tf::matmul(tf::ones({width, kColumns}), x, {.transpose_b = true})(-1), along);
  }
}

TEST_CASE("the result of a matrix product may have over 2^31 elements", "[.large]") {
  const Tensor left = tf::stack({row_terms(tf::float32), tf::ones({kRows})}, 1);
  const Tensor right = tf::stack({tf::ones({kColumns}), column_terms(tf::float32)});
  const Tensor product = tf::matmul(left, right);
  expect_equal(product(-1), last_row(tf::float32));
  expect_equal(tf::reduce_sum(product, 1), tf::cast(row_sums(), tf::float32));
}

TEST_CASE("a matrix is factored although LAPACK's count of its workspace would pass 2^31", "[.large]") {
  const Tensor r = tf::linalg::qr(tf::ones({4, 70'000'000})).r;
  expect_values(tf::abs(r(tf::all, -1)), {2, 0, 0, 0});
}
