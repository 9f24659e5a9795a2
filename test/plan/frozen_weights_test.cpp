// Plans take frozen weights for constants, and follow every change to them.
#include <algorithm>
#include <atomic>
#include <thread>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/assign_slice.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/extend/execute.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/measure/memory.hpp"
#include "tapeflow/measure/profiler.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/train/checkpoint.hpp"
#include "tapeflow/variable.hpp"
#include "test/support/in_graph.hpp"
#include "test/support/scratch_folder.hpp"

using tf::Tensor;

namespace {

constexpr int kWidth = 128;
constexpr int64_t kWeightBytes = int64_t{kWidth} * kWidth * sizeof(float);

int64_t live_bytes() { return static_cast<int64_t>(tf::memory_stats().live_bytes); }

Tensor filled(float value) { return tf::ones({kWidth, kWidth}) * value; }
Tensor rows(int count) { return tf::ones({count, kWidth}) / kWidth; }
tf::Variable frozen(float value) { return tf::Variable(filled(value), {.trainable = false}); }

/// For weights that are all equal, gives that value. A plan runs the Abs only if it does not take them for constants.
Tensor project(const Tensor& x, const Tensor& weights) { return tf::reduce_max(tf::matmul(x, tf::abs(weights))); }

/// Whether a call computes on the weights again. The call before it makes the plan.
template <class Call>
bool recomputes(const Call& call) {
  call();
  const tf::Profiler profiler;
  call();
  const auto has_abs = [](const tf::ProfileEntry& entry) { return entry.op.find("Abs") != std::string::npos; };
  return std::ranges::any_of(profiler.entries(), has_abs);
}

const void* address_of(const tf::Variable& variable) { return variable.value().values<float>().data(); }

const tf::Variable* assigned_by_op = nullptr;

tf::Kernel increment_kernel(const tf::OpCall& /*call*/) {
  return [](tf::Buffers buffers) {
    assigned_by_op->assign_add(filled(1));
    *buffers.out<float>() = 0;
  };
}

constexpr tf::OpDef kIncrement = tf::OpDef("Increment")
                                     .output("zero", tf::float32)
                                     .trait(tf::Trait::stateful)
                                     .trait(tf::Trait::no_derivative)
                                     .shape([](const tf::OpCall& /*call*/) { return tf::Shape(); })
                                     .kernel(increment_kernel);

}  // namespace

TEST_CASE("what depends on frozen weights alone is computed once, from the moment that they are frozen") {
  const tf::Variable weights(filled(2));
  const auto traced = tf::function([&](const Tensor& x) { return project(x, weights); });
  const auto call = [&] { expect_values(traced(rows(8)), {2}); };
  CHECK(recomputes(call));
  weights.set_trainable(false);
  CHECK_FALSE(recomputes(call));
}

TEST_CASE_METHOD(ScratchFolder, "a traced function sees each kind of write to a frozen weight") {
  const tf::Variable weights = frozen(5);
  tf::Checkpoint checkpoint;
  checkpoint.add("weights", weights);
  checkpoint.save(path("five"));
  weights.assign(filled(2));

  const auto traced = tf::function([&](const Tensor& x) { return project(x, weights); });
  const auto call = [&] { return traced(rows(8)); };
  REQUIRE_FALSE(recomputes(call));

  SECTION("assign") { weights.assign(filled(5)); }
  SECTION("assign_add") { weights.assign_add(filled(3)); }
  SECTION("assign_slice") { tf::assign_slice(weights, tf::ones({kWidth, 1}) * 5, 7, 1); }
  SECTION("restore") { checkpoint.restore(path("five")); }
  SECTION("another function") {
    tf::function([&] { weights.assign_add(filled(3)); })();
  }
  SECTION("another thread") {
    std::thread([&] { weights.assign(filled(5)); }).join();
  }
  expect_values(call(), {5});
  CHECK_FALSE(recomputes(call));
}

TEST_CASE("a frozen weight that keeps changing is written in place and read on each call, and the others are not") {
  const tf::Variable changing = frozen(0);
  const tf::Variable fixed = frozen(1);
  const auto traced =
      tf::function([&](const Tensor& x) { return project(x, changing) + tf::reduce_max(tf::sqrt(fixed)); });
  const void* const storage = address_of(changing);
  for (int step = 0; step < 20; ++step) {
    expect_values(traced(rows(8)), {step + 1.0});
    changing.assign_add(filled(1));
    CHECK(address_of(changing) == storage);
  }

  // A new plan would hold a new constant.
  const tf::Profiler profiler;
  const int64_t before = live_bytes();
  expect_values(traced(rows(8)), {21});
  CHECK(live_bytes() == before);
  CHECK(profiler.table().find("Abs") != std::string::npos);
  CHECK(profiler.table().find("Sqrt") == std::string::npos);
}

