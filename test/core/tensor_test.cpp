// Shapes, tensors, constants, literals and their text.
#include "tapeflow/tensor.hpp"

#include <sstream>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/format.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/variable.hpp"
#include "test/support/expect.hpp"

using tf::Tensor;

TEST_CASE("a Shape tells known extents from unknown ones, and has limits") {
  const tf::Shape open{-1, 3};
  CHECK(open[-1] == 3);
  CHECK(open.dim(0) == -1);
  CHECK(!open.is_fully_defined());
  CHECK(open.is_compatible_with({2, 3}));
  CHECK(!open.is_compatible_with({2, 4}));
  CHECK(!open.is_compatible_with({3}));
  CHECK(tf::Shape().num_elements() == 1);
  CHECK(tf::Shape(std::vector<int64_t>{2, 0, 5}).num_elements() == 0);
  expect_error([&] { return open[0]; }, {"[-1, 3]", "unknown"});
  expect_error([&] { return open.num_elements(); }, {"unknown"});
  expect_error([&] { return open[2]; }, {"no axis 2"});
  expect_error([] { return tf::Shape{-2}; }, {"negative"});
  expect_error([] { return tf::Shape{1, 1, 1, 1, 1, 1, 1, 1, 1}; }, {"highest rank is 8"});
  expect_error([] { return tf::zeros({1 << 30, 1 << 30, 1 << 30}); }, {"too large"});
}

TEST_CASE("constant takes its dtype and shape from the C++ value") {
  CHECK(tf::constant(0.0).dtype() == tf::float64);
  CHECK(tf::constant(0.0F).dtype() == tf::float32);
  CHECK(tf::constant(0).dtype() == tf::int32);
  CHECK(tf::constant(int64_t{0}).dtype() == tf::int64);
  CHECK(tf::constant(true).dtype() == tf::boolean);
  CHECK(tf::zeros({1}).dtype() == tf::float32);
  CHECK(tf::constant({1}).shape() == tf::Shape{1});
  CHECK(tf::constant({{1}}).shape() == tf::Shape{1, 1});
  CHECK(tf::constant({{{1, 2}}, {{3, 4}}}).shape() == tf::Shape{2, 1, 2});
  expect_close(tf::constant(std::vector<std::vector<float>>{{1, 2}}), tf::constant({{1, 2}}, tf::float32));
  expect_close(tf::constant({1, 2, 3, 4}, {-1, 2}), tf::constant({{1, 2}, {3, 4}}));
  expect_close(tf::constant(std::vector<bool>{true, false}), tf::constant({true, false}));
  expect_close(tf::constant(std::vector<double>()), tf::zeros({0}, tf::float64));

  expect_error([] { tf::constant({{1, 2}, {3}}); }, {"ragged"});
  expect_error([] { tf::constant(std::vector<std::vector<int>>{{}, {3}}); }, {"ragged"});
  expect_error([] { tf::constant({1, 2, 3}, {2, 2}); }, {"[2, 2]"});
  expect_error([] { tf::constant(1.5, tf::int32); }, {"cast"});
  expect_error([] { tf::constant(256, tf::uint8); }, {"fit"});
}

TEST_CASE("a literal takes its operand's dtype, and tensors are never promoted") {
  const Tensor bytes = tf::constant({7}, tf::uint8);
  expect_close(tf::constant(1.0F) * 0.5, tf::constant(0.5F));
  expect_close(2 * tf::constant(1.0), tf::constant(2.0));
  CHECK((tf::constant(int64_t{0}) + (int64_t{1} << 62 | 1)).item<int64_t>() == (int64_t{1} << 62 | 1));
  expect_error([] { tf::constant(1.0F) + tf::constant(1.0); }, {"float32", "float64"});
  expect_error([&] { bytes / 255.0; }, {"uint8", "cast"});
  expect_error([&] { bytes / bytes; }, {"floordiv"});
  expect_error([&] { bytes + 256; }, {"256", "uint8"});
  expect_error([] { tf::matmul(tf::ones({2, 3}), tf::ones({4, 5})); }, {"MatMul", "[2, 3]", "[4, 5]"});
}

