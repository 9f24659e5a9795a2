// A function with `input_shapes` has one trace for all the shapes that they allow, and refuses any other.
#include <atomic>
#include <cstdlib>
#include <thread>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/nn/layers.hpp"
#include "tapeflow/reduction.hpp"
#include "test/support/child_process.hpp"
#include "test/support/in_graph.hpp"

using tf::Tensor;
using tf::Tensors;

namespace {

/// The numbers from zero up, so that no two elements are equal.
Tensor counting(const tf::Shape& shape) { return tf::reshape(tf::range(shape.num_elements(), tf::float32), shape); }

Tensor row_sums(const Tensor& x) { return tf::reduce_sum(x * x, 1); }

Tensor parity(const Tensor& number) { return tf::floormod(number, 2); }

/// The gradient of a weighted sum along `axis`. Its rule needs the value of the axis while it is traced.
Tensor slope_along(const Tensor& axis) {
  const Tensor x = tf::ones({2, 2});
  tf::GradientTape tape;
  tape.watch(x);
  return tape.gradient(tf::reduce_sum(x, axis) * tf::constant({1.0F, 2.0F}), x);
}

void expect_slope_along(int axis, const Tensor& slope) {
  expect_values(slope, axis == 0 ? std::vector<double>{1, 2, 1, 2} : std::vector<double>{1, 1, 2, 2});
}

}  // namespace

TEST_CASE("one trace serves every extent that input_shapes leaves open") {
  const auto traced = tf::function(row_sums, {.input_shapes = {{-1, 3}}});
  for (const int rows : {2, 1, 0, 7, 2}) expect_close(traced(counting({rows, 3})), row_sums(counting({rows, 3})));
  CHECK(traced.trace_count() == 1);

  std::vector<float> sums(2);
  traced.call_into({sums}, counting({2, 3}));
  CHECK(sums == std::vector<float>{5, 50});
  expect_error([&] { traced.call_into({sums}, counting({3, 3})); }, {"call_into", "[3]"});
  CHECK(traced.trace_count() == 1);
}

TEST_CASE("input_shapes has an entry for each tensor in flattening order, and the rest still selects a trace") {
  const auto scale = [](const Tensors& pair, int factor, const Tensor& offset) {
    return tf::reduce_sum(pair[0]) * factor + tf::reduce_sum(pair[1]) + offset;
  };
  const auto traced = tf::function(scale, {.input_shapes = {{-1}, {2, -1}, {}}});
  const auto call = [&](int length, int factor, tf::DType dtype) {
    return traced(Tensors{tf::ones({length}, dtype), tf::ones({2, length}, dtype)}, factor, tf::ones({}, dtype));
  };
  expect_values(call(3, 10, tf::float32), {37});
  expect_values(call(4, 10, tf::float32), {49});
  CHECK(traced.trace_count() == 1);
  expect_values(call(4, 100, tf::float32), {409});
  CHECK(call(4, 10, tf::int32).dtype() == tf::int32);
  CHECK(traced.trace_count() == 3);
}

TEST_CASE("arguments that do not fit input_shapes are refused, whether or not functions run eagerly") {
  const auto add = [](const Tensors& terms) { return terms[0] + terms.back(); };
  const auto traced = tf::function(add, {.input_shapes = {{-1}, {-1, 3}}});
  const auto call = [&](const Tensors& terms) { traced(terms); };
  for (const bool eagerly : {true, false}) {
    tf::run_functions_eagerly(eagerly);
    const Tensor row = tf::ones({3});
    call({row, tf::ones({2, 3})});
    expect_error([&] { call({row, tf::ones({2, 1})}); }, {"argument 1", "float32[2, 1]", "[-1, 3]"});
    expect_error([&] { call({row, row}); }, {"argument 1", "float32[3]", "[-1, 3]"});
    expect_error([&] { call({row}); }, {"input_shapes", "has 2", "have 1", "float32[3]", "[-1, 3]"});
  }
  expect_error([&] { tf::function(add, {.input_shapes = {{-2}}}); }, {"negative extent -2"});
}

