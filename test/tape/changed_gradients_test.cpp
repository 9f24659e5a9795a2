// Custom gradients are right at higher orders, and recomputed functions notice what has changed.
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/custom_gradient.hpp"
#include "tapeflow/function.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/tape.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Tensor;
using X = const Tensor&;
using Function = std::function<Tensor(X)>;

/// No derivative passes through its own ops.
Tensor opaque_exp(X x) { return tf::exp(tf::stop_gradient(x)); }

void expect_derivatives_of(Function plain, Function custom) {
  const Tensor x = tf::constant({0.3, -1.2});
  const Function traced_forward = tf::function(custom);
  Function through_trace = traced_forward;
  for (int order = 1; order <= 3; ++order) {
    INFO("order " << order);
    plain = tf::grad([lower = plain](X v) { return tf::square(lower(v)); });
    custom = tf::grad([lower = custom](X v) { return tf::square(lower(v)); });
    through_trace = tf::grad([lower = through_trace](X v) { return tf::square(lower(v)); });
    expect_close(custom(x), plain(x), 1e-10);
    expect_close(tf::function(custom)(x), plain(x), 1e-10);
    expect_close(through_trace(x), plain(x), 1e-10);
  }
}

}  // namespace

TEST_CASE("a backward function may use the result") {
  const Function exponential = tf::custom_gradient([](X x) {
    const Tensor y = opaque_exp(x);
    return std::pair{y, [y](X dy) { return dy * y; }};
  });
  expect_derivatives_of([](X x) { return tf::exp(x); }, exponential);

  const Function nested = tf::custom_gradient([&](X x) {
    const Tensor e = exponential(x);
    return std::pair{e + x, [e](X dy) { return dy * (e + 1); }};
  });
  expect_derivatives_of([](X x) { return tf::exp(x) + x; }, nested);
}

TEST_CASE("a backward function may use what the function computed from its result and its argument") {
  const Function custom = tf::custom_gradient([](X x) {
    const Tensor y = opaque_exp(x * x);
    const Tensor slope = 2 * x * y;
    return std::pair{y, [slope](X dy) { return dy * slope; }};
  });
  expect_derivatives_of([](X x) { return tf::exp(x * x); }, custom);
}

TEST_CASE("a backward function may use several results, one computed from another") {
  const auto both = tf::custom_gradient([](X x) {
    const Tensor y = opaque_exp(x);
    const Tensor z = y * y;
    return std::pair{std::tuple{y, z}, [y, z](X dy, X dz) { return dy * y + dz * 2 * z; }};
  });
  expect_derivatives_of([](X x) { return tf::exp(x) + tf::exp(2 * x); },
                        [&](X x) {
                          const auto [y, z] = both(x);
                          return y + z;
                        });
}

TEST_CASE("a higher derivative through too many ops on the result is refused, and the first is not") {
  const Function custom = tf::custom_gradient([](X x) {
    const Tensor y = opaque_exp(x);
    Tensor slope = y;
    for (int i = 0; i < 40; ++i) slope = slope * 1;
    return std::pair{y, [slope](X dy) { return dy * slope; }};
  });
  const Tensor x = tf::zeros({300'000});
  expect_values(tf::grad(custom)(x)(0), {1});
  expect_error([&] { tf::grad(tf::grad(custom))(x); }, {"custom_gradient", "in the backward function"});
}

TEST_CASE("recompute_grad refuses a capture that has changed") {
  double number = 2;
  Tensor small = tf::constant(3.0);
  Tensor large = tf::ones({1000}, tf::float64);
  Tensor index = tf::constant(0);
  tf::Variable w(5.0, {.trainable = false});
  const auto inner = [&](X v) { return v * number; };
  const auto slope_after = [&](const std::function<void()>& change) {
    const Tensor x = tf::constant(0.0);  // The result is 0 either way.
    tf::GradientTape tape;
    tape.watch(x);
    const Tensor y =
        tf::recompute_grad([&](X v) { return tf::recompute_grad(inner)(v) * small * large(index) * w; })(x);
    change();
    return tape.gradient(y, x);
  };
  expect_values(slope_after([&] { small = tf::constant(3.0); }), {30});
  expect_values(slope_after([&] { w.assign(1.0); }), {30});
  const auto refused = [&](const std::function<void()>& change) {
    expect_error([&] { slope_after(change); }, {"recompute_grad", "capture by value"});
  };
  refused([&] { number = 7; });
  refused([&] { small = tf::constant(7.0); });
  refused([&] { large = large * 2; });
  refused([&] { index = tf::constant(1); });
  refused([&] { w = tf::Variable(7.0, {.trainable = false}); });
}
