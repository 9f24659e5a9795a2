// The typed functions that move elements, indexing, and sparse gradients.
#include "tapeflow/array.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/measure/runtime.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/transform/scan.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/expect.hpp"
#include "test/support/plan_passes.hpp"
#include "test/support/threads.hpp"

namespace {

using tf::all;
using tf::Slice;
constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();

tf::Tensor counting(const tf::Shape& shape, tf::DType dtype = tf::float32) {
  return tf::cast(tf::reshape(tf::range(shape.num_elements()), shape), dtype);
}

void expect(const tf::Tensor& got, const tf::Shape& shape, const std::vector<double>& want) {
  CHECK(got.shape() == shape);
  expect_values(got, want, 0);
}

std::vector<double> transposed_by_hand(const tf::Tensor& x, const std::vector<int64_t>& perm) {
  const std::vector<double> from = x.to_vector<double>();
  const tf::Shape shape = x.shape();
  std::vector<int64_t> strides(perm.size(), 1);
  for (int axis = shape.rank() - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];

  std::vector<double> result(from.size());
  for (int64_t i = 0; i < x.size(); ++i) {
    // Decode `i` into the result's multi-index, last axis first, and sum the input's offset for that index.
    int64_t source = 0;
    int64_t rest = i;
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      const int64_t input_axis = perm[axis];
      const int64_t position = rest % shape[input_axis];
      source += position * strides[input_axis];
      rest /= shape[input_axis];
    }
    result[i] = from[source];
  }
  return result;
}

}  // namespace

TEST_CASE("transposes are right for every order, item size and tile edge", "[array]") {
  const Threads<3> threads;
  for (const tf::Shape& shape : {tf::Shape{3, 37, 1, 6}, {2, 5, 3, 16}, {4, 2, 32}, {501, 3, 133}}) {
    for (const tf::DType dtype : {tf::float32, tf::int64, tf::uint8}) {
      const tf::Tensor x = counting(shape, dtype);
      std::vector<int64_t> perm(shape.rank());
      std::iota(perm.begin(), perm.end(), 0);
      do {
        expect_values(tf::transpose(x, perm), transposed_by_hand(x, perm), 0);
      } while (std::next_permutation(perm.begin(), perm.end()));
    }
  }
}

TEST_CASE("large joins, cuts, gathers and scatters agree with one another on several threads", "[array]") {
  const Threads<3> threads;
  const tf::Tensor x = counting({61, 50, 67});
  for (int axis = 0; axis < 3; ++axis) {
    const tf::Tensors parts = tf::split(x, {16, 0, -1, 1}, axis);
    expect_close(parts[0], tf::gather(x, tf::range(16), axis), 0);
    expect_close(tf::concat(parts, axis), x, 0);
    expect_close(tf::stack(tf::unstack(x, axis), axis), x, 0);
    expect_close(tf::reverse(x, axis), tf::gather(x, tf::range(x.shape()[axis] - 1, -1, -1), axis), 0);
  }
  const tf::Tensor backwards = tf::range(60, -1, -1);
  const tf::Tensor twice = tf::tile(x, {2, 1, 1});
  expect_close(tf::unsorted_segment_sum(twice, tf::tile(backwards, 2), 61), 2 * tf::reverse(x, 0), 0);
  expect_close(tf::tensor_scatter_nd_update(x, backwards(all, tf::newaxis), x), tf::reverse(x, 0), 0);
  const tf::Tensor padded = tf::pad(x, {{1, 0}, {0, 0}, {0, 1}}, 7);
  expect_close(tf::slice(padded, {1, 0, 0}, {-1, -1, 67}), x, 0);
  expect_close(padded(all, all, -1), tf::fill({62, 50}, 7.0F), 0);
}