TEST_CASE("tapes outside and inside a function with input_shapes see the broadcasting of each call") {
  const auto product = [](const Tensor& a, const Tensor& b) { return tf::reduce_mean(a * b * a); };
  const auto slopes_of = [](const auto& function, const Tensor& a, const Tensor& b) {
    tf::GradientTape tape;
    tape.watch(a);
    tape.watch(b);
    const tf::Gradients slopes = tape.gradient(function(a, b), Tensors{a, b});
    return Tensors{slopes[0].dense(), slopes[1].dense()};
  };
  const tf::FunctionOptions options{.input_shapes = {{-1}, {-1}}};
  const auto under_tape = tf::function(product, options);
  const auto with_tape =
      tf::function([&](const Tensor& a, const Tensor& b) { return slopes_of(under_tape, a, b); }, options);

  for (const auto& [a_length, b_length] : {std::pair{3, 3}, {1, 4}, {5, 1}}) {
    const Tensor a = counting({a_length}) + 1;
    const Tensor b = counting({b_length}) + 2;
    for (const int i : {0, 1}) {
      expect_close(slopes_of(under_tape, a, b)[i], slopes_of(product, a, b)[i]);
      expect_close(with_tape(a, b)[i], slopes_of(product, a, b)[i]);
    }
  }
  CHECK(under_tape.trace_count() == 1);
  CHECK(with_tape.trace_count() == 1);
}

TEST_CASE("an inner function with input_shapes has one trace, whatever the outer trace knows of the shapes") {
  const auto inner = tf::function(row_sums, {.input_shapes = {{-1, 3}}});
  const auto call_inner = [&](const Tensor& x) { return inner(x) + 1; };
  const auto all_known = tf::function(call_inner);
  const auto none_known = tf::function(call_inner, {.input_shapes = {{-1, -1}}});
  for (const int rows : {2, 5}) {
    const Tensor x = counting({rows, 3});
    expect_close(all_known(x), row_sums(x) + 1);
    expect_close(none_known(x), row_sums(x) + 1);
  }
  CHECK(inner.trace_count() == 1);
  CHECK(none_known.trace_count() == 1);
  expect_error([&] { all_known(counting({2, 4})); }, {"argument 0", "[2, 4]", "[-1, 3]"});
  expect_error([&] { none_known(counting({2, 4})); }, {"argument_0", "[2, 4]", "[-1, 3]"});
}

TEST_CASE_METHOD(InGraph, "a Graph checks a fixed extent when it runs, even if only the number was used") {
  const auto width = [](const Tensor& x) { return tf::constant(x.shape()[1]); };
  const auto traced = tf::function(width, {.input_shapes = {{-1, 3}}});
  const Tensor x = tf::placeholder(tf::float32, {-1, -1});
  const Tensor result = traced(x);
  expect_error([&] { traced(tf::placeholder(tf::float32, {-1, 4})); }, {"argument 0", "[-1, 4]", "[-1, 3]"});

  expect_values(session.run(result, {{x, tf::ones({2, 3})}}), {3});
  expect_error([&] { session.run(result, {{x, tf::ones({2, 4})}}); }, {"argument_0", "[2, 4]", "[-1, 3]"});
}

TEST_CASE("the results of an inner function keep the extents that its trace knew") {
  const tf::nn::Dense dense(4, 6);
  const tf::FunctionOptions options{.input_shapes = {{-1, -1, 4}}};
  const auto inner = tf::function([&](const Tensor& x) { return dense(x); }, options);
  const auto outer = tf::function([&](const Tensor& x) { return inner(x).shape(); }, options);
  CHECK(outer(tf::ones({2, 3, 4})) == tf::Shape{-1, -1, 6});
}

TEST_CASE("a variable that is made on the first call starts from the arguments of that call") {
  tf::Variable total;
  const auto accumulate = [&](const Tensor& x) {
    if (!total.defined()) total = tf::Variable(tf::reduce_mean(x, 0) * tf::cast(tf::shape(x)(0), tf::float32));
    return total.assign_add(tf::reduce_sum(x, 0));
  };
  const auto traced = tf::function(accumulate, {.input_shapes = {{-1, 2}}});
  expect_values(traced(counting({2, 2})), {4, 8});
  expect_values(traced(tf::ones({5, 2})), {9, 13});
  expect_values(traced(tf::ones({1, 2})), {10, 14});
  CHECK(traced.trace_count() == 2);
}

