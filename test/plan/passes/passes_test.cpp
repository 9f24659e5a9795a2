// Each pass changes the kernels that the profiler shows for a function, and does not change its results.
#include <algorithm>

#include "tapeflow/activation.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/convolution.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/plan_passes.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/measure/profiler.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/variable.hpp"
#include "test/acceptance/sample.hpp"
#include "test/support/expect.hpp"
#include "test/support/plan_passes.hpp"

namespace {

using Names = std::vector<std::string>;

/// The kernels that one call of the traced function runs, sorted.
template <class F, class... Args>
Names kernels_of(F f, const Args&... args) {
  const auto traced = tf::function(f);
  traced(args...);
  return kernels_run_by([&] { traced(args...); });
}

/// Checks that the traced function runs the kernels `with`, and other kernels if the pass is off.
template <class F, class... Args>
void check_pass(const char* pass, const Names& with, F f, const Args&... args) {
  INFO(pass);
  CHECK(kernels_of(f, args...) == with);
  tf::set_plan_pass_enabled(pass, false);
  const Names without = kernels_of(f, args...);
  tf::set_plan_pass_enabled(pass, true);
  CHECK(without != with);
}

/// Checks that the traced function gives exactly what the eager one does.
template <class F, class... Args>
void check_same_values(F f, const Args&... args) {
  const tf::Tensors want = f(args...);
  const tf::Tensors got = tf::function(f)(args...);
  for (size_t i = 0; i < want.size(); ++i) {
    CAPTURE(i);
    expect_close(got[i], want[i], 0);
  }
}

}  // namespace

TEST_CASE("each pass changes what runs, and can be switched off") {
  using tf::Tensor;
  const Tensor m = tf::ones({64, 64});

  const auto times_one = [](Tensor x) { return tf::tanh(x * 1); };
  check_pass("simplify", {"Tanh"}, times_one, m);

  const auto same_product_twice = [](Tensor x) { return std::pair(tf::matmul(x, x), tf::matmul(x, x)); };
  check_pass("merge_equal_steps", {"MatMul"}, same_product_twice, m);

  const auto transposed_product = [](Tensor x) { return tf::matmul(tf::transpose(x), x); };
  check_pass("fold_transposes", {"MatMul"}, transposed_product, m);

  const auto swap_columns = [](Tensor x) { return tf::stack({2 * x(tf::all, 1), x(tf::all, 0)}, 1); };
  check_pass("fuse_lanes", {"StridedSlice+Mul+StridedSlice+Pack"}, swap_columns, tf::ones({1000, 2}));

  const auto weighted_sum = [](Tensor x) { return tf::reduce_sum(x * x(0)); };
  check_pass("fuse_small_steps", {"StridedSlice+Mul+Sum"}, weighted_sum, tf::ones({3}));

  const auto dense_layer = [](Tensor x, Tensor b) { return tf::nn::relu(tf::matmul(x, x) + b + x); };
  check_pass("fuse_epilogues", {"MatMul+AddV2+AddV2+Relu"}, dense_layer, m, tf::ones({64}));

  const auto convolution = [](Tensor x, Tensor w, Tensor b) { return tf::nn::relu(tf::nn::conv2d(x, w) + b); };
  check_pass("fuse_epilogues", {"Conv2D+AddV2+Relu"}, convolution, tf::ones({1, 5, 5, 2}), tf::ones({3, 3, 2, 4}),
             tf::ones({4}));

  const auto shared_weight = [](Tensor x) {
    return tf::matmul(tf::matmul(x, x, {.transpose_b = true}), x, {.transpose_b = true});
  };
  check_pass("pack_weights", {"MatMul", "MatMul", "PackWeight"}, shared_weight, m);

  const auto chain = [](Tensor x) { return tf::tanh(x * x) + 1; };
  check_pass("fuse_elementwise", {"Mul+Tanh+AddV2"}, chain, m);

  const auto difference_of_rows = [](Tensor x) { return tf::unstack(x)[1] - tf::unstack(x)[2]; };
  check_pass("view_slices", {"Sub"}, difference_of_rows, m);
}