TEST_CASE("indexing follows NumPy", "[array]") {
  const tf::Tensor x = counting({2, 3, 4});
  expect(x(1, Slice{0, 2}, -1), {2}, {15, 19});
  expect(x(tf::ellipsis, tf::newaxis, 0), {2, 3, 1}, {0, 4, 8, 12, 16, 20});
  expect(x(0, 0, Slice{.step = -2}), {2}, {3, 1});
  expect(x(0, 0, Slice{-kHuge - 1, kHuge, kHuge}), {1}, {0});
  expect(x(0, 0, Slice{kHuge, -kHuge - 1, -kHuge - 1}), {1}, {3});
  expect(x(Slice{2, 1}), {0, 3, 4}, {});

  const tf::Tensor two = ints({-1, 0});
  expect(x(0, two, Slice{0, 2}), {2, 2}, {8, 9, 0, 1});
  expect(x(all, two, ints({1, 2})), {2, 2}, {9, 2, 21, 14});
  expect(x(two(all, tf::newaxis), two, 1), {2, 2}, {21, 13, 9, 1});
  expect(x(two, all, two), {2, 3}, {15, 19, 23, 0, 4, 8});
  // A slice separates the position from the tensor, so the tensor's axis comes first.
  expect(x(0, all, two), {2, 3}, {3, 7, 11, 0, 4, 8});
  expect(x(x > 20), {3}, {21, 22, 23});
  expect(x(tf::ellipsis, x(0) < 2), {2, 2}, {0, 1, 12, 13});
  expect(tf::boolean_mask(x(0), tf::constant({true, false, false, true}), -1), {3, 2}, {0, 3, 4, 7, 8, 11});

  expect_error([&] { return x(2); }, {"index 2", "[2, 3, 4]"});
  expect_error([&] { return x(ints({0, -3})); }, {"index -3", "[0, 2)"});
  expect_error([&] { return x(0, 0, 0, 0); }, {"4 indices", "[2, 3, 4]"});
  expect_error([&] { return x(tf::ellipsis, two, tf::ellipsis); }, {"ellipsis"});
  expect_error([&] { return x(x); }, {"float32"});
  expect_error([&] { return x(x(0) > 0); }, {"mask", "[3, 4]"});
}

TEST_CASE("sequences, one-hot encodings, repeats and distinct values", "[array]") {
  CHECK(tf::range(3).dtype() == tf::int32);
  expect_close(tf::range(0, 1.0, 0.25), tf::constant({0.0, 0.25, 0.5, 0.75}), 0);
  expect_close(tf::range(tf::constant(2), tf::float32), tf::constant({0.0F, 1.0F}), 0);
  CHECK(tf::range(-kHuge, kHuge, kHuge).to_vector<int64_t>() == std::vector<int64_t>{-kHuge, 0});
  expect_close(tf::linspace(0, 1, 3), tf::constant({0.0F, 0.5F, 1.0F}), 0);
  CHECK(tf::linspace(0.1, 0.7, 50)(-1).item<double>() == 0.7);
  expect(tf::linspace(tf::constant({0.0, 2.0}), 4, 3), {3, 2}, {0, 2, 2, 3, 4, 4});
  CHECK(tf::linspace(0, 1, (1 << 24) + 1).size() == (1 << 24) + 1);
  expect(tf::linspace(5, 6, 1), {1}, {5});
  expect(tf::eye(1, {.num_columns = 2, .batch_shape = {2}}), {2, 1, 2}, {1, 0, 1, 0});
  expect_close(tf::one_hot(ints({1, -1}), 2, {.on_value = 5, .dtype = tf::int32}), tf::constant({{0, 5}, {0, 0}}), 0);
  expect(tf::repeat(counting({2, 2}), {0, 2}, -1), {2, 2}, {1, 1, 3, 3});
  expect(tf::repeat(counting({2, 1}), 2), {4}, {0, 0, 1, 1});
  expect(tf::squeeze(counting({1, 2, 1})), {2}, {0, 1});
  CHECK(tf::split(counting({4}), 4).size() == 4);
  CHECK(tf::split(counting({4}), {4}).size() == 1);
  expect(tf::strided_slice(counting({4}), 1, 3), {2}, {1, 2});

  const auto [y, idx] = tf::unique(tf::constant({0.0F, NAN, -0.0F, NAN, 2.0F}));
  expect(y, {4}, {0, NAN, NAN, 2});
  expect(idx, {5}, {0, 1, 0, 2, 3});
}

TEST_CASE("absurd sizes and counts are refused", "[array]") {
  const tf::Tensor x = counting({4});
  expect_error([&] { return tf::tile(x, kHuge); }, {"Tile", "too large"});
  expect_error([&] { return tf::pad(x, {{kHuge, 1}}); }, {"Pad", "too large"});
  expect_error([&] { return tf::split(x, {kHuge, kHuge, 6}); }, {"SplitV", "too large"});
  expect_error([&] { return tf::split(x, 0); }, {"Split", "num_split"});
  expect_error([&] { return tf::split(x, kHuge); }, {"Split"});
  expect_error([&] { return tf::slice(x, kHuge, kHuge); }, {"Slice"});
  expect_error([&] { return tf::range(0.0, 1e300); }, {"Range", "too many"});
  expect_error([&] { return tf::range(NAN); }, {"Range", "finite"});
  expect_error([&] { return tf::repeat(x, {1, 2}); }, {"4 slices"});
  expect_error([&] { return tf::repeat(x, -1); }, {"-1 times"});
  expect_error([&] { return tf::concat({}, 0); }, {"concat"});
  expect_error([&] { return tf::one_hot(ints({0}), tf::constant((int64_t{1} << 32) + 3)); }, {"4294967299", "int32"});
  expect_error([&] { return tf::one_hot(ints({0}), 2, {.on_value = 0.5, .dtype = tf::int32}); }, {"0.5"});
}

