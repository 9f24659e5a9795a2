// A gradient through another thread's work is an error, and all other work on other threads goes on as usual.
#include <future>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/custom_gradient.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/graph.hpp"
#include "tapeflow/identity.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Tensor;
using X = const Tensor&;

Tensor on_another_thread(const std::function<Tensor()>& work) { return std::async(std::launch::async, work).get(); }

}  // namespace

TEST_CASE("a gradient through another thread's ops is refused", "[threads]") {
  const tf::Variable w(3.0);
  const Tensor x = tf::constant(2.0);
  const auto traced = tf::function([&](X v) { return v * w; });
  const auto refused = [&](const std::function<Tensor(X)>& work, const tf::Source& source) {
    tf::GradientTape tape;
    tape.watch(x);
    const Tensor product = x * w;
    const Tensor foreign = on_another_thread([&] { return work(product); });
    expect_error([&] { tape.gradient(product + traced(foreign), source); }, {"another thread", "stop_gradient"});
  };
  refused([&](X) { return w * w; }, w);
  refused([&](X) { return tf::reshape(x + 1, {1}); }, x);
  refused([](X product) { return product * 2; }, w);
  refused([&](X) { return traced(tf::constant(1.0)); }, w);
  refused([&](X) { return traced(x); }, x);
  refused([&](X) { return on_another_thread([&] { return x * 2; }) + 1; }, x);
  const auto recomputed_under_own_tape = [&](X) {
    const tf::GradientTape own;
    return tf::recompute_grad([&](X v) { return v * x; })(w * 2) * 2;
  };
  refused(recomputed_under_own_tape, x);
}

TEST_CASE("a target that another thread computed is refused", "[threads]") {
  const tf::Variable w(3.0);
  tf::GradientTape tape({.persistent = true});
  const Tensor loss = on_another_thread([&] { return w * w; });
  expect_error([&] { tape.gradient(loss, w, {.unconnected = tf::Unconnected::zero}); }, {"another thread"});
  expect_error([&] { tape.gradient(loss, tape.watched_variables()); }, {"another thread"});
  expect_error([&] { tape.jacobian(loss, w); }, {"another thread"});
}

TEST_CASE("another thread's result is a constant where it would be one on the tape's thread", "[threads]") {
  const tf::Variable w(3.0);
  const tf::Variable teacher(5.0);
  Tensor earlier;
  {
    const tf::GradientTape earlier_tape;
    earlier = on_another_thread([&] { return w * 2; });
  }
  const auto slope_beside = [&](const std::function<Tensor()>& work) {
    tf::GradientTape tape;
    return tape.gradient(w * on_another_thread(work), w);
  };
  expect_values(slope_beside([&] { return teacher * 2; }), {10});
  expect_values(slope_beside([&] { return earlier + teacher; }), {11});
  expect_values(slope_beside([&] { return tf::stop_gradient(w * w) + 1; }), {10});
  expect_values(slope_beside(tf::function([&] { return tf::stop_gradient(w * w) * 2; })), {18});
  const auto unrecorded_square = [&] {
    const auto constant = tf::stop_recording();
    return w * w;
  };
  expect_values(slope_beside(unrecorded_square), {9});

  tf::GradientTape tape;
  const Tensor foreign = on_another_thread([&] { return w * w; });
  tape.watch(foreign);
  expect_values(tape.gradient(foreign * foreign, foreign), {18});
}

TEST_CASE("a thread may sum the losses of any number of steps", "[threads]") {
  const tf::Variable w(3.0);
  Tensor total = tf::constant(0.0);
  for (int step = 0; step < 600; ++step) {
    const tf::GradientTape tape;
    const Tensor loss = w * w;
    total = on_another_thread([&] { return total + loss; });
  }
  tf::GradientTape tape;
  expect_values(tape.gradient(w * on_another_thread([&] { return total / 600; }), w), {9});
}

TEST_CASE("another thread may not add to a trace in which a tape is open", "[threads]") {
  const auto slope = tf::function([](X x) {
    tf::GradientTape tape;
    tape.watch(x);
    return tape.gradient(x + on_another_thread([&] { return x * x; }), x);
  });
  expect_error([&] { slope(tf::constant(1.0)); }, {"another thread"});
}

TEST_CASE("a trace or a graph refuses what another thread computes from a variable meanwhile", "[threads]") {
  const tf::Variable w(3.0);
  const auto doubled = [&] { return w * 2; };
  const auto shifted = [&] { return on_another_thread(doubled) + 1; };
  expect_error([&] { tf::function(shifted)(); }, {"another thread", "stop_gradient"});

  const Tensor earlier = on_another_thread(doubled);
  expect_values(tf::function([&] { return earlier + 1; })(), {7});
  const auto constant = [&] { return tf::stop_gradient(doubled()); };
  expect_values(tf::function([&] { return on_another_thread(constant) + 1; })(), {7});

  const tf::Graph graph;
  const auto building = graph.as_default();
  expect_error(shifted, {"another thread"});
}