TEST_CASE("an axis that comes from the shape of an argument ties the trace to that shape, and not to the contents") {
  const auto by_parity = [](const Tensor& ids) { return slope_along(parity(tf::size(ids + 1))); };
  const tf::FunctionOptions options{.input_shapes = {{-1}}};
  const auto traced = tf::function(by_parity, options);
  const auto with_one_more = [&](const Tensor& ids) { return traced(tf::concat({ids, tf::range(1)}, 0)); };
  const auto outer = tf::function(with_one_more, options);
  const auto branch = [&](const Tensor& ids) {
    const auto no_slope = [] { return tf::zeros({2, 2}); };
    const auto slope = [&] { return by_parity(ids); };
    return tf::cond(ids(0) >= 0, slope, no_slope);
  };
  const auto in_branch = tf::function(branch, options);

  for (int id = 0; id < 3; ++id) {
    for (const int length : {2, 3}) {
      const Tensor ids = tf::fill({length}, id);
      expect_slope_along(length % 2, traced(ids));
      expect_slope_along(length % 2, in_branch(ids));
    }
  }
  CHECK(traced.trace_count() == 2);
  CHECK(in_branch.trace_count() == 2);

  for (int id = 0; id < 3; ++id) {
    for (const int length : {2, 3}) expect_slope_along((length + 1) % 2, outer(tf::fill({length}, id)));
  }
  CHECK(outer.trace_count() == 2);
  expect_slope_along(1, traced(tf::ones({5})));  // The shape of a floating tensor serves as well.
}

TEST_CASE("an axis that comes from a rank or a fixed extent ties the trace to nothing") {
  const tf::FunctionOptions options{.input_shapes = {{-1, 3}}};
  const auto by_rank = tf::function([](const Tensor& ids) { return slope_along(tf::rank(ids) - 1); }, options);
  const auto by_extent = tf::function([](const Tensor& ids) { return slope_along(tf::shape(ids)(1) - 3); }, options);
  for (int rows = 1; rows < 4; ++rows) {
    expect_slope_along(1, by_rank(tf::fill({rows, 3}, rows)));
    expect_slope_along(0, by_extent(tf::fill({rows, 3}, rows)));
  }
  CHECK(by_rank.trace_count() == 1);
  CHECK(by_extent.trace_count() == 1);
}

TEST_CASE("a trace that is tied to the contents of an argument is not reused for a longer or shorter one") {
  const tf::FunctionOptions options{.input_shapes = {{-1}}};
  const auto by_sum = tf::function([](const Tensor& ids) { return slope_along(parity(tf::reduce_sum(ids))); }, options);
  for (const int length : {2, 3, 1, 2}) expect_slope_along(length % 2, by_sum(tf::ones({length}, tf::int32)));
  CHECK(by_sum.trace_count() == 3);

  // Here the contents decide a shape.
  const auto by_range =
      tf::function([](const Tensor& n) { return slope_along(parity(tf::size(tf::range(n(0))))); }, options);
  for (const int count : {2, 3, 2}) expect_slope_along(count % 2, by_range(tf::fill({1}, count)));
  CHECK(by_range.trace_count() == 2);

  const auto count_positive = [](const Tensor& x) { return slope_along(parity(tf::size(tf::boolean_mask(x, x > 0)))); };
  expect_error([&] { tf::function(count_positive, options)(tf::ones({2})); }, {"must be constant"});
}

// It is hidden, because the next case runs it in a process whose traces are checked.
TEST_CASE("checking compares traces that were made for different shapes", "[.checked_traces]") {
  float factor = 2;
  const auto traced = tf::function([&](const Tensor& x) { return row_sums(x) * factor; }, {.input_shapes = {{-1, 3}}});
  for (const int rows : {1, 4, 2}) expect_values(traced(tf::ones({rows, 3}))(0), {6});
  CHECK(traced.trace_count() == 1);
  factor = 3;
  expect_error([&] { traced(tf::ones({5, 3})); }, {"is 3 where it was 2"});
}

TEST_CASE("TAPEFLOW_CHECK_TRACES works with input_shapes") {
  const auto run_hidden_case = [](const Announce& /*announce*/) {
    setenv("TAPEFLOW_CHECK_TRACES", "1", /*replace=*/1);
    execl("/proc/self/exe", "test_trace", "[checked_traces]", nullptr);
    demand(false, "cannot run the test program again");
  };
  CHECK(failure_in_child(run_hidden_case).empty());
}

TEST_CASE("threads call one trace with different shapes", "[threads]") {
  const Tensor weights = counting({64, 48}) / 1000;
  const auto project = [&](const Tensor& x) { return tf::matmul(x, tf::transpose(weights * 2)); };
  const auto traced = tf::function(project, {.input_shapes = {{-1, 48}}});
  std::atomic<int> wrong{0};
  const auto work = [&](int first) {
    for (int rows = first; rows < first + 50; ++rows) {
      const Tensor x = tf::ones({rows, 48});
      if (tf::reduce_any(traced(x) - project(x) > 1e-3).item<bool>()) ++wrong;
    }
  };
  std::vector<std::thread> threads;
  for (const int first : {1, 1, 30, 60}) threads.emplace_back(work, first);
  for (std::thread& thread : threads) thread.join();
  CHECK(wrong == 0);
  CHECK(traced.trace_count() == 1);
}
