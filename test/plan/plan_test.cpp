// Plans that are made from a program alone, and run on memory that the caller owns.
#include "lib/plan/plan.hpp"

#include <array>

#include "lib/core/pool_stats.hpp"
#include "lib/ops/support/patterns.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/measure/profiler.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::ValueId;

constexpr int64_t kWidth = 2;

/// Takes vectors x and y, and gives x * y + x.
tf::Program product_plus_first() {
  tf::Program program;
  const ValueId x = program.add_value(tf::float64, {kWidth});
  const ValueId y = program.add_value(tf::float64, {kWidth});
  const ValueId product = program.add_value(tf::float64, {kWidth});
  const ValueId sum = program.add_value(tf::float64, {kWidth});
  program.arguments = {x, y};
  program.steps.push_back({.op = &tf::patterns::multiply, .inputs = {x, y}, .outputs = {product}});
  program.steps.push_back({.op = &tf::patterns::add, .inputs = {product, x}, .outputs = {sum}});
  program.results = {sum};
  return program;
}

/// Runs a plan of `product_plus_first` once, on bound memory.
void run_on_ones(const tf::Plan& plan) {
  const std::array<double, kWidth> ones{1, 1};
  std::array<double, kWidth> result{};
  const tf::pool::Block memory = tf::pool::make_block(plan.frame_bytes());
  tf::Plan::Frame frame(plan, memory.get());
  frame.bind_argument(0, ones.data());
  frame.bind_argument(1, ones.data());
  frame.bind_result(0, result.data());
  plan.run(frame);
}

}  // namespace

TEST_CASE("a plan needs no graph") {
  const tf::Plan plan(product_plus_first());
  const tf::Tensors arguments{tf::constant({1.0, 2.0}), tf::constant({10.0, 20.0})};
  expect_values(plan.run(arguments)[0], {11, 42});
}

TEST_CASE("one frame runs on slice after slice of the caller's buffers, and keeps its other bindings") {
  const tf::Plan plan(product_plus_first(), {.binds_memory = true});
  const std::array<double, 3 * kWidth> xs{1, 2, 3, 4, 5, 6};
  const std::array<double, kWidth> y{10, 20};
  std::array<double, 3 * kWidth> results{};

  const tf::pool::Block memory = tf::pool::make_block(plan.frame_bytes());
  const size_t live_bytes = tf::pool::stats().live_bytes;
  tf::Plan::Frame frame(plan, memory.get());
  frame.bind_argument(1, y.data());
  for (size_t start = 0; start < xs.size(); start += kWidth) {
    frame.bind_argument(0, &xs[start]);
    frame.bind_result(0, &results[start]);
    plan.run(frame);
  }
  CHECK(tf::pool::stats().live_bytes == live_bytes);
  CHECK(results == std::array<double, 3 * kWidth>{11, 42, 33, 84, 55, 126});
}

TEST_CASE("memory cannot be bound to a result that has no kernel output of its own") {
  tf::Program program = product_plus_first();
  SECTION("an argument") { program.results.push_back(program.arguments[0]); }
  SECTION("a second copy of a result") { program.results.push_back(program.results.front()); }
  expect_error([&] { const tf::Plan plan(program, {.binds_memory = true}); }, {"must come from a kernel"});
}

TEST_CASE("the profiler and errors leave out a step that runs steps of its own") {
  const bool runs_own_steps = GENERATE(false, true);
  const tf::PlanOptions options{.binds_memory = true};
  tf::Program program = product_plus_first();
  program.steps[0].runs_own_steps = runs_own_steps;

  const tf::Profiler profiler;
  run_on_ones(tf::Plan(program, options));
  CHECK(profiler.entries().size() == program.steps.size() - (runs_own_steps ? 1 : 0));

  program.steps[0].fused_kernel = std::make_shared<tf::Kernel>([](tf::Buffers) { throw tf::Error("it failed"); });
  std::string message;
  try {
    run_on_ones(tf::Plan(program, options));
  } catch (const tf::Error& error) {
    message = error.message();
  }
  CHECK(message == (runs_own_steps ? "it failed" : "Mul: it failed"));
}
