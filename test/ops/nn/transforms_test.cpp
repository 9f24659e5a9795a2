// The ops of neural networks under `vmap` and `jvp`, beyond what the table of ops checks.
#include <algorithm>
#include <limits>
#include <string>
#include <vector>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/graph/gradients.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/nn/attention.hpp"
#include "tapeflow/nn/bias_add.hpp"
#include "tapeflow/nn/normalization.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/transform/vmap.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Tensor;
using tf::Tensors;

Tensor attend_at(const Tensor& query, const Tensor& memory, const Tensor& offset) {
  return tf::nn::scaled_dot_product_attention(query, memory, memory, {.causal = true, .query_offset = offset});
}

/// The derivative of the row's first result along its first input, found as `jvp` finds it. The seed of the first
/// backward pass is a placeholder that is never fed, so the run throws if the second pass needs the first.
Tensor derivative_without_seed(const Row& row, const Tensor& tangent) {
  const tf::Graph graph;
  const auto building = graph.as_default();
  Tensors inputs = row.inputs;
  inputs[0] = tf::placeholder(tangent.dtype(), tangent.shape());
  const Tensor result = row.run(inputs)[0];

  const Tensor seed = tf::placeholder(result.dtype(), result.shape());
  const Tensor gradient = tf::gradients(result, {inputs[0]}, {.grad_ys = seed})[0].dense();
  const Tensor derivative = tf::gradients(gradient, {seed}, {.grad_ys = tangent})[0].dense();
  return tf::Session(graph).run(derivative, {{inputs[0], row.inputs[0]}});
}

}  // namespace

TEST_CASE("each example of a mapped attention may have its own query offset") {
  const Tensor queries = values({4, 2, 2, 3});
  const Tensor memories = values({4, 2, 5, 3});
  const Tensor offsets = tf::constant(std::vector<int64_t>{3, 0, std::numeric_limits<int64_t>::max(), 1});
  const auto gradient_at = [](const Tensor& query, const Tensor& memory, const Tensor& offset) {
    return tf::grad([&](const Tensor& x) { return attend_at(query, x, offset); })(memory);
  };

  const Tensor outputs = tf::vmap(attend_at)(queries, memories, offsets);
  const Tensor gradients = tf::vmap(gradient_at)(queries, memories, offsets);
  for (int i = 0; i < 4; ++i) {
    expect_close(outputs(i), attend_at(queries(i), memories(i), offsets(i)), 1e-12);
    expect_close(gradients(i), gradient_at(queries(i), memories(i), offsets(i)), 1e-12);
  }
  expect_error([&] { tf::vmap(attend_at)(queries, memories, ints({1, 2, -1, 0})); }, {"query_offset is -1"});
}

TEST_CASE("each example of a mapped attention may have its own mask") {
  const Tensor query = values({2, 3});
  const Tensor memory = values({3, 3});
  const Tensor masks = tf::constant({{true, false, false}, {false, true, true}, {false, false, false}});
  const bool causal = GENERATE(false, true);
  const auto attend = [&](const Tensor& mask) {
    return tf::nn::scaled_dot_product_attention(causal ? memory : query, memory, memory,
                                                {.mask = mask, .causal = causal});
  };
  const Tensor outputs = tf::vmap(attend)(masks);
  for (int i = 0; i < 3; ++i) expect_close(outputs(i), attend(masks(i)), 1e-12);
}

TEST_CASE("a bad label is an error under vmap too") {
  const auto mapped = tf::vmap(tf::nn::sparse_softmax_cross_entropy_with_logits);
  expect_error([&] { mapped(ints({0, 3}), values({2, 3})); }, {"is 3", "[0, 3)"});
}

TEST_CASE("a mapped bias of the wrong length is an error, even if only the run can tell") {
  const tf::Graph graph;
  const auto building = graph.as_default();
  const Tensor biases = tf::placeholder(tf::float64, {2, -1});
  const Tensor x = tf::placeholder(tf::float64, {2, 4, 3});
  const Tensor sums = tf::vmap(tf::nn::bias_add)(x, biases);
  expect_error([&] { tf::Session(graph).run(sums, {{x, values({2, 4, 3})}, {biases, values({2, 1})}}); });
}

TEST_CASE("a mapped layer normalisation does not overflow") {
  const Tensor x = tf::constant({{1e200, -1e200}}, tf::float64);
  const auto normalize = [&](const Tensor& scale) { return tf::nn::layer_norm(x, scale, tf::zeros_like(scale)); };
  expect_values(tf::vmap(normalize)(tf::constant({{1.0, 2.0}, {3.0, 4.0}}, tf::float64)), {1, -2, 3, -4});
}

TEST_CASE("forward derivatives of the fused ops need no result of the backward pass") {
  const std::vector<std::string> ops = {
      "Attention", "AvgPool", "BatchNorm",  "Conv2D",  "DepthwiseConv2dNative",
      "LayerNorm", "MaxPool", "LogSoftmax", "Softmax", "SoftmaxCrossEntropyWithLogits"};
  for_each_row([&](const Row& row) {
    if (std::ranges::count(ops, row.op) == 0) return;
    const Tensor tangent = values(row.inputs[0].shape());
    const auto result_at = [&](double step) {
      Tensors inputs = row.inputs;
      inputs[0] = inputs[0] + step * tangent;
      return row.run(inputs)[0];
    };
    constexpr double kStep = 1e-6;
    expect_close(derivative_without_seed(row, tangent), (result_at(kStep) - result_at(-kStep)) / (2 * kStep), 1e-6);
  });
}