TEST_CASE("item and to_vector convert the elements, and values does not") {
  const Tensor x = tf::constant({1.9, -2.9});
  CHECK(x.to_vector<int>() == std::vector{1, -2});
  CHECK(tf::constant({{3}}).item<double>() == 3);
  const auto view = (x * 2).values<double>();
  const Tensor later = x * 5;
  CHECK(view[1] == -5.8);
  expect_error([&] { x.values<float>(); }, {"float64[2]", "float32"});
  expect_error([&] { x.item<double>(); }, {"float64[2]", "single"});
  expect_error([] { Tensor().shape(); }, {"empty handle"});
  expect_error([&] { x + Tensor(); }, {"empty handle"});
}

TEST_CASE("compound assignment rebinds, and leaves other handles alone") {
  Tensor x = tf::ones({1000});
  const Tensor before = x;
  x += 1;
  x *= x;
  expect_close(x, tf::fill({1000}, 4.0F));
  expect_close(before, tf::ones({1000}));
}

TEST_CASE("the everyday calls compile without ambiguity") {
  const std::vector<float> v{1, -2};
  const Tensor x = tf::reshape(tf::range(8.0F), {2, 2, 2});
  expect_values(tf::reduce_sum(x, 1), {2, 4, 10, 12});
  expect_values(tf::reduce_sum(x, {0}), {4, 6, 8, 10});
  CHECK(tf::reduce_sum(x, {0, 2}, {.keepdims = true}).shape() == tf::Shape{1, 2, 1});
  CHECK(tf::zeros({v.size(), 3}).shape() == tf::Shape{2, 3});
  expect_values(x(1, tf::Slice{0, 2}, tf::all), {4, 5, 6, 7});
  const Tensor signs = tf::constant(v);
  expect_values(tf::boolean_mask(signs, signs > 0), {1});

  const tf::Variable w(1.0F);
  const Tensor loss = tf::constant(0.25F);
  w -= loss;
  CHECK(w.shape().rank() == 0);
  if (w < loss) FAIL("0.75 is not below 0.25");
  expect_error([&] { return static_cast<bool>(signs < loss); }, {"bool[2]"});
}

TEST_CASE("tensors are printed as NumPy prints them") {
  CHECK(to_string(tf::constant(27.0F)) == "27");
  CHECK(to_string(tf::constant(0.1F)) == "0.1");
  CHECK(to_string(tf::constant({true, false})) == "[ true false]");
  CHECK(to_string(tf::constant({65}, tf::uint8)) == "[65]");
  CHECK(to_string(tf::constant({-NAN, -INFINITY})) == "[ nan -inf]");
  CHECK(to_string(tf::zeros({2, 0})) == "[]");
  CHECK(to_string(tf::constant({{1, -20}, {3, 4}})) == "[[  1 -20]\n [  3   4]]");
  CHECK(to_string(tf::reshape(tf::range(4), {2, 2, 1})) == "[[[0]\n  [1]]\n\n [[2]\n  [3]]]");
  CHECK(to_string(tf::range(1001)) == "[   0    1    2 ...  998  999 1000]");
  CHECK(to_string(tf::range(30)) ==
        "[ 0  1  2  3  4  5  6  7  8  9 10 11 12 13 14 15 16 17 18 19 20 21 22 23\n 24 25 26 27 28 29]");
  CHECK(to_string(tf::reshape(tf::range(1400), {7, 200})) ==
        "[[   0    1    2 ...  197  198  199]\n [ 200  201  202 ...  397  398  399]\n"
        " [ 400  401  402 ...  597  598  599]\n ...\n [ 800  801  802 ...  997  998  999]\n"
        " [1000 1001 1002 ... 1197 1198 1199]\n [1200 1201 1202 ... 1397 1398 1399]]");
}

TEST_CASE("tensors, shapes and dtypes go to fmt and to streams") {
  const Tensor x = tf::constant({1, 2});
  CHECK(fmt::format("{} {} {}", x, x.shape(), x.dtype()) == "[1 2] [2] int32");
  std::ostringstream out;
  out << x << x.shape() << x.dtype() << Tensor();
  CHECK(out.str() == "[1 2][2]int32<empty handle>");
}