TEST_CASE("gathering rows gives sparse gradients, which add up", "[array]") {
  const tf::Tensor table = counting({4, 2});
  tf::GradientTape tape({.persistent = true});
  tape.watch(table);
  const tf::Tensor first = tf::reduce_sum(tf::gather(table, tf::constant({{2, 0}, {2, 2}})));
  const tf::Tensor second = 10 * tf::reduce_sum(table(ints({-1})));
  const auto gradient_of = [&](const tf::Tensor& target) { return tape.gradient(target, tf::Tensors{table})[0]; };

  const tf::IndexedSlices rows = gradient_of(first).slices();
  expect(rows.indices, {4}, {2, 0, 2, 2});
  CHECK(rows.dense_shape == table.shape());

  const tf::Gradient both = gradient_of(first + second);
  CHECK(both.slices().values.shape() == tf::Shape{5, 2});
  expect(both.dense(), {4, 2}, {1, 1, 0, 0, 3, 3, 10, 10});

  const tf::Gradient mixed = gradient_of(first + second + tf::reduce_sum(table));
  CHECK(!mixed.is_sparse());
  expect(mixed.dense(), {4, 2}, {2, 2, 1, 1, 4, 4, 11, 11});

  const tf::Gradient stray(tf::IndexedSlices{counting({1, 2}), ints({-1}), {4, 2}});
  expect_error([&] { return stray.dense(); }, {"index -1"});
}

TEST_CASE("roll takes shifts of any size and sign, and adds those along one axis", "[roll]") {
  const tf::Tensor x = tf::reshape(tf::range(6), {2, 3});
  expect_values(tf::roll(x, 1, 1), {2, 0, 1, 5, 3, 4});
  expect_values(tf::roll(x, -1, {0, -1}), {4, 5, 3, 1, 2, 0});
  expect_values(tf::roll(x, {kHuge, kHuge}, 1), {1, 2, 0, 4, 5, 3});
  expect_values(tf::roll(x > 3, tf::constant(1), 0), {0, 1, 1, 0, 0, 0});
  expect_close(tf::roll(x, 1, tf::IntList()), x);
  CHECK(tf::roll(tf::zeros({0, 3}), {1, 1}, {0, 1}).shape() == tf::Shape{0, 3});
  expect_error([&] { return tf::roll(x, 1, 2); }, {"Roll", "axis 2"});
  expect_error([&] { return tf::roll(x, {1, 2, 3}, {0, 1}); }, {"Roll", "[3]", "[2]"});

  // The least integer, which has no negative, is 1 modulo 3.
  const tf::Tensor weights = tf::constant({1.0, 2.0, 3.0});
  const auto weighted = [&](const tf::Tensor& y) { return weights * tf::roll(y, -kHuge - 1, 0); };
  expect_values(tf::grad(weighted)(weights), {2, 3, 1});
}

TEST_CASE_METHOD(Threads<3>, "roll agrees with gathers, for short and long rows", "[roll]") {
  for (const tf::Shape& shape : {tf::Shape{7, 5000, 3}, tf::Shape{1, 5, 30'000}, tf::Shape{300, 20, 17}}) {
    for (const tf::DType dtype : {tf::uint8, tf::float64}) {
      const tf::Tensor x = values(shape, 0, 250, dtype);
      for (const std::vector<int>& shifts : {std::vector{0, 0, 1}, {0, -1, 0}, {3, 0, -2}, {-1, 4, 8}}) {
        tf::Tensor want = x;
        for (int axis = 0; axis < 3; ++axis) {
          want = tf::gather(want, tf::floormod(tf::range(shape[axis]) - shifts[axis], shape[axis]), axis);
        }
        CHECK(tf::reduce_all(tf::roll(x, shifts, {0, 1, 2}) == want).item<bool>());
      }
    }
  }
}

TEST_CASE("a loop of rolls is a small program, even if the shifts vary", "[roll]") {
  const auto step = [](const tf::Tensor& i, const tf::Tensor& u) {
    return tf::roll(u, 1, 0) - 0.5 * tf::roll(u, tf::stack({i - 3, 2 * i}), {0, 1});
  };
  const tf::Tensor start = values({3, 5});
  tf::Tensor want = start;
  for (int i = 0; i < 9; ++i) want = step(tf::constant(i), want);
  for (const bool is_compiled : {false, true}) {
    const auto run =
        tf::function([&](const tf::Tensor& u) { return tf::for_loop(9, step, u); }, {.jit_compile = is_compiled});
    expect_close(run(start), want, 0);
    CHECK(kernels_run_by([&] { run(start); }) == std::vector<std::string>{"Loop"});
  }
}
