// Plans share the constants that they pack or fold from the same tensors, and no others.
#include <algorithm>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/measure/memory.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/variable.hpp"
#include "test/support/in_graph.hpp"

using tf::Tensor;

namespace {

constexpr int kWidth = 256;
constexpr int64_t kWeightBytes = int64_t{kWidth} * kWidth * sizeof(float);

int64_t live_bytes() { return static_cast<int64_t>(tf::memory_stats().live_bytes); }

Tensor rows(int count) { return tf::ones({count, kWidth}); }

/// Checks that the plans for twenty more batch sizes hold less than one more copy of the weights.
template <class Run>
void expect_shared(const Run& run) {
  run(rows(32));
  const int64_t with_one_plan = live_bytes();
  for (int count = 33; count < 53; ++count) run(rows(count));
  CHECK(live_bytes() - with_one_plan < kWeightBytes);
}

}  // namespace

TEST_CASE("the plans of a function share packed and folded weights, and free them at the end") {
  const Tensor weights = tf::random::normal({kWidth, kWidth});
  const Tensor wide = tf::random::normal({2 * kWidth, kWidth}, {.dtype = tf::float64});
  const auto project = [&](const Tensor& x) {
    const tf::Tensors halves = tf::split(tf::cast(wide, tf::float32) / 16, 2, 0);
    return tf::matmul(x, weights) + tf::matmul(x, tf::transpose(halves[0])) + tf::matmul(x, halves[1]);
  };

  const int64_t at_start = live_bytes();
  for (const tf::Shapes& input_shapes : {tf::Shapes{{-1, kWidth}}, tf::Shapes{}}) {
    const auto traced = tf::function(project, {.input_shapes = input_shapes});
    traced(rows(32));
    const int64_t with_one_plan = live_bytes();
    for (int count = 33; count < 39; ++count) expect_close(traced(rows(count)), project(rows(count)), 1e-4);
    CHECK(live_bytes() - with_one_plan < kWeightBytes);

    // The cast, which no plan keeps, is not computed again either.
    tf::reset_peak_memory();
    traced(rows(39));
    CHECK(static_cast<int64_t>(tf::memory_stats().peak_bytes) - live_bytes() < kWeightBytes);
  }
  CHECK(live_bytes() - at_start < kWeightBytes / 4);
}

TEST_CASE_METHOD(InGraph, "the plans of a Session share folded weights, unless something behind them is fed") {
  const Tensor x = tf::placeholder(tf::float32, {-1, kWidth});
  const Tensor weights = tf::constant(std::vector<float>(size_t{kWidth} * kWidth, 1), {kWidth, kWidth});
  const Tensor factor = tf::constant(2.0F);
  const Tensor scaled = weights * factor;
  tf::Variable runs(0);
  const Tensor counted = [&] {
    const auto after_count = tf::control_dependencies({runs.assign_add(1)});
    return tf::transpose(scaled);
  }();
  const Tensor y = tf::matmul(x, counted)(0, 0);

  const auto eagerly = tf::init_scope();
  expect_shared([&](const Tensor& fed) { expect_values(session.run(y, {{x, fed}}), {2 * kWidth}); });
  expect_values(runs, {21});
  expect_values(session.run(y, {{x, rows(32)}, {factor, tf::constant(3.0F)}}), {3 * kWidth});
  expect_values(session.run(y, {{x, rows(32)}, {scaled, rows(kWidth) * 5}}), {5 * kWidth});
}

TEST_CASE("constants that differ in an operand, an attribute or their orientation are not confused") {
  const Tensor weights = tf::random::normal({kWidth, kWidth});
  const auto project = [&](const Tensor& x, double factor, bool transposed) {
    const Tensor folded = tf::matmul(weights, weights * factor, {.transpose_a = transposed});
    return tf::matmul(x, folded) + tf::matmul(x, weights, {.transpose_b = transposed});
  };
  const auto traced = tf::function(project);
  const Tensor x = tf::one_hot(tf::range(32), kWidth);
  for (const double factor : {0.01, 0.02}) {
    for (const bool transposed : {false, true}) {
      expect_close(traced(x, factor, transposed), project(x, factor, transposed), 1e-4);
    }
  }
}

TEST_CASE("weights that lie where other weights lay are packed and folded anew") {
  std::vector<float> buffer(size_t{kWidth} * kWidth);
  Tensor weights;
  const auto project = [&](const Tensor& x) { return (tf::matmul(x, weights) + tf::matmul(x, weights * 2))(0, 0); };
  const auto traced = tf::function(project, {.input_shapes = {{-1, kWidth}}});
  std::vector<decltype(tf::function(project))> earlier;  // Their plans stay alive.
  for (int value = 1; value < 7; ++value) {
    weights = Tensor();
    std::ranges::fill(buffer, value);
    const bool borrows = value > 3;
    weights = borrows ? Tensor::borrow(buffer.data(), {kWidth, kWidth}) : tf::constant(buffer, {kWidth, kWidth});
    earlier.push_back(tf::function(project));
    expect_values(earlier.back()(rows(32)), {3.0 * value * kWidth});
    expect_values(traced(rows(32 + value)), {3.0 * value * kWidth});
  }
}

TEST_CASE("a function that sees hundreds of lengths keeps a bounded number of plans") {
  // Each plan folds a constant of its own.
  const auto shift = [](const Tensor& x) { return x + tf::cast(tf::range(tf::size(x)), tf::float32); };
  const auto traced = tf::function(shift, {.input_shapes = {{-1}}});
  const auto run_lengths_from = [&](int longest) {
    for (int length = longest; length > longest - 200; --length) traced(tf::ones({length}));
  };
  run_lengths_from(1000);
  const int64_t when_full = live_bytes();
  run_lengths_from(800);
  CHECK(live_bytes() <= when_full);
}
