// The typed convolution and pooling functions. The reference cases and the table check the ops beneath them.
#include "tapeflow/convolution.hpp"

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/reduction.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/expect.hpp"

namespace nn = tf::nn;
using tf::Padding;

namespace {

tf::Tensor counting(const tf::Shape& shape) {
  std::vector<double> numbers(shape.num_elements());
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<double>(i + 1);
  return tf::constant(numbers, shape);
}

void expect_result(const tf::Tensor& got, const tf::Shape& shape, const std::vector<double>& want) {
  expect_close(got, tf::constant(want, shape));
}

}  // namespace

TEST_CASE("conv2d and depthwise_conv2d follow their options") {
  const tf::Tensor x = counting({1, 2, 3, 1});
  const tf::Tensor pair = tf::ones({1, 2, 1, 1}, tf::float64);
  expect_result(nn::conv2d(x, pair), {1, 2, 2, 1}, {3, 5, 9, 11});
  expect_result(nn::conv2d(x, pair, {.padding = Padding::same}), {1, 2, 3, 1}, {3, 5, 3, 9, 11, 6});
  expect_result(nn::conv2d(x, pair, {.strides = {2, 1}}), {1, 1, 2, 1}, {3, 5});
  expect_result(nn::conv2d(x, pair, {.dilations = 2}), {1, 2, 1, 1}, {4, 10});
  expect_result(nn::conv2d(x, pair, {.strides = 2, .padding = Padding::exactly(0, 1, 1, 0)}), {1, 2, 2, 1},
                {1, 5, 0, 0});
  expect_result(nn::depthwise_conv2d(counting({1, 1, 1, 2}), counting({1, 1, 2, 2})), {1, 1, 1, 4}, {1, 2, 6, 8});
}

TEST_CASE("conv1d can be causal, strided and dilated") {
  const tf::Tensor x = counting({1, 4, 1});
  const tf::Tensor filters = counting({2, 1, 1});
  expect_result(nn::conv1d(x, filters, {.padding = Padding::exactly(1, 0)}), {1, 4, 1}, {2, 5, 8, 11});
  expect_result(nn::conv1d(x, filters, {.stride = 2}), {1, 2, 1}, {5, 11});
  expect_result(nn::conv1d(x, filters, {.dilation = 3}), {1, 1, 1}, {9});
}

TEST_CASE("a transposed convolution is the adjoint of the plain one") {
  const nn::Conv2DOptions options = {.strides = {2, 3}, .padding = Padding::same};
  const tf::Tensor x = values({2, 5, 6, 3});
  const tf::Tensor w = values({3, 2, 3, 4});
  const tf::Tensor y = values({2, 3, 2, 4});
  const tf::Tensor back = nn::conv2d_transpose(y, w, x.shape(), options);
  expect_close(tf::reduce_sum(back * x), tf::reduce_sum(nn::conv2d(x, w, options) * y), 1e-12);
  expect_close(nn::conv2d_transpose(y, w, {5, 6}, options), back, 0);

  const tf::Tensor sequence = counting({1, 2, 1});
  const tf::Tensor filters = counting({2, 1, 1});
  expect_result(nn::conv1d_transpose(sequence, filters, {1, 4, 1}, {.stride = 2}), {1, 4, 1}, {1, 2, 2, 4});
  expect_result(nn::conv1d_transpose(sequence, filters, 3), {1, 3, 1}, {1, 4, 4});
}

TEST_CASE("a convolution with groups equals a convolution for each group") {
  const tf::Tensor x = values({2, 4, 5, 6});
  const tf::Tensor filters = values({3, 2, 3, 4});
  const tf::Tensors xs = tf::split(x, 2, 3);
  const tf::Tensors halves = tf::split(filters, 2, 3);
  const tf::Tensor y = nn::conv2d(x, filters, {.groups = 2});
  expect_close(y, tf::concat({nn::conv2d(xs[0], halves[0]), nn::conv2d(xs[1], halves[1])}, 3), 1e-12);
  const tf::Tensor back = nn::conv2d_transpose(y, filters, {4, 5}, {.groups = 2});
  expect_close(tf::reduce_sum(back * x), tf::reduce_sum(y * y), 1e-12);
  CHECK(nn::conv2d(values({0, 4, 5, 6}), filters, {.groups = 2}).shape() == tf::Shape{0, 2, 4, 4});

  expect_error([&] { nn::conv2d(x, filters, {.groups = 4}); }, {"6 channels", "4 groups of 3"});
  expect_error([&] { nn::conv2d(x, values({3, 2, 2, 4}), {.groups = 3}); }, {"4 filters", "3 groups"});
  expect_error([&] { nn::conv2d(x, filters, {.groups = 0}); }, {"groups", "0"});
  expect_error([&] { nn::depthwise_conv2d(x, values({1, 1, 6, 1}), {.groups = 2}); }, {"depthwise", "groups"});
}