TEST_CASE("the ReLU mask and the bias sum of a pool's gradient run at the pooled size") {
  const auto gradients = [](tf::Tensor images, tf::Tensor bias) {
    tf::GradientTape tape;
    tape.watch({images, bias});
    const auto both =
        tape.gradient(tf::square(tf::nn::max_pool(tf::nn::relu(images + bias), {2, 2}) - 1), {images, bias});
    return std::pair{both[0].dense(), both[1].dense()};
  };
  const tf::Tensor images = tf::reshape(tf::sin(tf::range(0.0, 96.0)), {2, 4, 4, 3});
  const tf::Tensor bias = tf::constant({-0.9, 0.0, 0.4});
  const auto traced = tf::function(gradients);
  const tf::Profiler profiler;
  const auto got = traced(images, bias);
  for (const tf::ProfileEntry& entry : profiler.entries()) {
    const bool shrunk = entry.op.ends_with("ReluGrad") || entry.op == "SumToShape";
    if (shrunk) CHECK(entry.inputs.find("[2, 4, 4, 3]") == std::string::npos);
  }
  expect_close(got.first, gradients(images, bias).first, 1e-12);
  expect_close(got.second, gradients(images, bias).second, 1e-12);
}

TEST_CASE("a product computes only the columns that are used") {
  using tf::Tensor;
  const auto middle_columns = [](const Tensor& a, const Tensor& b) {
    return tf::Tensors{tf::split(tf::matmul(a, b, {.transpose_b = true}), {10, 40, 14}, 1)[1]};
  };
  const Tensor a = sample({20, 30}, 1);
  const Tensor b = sample({64, 30}, 2);
  check_pass("narrow_products", {"MatMul"}, middle_columns, a, b);
  expect_close(tf::function(middle_columns)(a, b)[0], middle_columns(a, b)[0], 1e-12);
}

TEST_CASE("a chain reads the pieces of a split and writes those of a concatenation in place") {
  const WithoutSmallPrograms each_op_shows;
  using tf::Tensor;
  const tf::Shape shape = GENERATE(tf::Shape{5, 99}, tf::Shape{70, 3, 33}, tf::Shape{2, 3300});
  const Tensor x = sample(shape, 1);
  const auto gated = [](const Tensor& whole) {
    const tf::Tensors pieces = tf::split(whole, 3, 1);
    return tf::Tensors{tf::concat({tf::tanh(pieces[2]) * pieces[0], pieces[1] - 1}, 1)};
  };
  CHECK(kernels_of(gated, x) == Names{"Tanh+Mul+Sub+ConcatV2"});
  check_same_values(gated, x);

  // One piece of the result is used again, one comes twice, and one comes from outside the chain.
  const auto with_copies = [](const Tensor& whole) {
    const tf::Tensors pieces = tf::split(whole, 3, 1);
    const Tensor reused = tf::exp(pieces[0]);
    const Tensor twice = reused * pieces[1];
    return tf::Tensors{tf::concat({twice, reused, twice, tf::reverse(reused, 0), pieces[2] * 2}, 1), reused};
  };
  check_same_values(with_copies, x);

  const auto with_other_reader = [](const Tensor& whole) {
    const tf::Tensors pieces = tf::split(whole, 3, 1);
    return tf::Tensors{tf::tanh(pieces[0]) + pieces[1], tf::reduce_sum(pieces[1], 1), pieces[2]};
  };
  CHECK(std::ranges::count(kernels_of(with_other_reader, x), "Split") == 1);
  check_same_values(with_other_reader, x);
}

TEST_CASE("fused steps treat NaN and infinity as single ops do") {
  const int rows = GENERATE(3, 200);
  const auto layers = [](tf::Tensor x, tf::Tensor w, tf::Tensor bias) {
    const tf::Tensor hidden = tf::nn::relu(tf::matmul(x, w) + bias);
    const tf::Tensor images = tf::nn::conv2d(tf::reshape(x, {1, -1, 1, 4}), tf::reshape(w, {1, 1, 4, 4}));
    return tf::Tensors{hidden, tf::matmul(x, w, {.transpose_b = true}) + hidden * 1, tf::nn::relu(images + bias)};
  };
  const tf::Tensor x = tf::ones({rows, 4});
  const tf::Tensor bias = tf::constant({NAN, INFINITY, -INFINITY, -4.0F});
  const tf::Tensors want = layers(x, tf::ones({4, 4}), bias);
  const tf::Tensors got = tf::function(layers)(x, tf::ones({4, 4}), bias);
  for (size_t i = 0; i < want.size(); ++i) expect_close(got[i], want[i], 0);
}