TEST_CASE("the plans for all shapes share what they make of a frozen weight, and a write frees it") {
  const tf::Variable weights = frozen(1);
  const auto in_loop = [&](const Tensor& x) {
    const auto step = [&](const Tensor& state) { return tf::matmul(state, tf::abs(weights), {.transpose_b = true}); };
    const auto body = [&](const tf::Tensors& now) { return tf::Tensors{step(now[0]), now[1] + 1}; };
    return tf::while_loop([](const tf::Tensors& now) { return now[1] < 2; }, body, {x, tf::constant(0)})[0];
  };
  const tf::Shapes input_shapes = GENERATE(tf::Shapes{{-1, kWidth}}, tf::Shapes{});
  const auto traced =
      tf::function([&](const Tensor& x) { return project(in_loop(x), weights); }, {.input_shapes = input_shapes});

  const int64_t at_start = live_bytes();
  traced(rows(32));
  const int64_t with_one_plan = live_bytes();
  CHECK(with_one_plan - at_start >= kWeightBytes);
  for (int count = 33; count < 40; ++count) expect_values(traced(rows(count)), {kWidth * kWidth});
  CHECK(live_bytes() - with_one_plan < kWeightBytes);

  weights.assign(filled(2));
  CHECK(live_bytes() - at_start < kWeightBytes);
  expect_values(traced(rows(33)), {8 * kWidth * kWidth});
}

TEST_CASE("a weight that the function itself changes is no constant") {
  const tf::Variable weights = frozen(0);
  assigned_by_op = &weights;
  const auto assign = [&] {
    weights.assign_add(filled(1));
    return tf::constant(0.0F);
  };
  std::function<void(const Tensor&)> increment;
  SECTION("directly") {
    increment = [&](const Tensor&) { assign(); };
  }
  SECTION("in a branch") {
    increment = [&](const Tensor& x) { tf::cond(x(0, 0) > 0, assign, [] { return tf::constant(0.0F); }); };
  }
  SECTION("in a custom op") {
    increment = [](const Tensor&) { tf::execute(kIncrement, {}); };
  }
  const auto traced = tf::function([&](const Tensor& x) {
    const Tensor before = project(x, weights);
    increment(x);
    return tf::stack({before, project(x, weights)});
  });
  for (int call = 0; call < 3; ++call) expect_values(traced(rows(8)), {call + 0.0, call + 1.0});
}

TEST_CASE("a function that fills a cache takes frozen weights for constants, and a training step does not") {
  const bool trains = GENERATE(false, true);
  const tf::Variable weights = frozen(2);
  const tf::Variable assigned(0.0F, {.trainable = trains});
  const auto traced = tf::function([&](const Tensor& x) { assigned.assign_add(project(x, weights)); });
  CHECK(recomputes([&] { traced(rows(8)); }) == trains);
  expect_values(assigned, {4});
}

TEST_CASE("a frozen weight that a function has returned keeps its values") {
  const tf::Variable weights = frozen(2);
  const auto traced = tf::function([&] { return weights.value(); });
  const Tensor returned = traced();
  weights.assign(filled(3));
  expect_close(returned, filled(2));
  expect_close(traced(), filled(3));
}

TEST_CASE_METHOD(InGraph, "a Session takes frozen weights for constants, unless a run assigns them or feeds a read") {
  const Tensor x = tf::placeholder(tf::float32, {-1, kWidth});
  const tf::Variable weights = frozen(2);
  const Tensor read = weights.value();
  const Tensor y = project(x, read);
  const Tensor incremented = weights.assign_add(filled(1));
  const Tensor y_after = project(x, incremented);

  const auto eagerly = tf::init_scope();
  CHECK_FALSE(recomputes([&] { expect_values(session.run(y, {{x, rows(8)}}), {2}); }));
  expect_values(session.run(y, {{x, rows(8)}, {read, filled(7)}}), {7});
  expect_values(session.run(y_after, {{x, rows(8)}}), {3});
  expect_values(session.run(y, {{x, rows(8)}}), {3});
}

TEST_CASE_METHOD(InGraph, "a frozen RefVariable is a constant too") {
  const Tensor x = tf::placeholder(tf::float32, {-1, kWidth});
  const tf::RefVariable weights(filled(2), {.trainable = false});
  const Tensor y = project(x, weights);
  const Tensor y_after = project(x, weights.assign_add(filled(1)));

  const auto eagerly = tf::init_scope();
  CHECK_FALSE(recomputes([&] { expect_values(session.run(y, {{x, rows(8)}}), {2}); }));
  expect_values(session.run(y_after, {{x, rows(8)}}), {3});
  expect_values(session.run(y, {{x, rows(8)}}), {3});
}

TEST_CASE("a call sees every write to a frozen weight that another thread has finished", "[threads]") {
  for (int round = 0; round < 20; ++round) {
    const tf::Variable weights = frozen(0);
    const auto traced = tf::function([&](const Tensor& x) { return project(x, weights); });
    constexpr int kWrites = 4;
    std::atomic<int> written = 0;
    std::atomic<int> calls_begun = 0;
    const std::jthread writer([&] {
      for (int write = 1; write <= kWrites; ++write) {
        while (calls_begun < write) std::this_thread::yield();
        weights.assign_add(filled(1));
        written = write;
      }
    });
    for (int seen = 0; seen < kWrites;) {
      seen = written;
      ++calls_begun;
      const auto result = traced(rows(8)).item<float>();
      if (result < static_cast<float>(seen)) FAIL_CHECK("the call saw " << result << " of " << seen << " writes");
    }
    expect_values(traced(rows(8)), {kWrites});
  }
}