TEST_CASE("a pool's strides default to its window") {
  const tf::Tensor x = counting({1, 2, 4, 1});
  const tf::Tensor sequence = counting({1, 5, 1});
  expect_result(nn::max_pool(x, {2, 2}), {1, 1, 2, 1}, {6, 8});
  expect_result(nn::max_pool(x, 2, {.strides = 1}), {1, 1, 3, 1}, {6, 7, 8});
  expect_result(nn::max_pool(-x, {1, 3}, {.padding = Padding::exactly(0, 0, 2, 0)}), {1, 2, 2, 1}, {-1, -2, -5, -6});
  expect_result(nn::avg_pool(x, {2, 3}, {.padding = Padding::same}), {1, 1, 2, 1}, {3.5, 5.5});
  expect_result(nn::max_pool1d(sequence, 2), {1, 2, 1}, {2, 4});
  expect_result(nn::avg_pool1d(sequence, 2, {.padding = Padding::same}), {1, 3, 1}, {1.5, 3.5, 5});
}

TEST_CASE("FusedConv2D adds a bias and rectifies") {
  const tf::Tensors inputs = {counting({1, 1, 2, 1}), counting({1, 1, 1, 2}), tf::constant({-1.5, -3.0})};
  tf::Attrs attrs = {{"strides", std::vector<int64_t>{1, 1, 1, 1}}, {"padding", "VALID"}};
  expect_values(tf::execute_op("FusedConv2D", inputs, attrs)[0], {-0.5, -1, 0.5, 1});
  attrs["relu"] = true;
  expect_values(tf::execute_op("FusedConv2D", inputs, attrs)[0], {0, 0, 0.5, 1});
  expect_error([&] { tf::execute_op("FusedConv2D", {inputs[0], inputs[1], values({3})}, attrs); }, {"bias", "[3]"});
}

TEST_CASE("convolutions and pools refuse what they cannot do, and say why") {
  const tf::Tensor x = values({1, 3, 3, 2});
  const tf::Tensor w = values({2, 2, 2, 1});
  const tf::Tensor sequence = values({1, 4, 2});
  expect_error([&] { nn::conv2d(x, values({2, 2, 3, 1})); }, {"Conv2D", "2 channels", "[2, 2, 3, 1]"});
  expect_error([&] { nn::conv2d(x, w, {.dilations = 3}); }, {"4 by 4", "[1, 3, 3, 2]"});
  expect_error([&] { nn::conv2d(x, w, {.strides = int64_t{1} << 62}); }, {"strides"});
  expect_error([&] { nn::conv2d(x, w, {.padding = Padding::exactly(-1)}); }, {"explicit_paddings", "-1"});
  expect_error([&] { nn::conv2d(x, values({0, 2, 2, 1})); }, {"0 by 2"});
  expect_error([&] { nn::conv1d(x, w); }, {"conv1d", "[1, 3, 3, 2]"});
  expect_error([&] { nn::conv1d(sequence, values({2, 2, 1}), {.padding = Padding::exactly(1, 1, 0, 0)}); }, {"conv1d"});
  expect_error([&] { nn::conv2d_transpose(values({1, 2, 2, 1}), w, {5, 5}); }, {"[1, 4, 4, 1]", "[1, 2, 2, 1]"});
  expect_error([&] { nn::conv2d_transpose(x, w, {int64_t{1} << 32, 3}); }, {"int32"});
  expect_error([&] { nn::max_pool(x, 2, {.padding = Padding::exactly(2)}); }, {"MaxPool", "padding"});
  expect_error([&] { nn::max_pool(x, 2, {.strides = 1, .padding = Padding::exactly(0, 2)}); }, {"padding"});
  expect_error([&] { nn::avg_pool(x, 2, {.padding = Padding::exactly(1)}); }, {"avg_pool"});

  tf::Attrs attrs = {{"strides", std::vector<int64_t>{1, 1, 1, 1}}, {"padding", "SAME"}, {"data_format", "NCHW"}};
  expect_error([&] { tf::execute_op("Conv2D", {x, w}, attrs); }, {"NCHW", "NHWC"});
  attrs.erase("data_format");
  attrs["explicit_paddings"] = std::vector<int64_t>(8);
  expect_error([&] { tf::execute_op("Conv2D", {x, w}, attrs); }, {"explicit_paddings", "SAME"});
}

TEST_CASE("the filter's gradient over a huge batch of empty images is zero at once") {
  const tf::Tensor images = tf::zeros({int64_t{1} << 40, 0, 3, 2});
  const tf::Tensor filter = tf::ones({1, 1, 2, 1});
  const tf::Attrs attrs = {{"strides", {1, 1, 1, 1}}, {"padding", "SAME"}};
  const tf::Tensors inputs = {images, tf::constant({1, 1, 2, 1}), images};
  expect_close(tf::execute_op("DepthwiseConv2dNativeBackpropFilter", inputs, attrs)[0], tf::zeros_like(filter), 0);
}