TEST_CASE("an elementwise op runs before a broadcast or a fill of its inputs") {
  const WithoutSmallPrograms each_op_shows;
  using tf::Tensor;
  const Tensor row = sample({5}, 1);
  const Tensor matrix = sample({7, 5}, 2);
  const auto scaled = [](const Tensor& x, const Tensor& y) { return tf::Tensors{tf::fill({7, 5}, x) * y}; };
  CHECK(kernels_of(scaled, row(0), matrix) == Names{"Mul"});

  const auto repeated = [](const Tensor& x) { return tf::Tensors{tf::tanh(tf::broadcast_to(x, {7, 5}))}; };
  const auto traced = tf::function(repeated);
  const tf::Profiler profiler;
  traced(row);
  const std::vector<tf::ProfileEntry> entries = profiler.entries();
  const auto tanh = std::ranges::find(entries, "Tanh", &tf::ProfileEntry::op);
  REQUIRE(tanh != entries.end());
  CHECK(tanh->inputs.find("[5]") != std::string::npos);

  const auto mixed = [](const Tensor& x, const Tensor& y) {
    const Tensor rows = tf::broadcast_to(x, {3, 7, 5});
    const Tensor filled = tf::fill({7, 1}, x(0));
    return tf::Tensors{rows, rows * 1, rows - y, filled / x, tf::where(rows > filled, rows, filled), filled > 0};
  };
  check_same_values(mixed, row, matrix);
}

TEST_CASE("a choice by one constant costs no step, and keeps its shape and its value") {
  const WithoutSmallPrograms each_op_shows;
  using tf::Tensor;
  const Tensor row = sample({5}, 1);
  const Tensor matrix = sample({7, 5}, 2);
  const auto chosen = [](const Tensor& x) { return tf::where(tf::constant(false), tf::exp(x), tf::tanh(x)); };
  check_pass("simplify", {"Tanh"}, chosen, row);

  const auto mixed = [](const Tensor& x, const Tensor& y) {
    const Tensor yes = tf::constant(true);
    return tf::Tensors{tf::where(yes, x, y), tf::where(yes, y, x), tf::where(tf::reshape(yes, {1, 1}), x, -x)};
  };
  check_same_values(mixed, row, matrix);

  const tf::Variable variable(row);
  const auto before_update = tf::function([&] {
    const Tensor old = tf::where(tf::constant(true), variable, 0);
    variable.assign_add(row);
    return old;
  });
  expect_close(before_update(), row, 0);
  expect_close(before_update(), 2 * row, 0);
}

TEST_CASE("a product and a sum in one link round as two ops do") {
  using tf::Tensor;
  const tf::DType dtype = GENERATE(tf::float32, tf::float64);
  const int64_t columns = GENERATE(3, 1001);
  const auto sums = [](const Tensor& a, const Tensor& row, const Tensor& scalar) {
    const Tensor kept = a * row;
    const Tensor doubled = row * scalar * a;
    return tf::Tensors{a * a + row, scalar + a * scalar, (a * 3 + a) * row + a, kept + a, kept, doubled + doubled};
  };
  check_same_values(sums, sample({4, columns}, 1, dtype), sample({columns}, 2, dtype), sample({}, 3, dtype));
}

TEST_CASE("small steps share a chain even if neither reads the other") {
  const auto apart = [](const tf::Tensor& x) { return tf::Tensors{tf::tanh(x), tf::exp(x)}; };
  CHECK(kernels_of(apart, sample({8}, 1)) == Names{"Tanh+Exp"});
  CHECK(kernels_of(apart, sample({1000}, 1)) == Names{"Exp", "Tanh"});
  check_same_values(apart, sample({8}, 1));
}
