// Custom gradients are right at higher orders, and recomputed functions notice what has changed.
#include <future>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/custom_gradient.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Tensor;
using X = const Tensor&;
using Function = std::function<Tensor(X)>;

/// exp(x) without a recorded derivative, so that only a custom gradient can supply one.
Tensor opaque_exp(X x) { return tf::exp(tf::stop_gradient(x)); }

/// Compares derivatives up to the third order: eagerly, inside a trace, and through a traced forward pass.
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
  const auto sum_of_both = [&](X x) {
    const auto [y, z] = both(x);
    return y + z;
  };
  expect_derivatives_of([](X x) { return tf::exp(x) + tf::exp(2 * x); }, sum_of_both);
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
  Tensor large = tf::range(1000.0) + 1;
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

TEST_CASE("a backward function may use a tensor of which the result is a copy") {
  const Function copy =
      GENERATE(Function([](X y) { return tf::identity(y); }), Function([](X y) { return tf::stop_gradient(y); }),
               Function([](X y) { return tf::squeeze(tf::expand_dims(y, 0)); }),
               Function([](X y) { return tf::reshape(tf::cast(y, tf::float64), {2}); }));
  const Function custom = tf::custom_gradient([&](X x) {
    const Tensor y = opaque_exp(x);
    return std::pair{copy(y), [y](X dy) { return dy * y; }};
  });
  expect_derivatives_of([](X x) { return tf::exp(x); }, custom);
}

TEST_CASE("casting the result to float32 costs the backward function no precision") {
  const Function custom = tf::custom_gradient([](X x) {
    const Tensor y = opaque_exp(x);
    return std::pair{tf::cast(y, tf::float32), [y](X dy) { return tf::cast(dy, tf::float64) * y; }};
  });
  const Tensor x = tf::constant(0.3);
  expect_close(tf::function(tf::grad(custom))(x), tf::exp(x), 1e-14);
  expect_close(tf::function(tf::grad(tf::grad(custom)))(x), tf::exp(x), 1e-6);
  expect_close(tf::grad(tf::grad(custom))(x), tf::exp(x), 1e-6);
}

TEST_CASE("a higher derivative through the plain numbers behind a result is refused") {
  const Function custom = tf::custom_gradient([](X x) {
    const Tensor y = tf::constant(std::exp(x.item<double>()));
    return std::pair{2 * y, [y](X dy) { return 2 * dy * y; }};
  });
  expect_values(tf::grad(custom)(tf::constant(0.0)), {2});
  expect_error([&] { tf::grad(tf::grad(custom))(tf::constant(0.0)); }, {"custom_gradient", "capture the result"});
}

TEST_CASE("a custom gradient's function may work on another thread", "[threads]") {
  const tf::Variable w(2.0);
  const auto slope_of = [&](const Function& work, const tf::Source& source, X x) {
    const Function custom = tf::custom_gradient([&](X v) {
      return std::pair{std::async(std::launch::async, work, v).get(), [](X dy) { return dy * 5; }};
    });
    tf::GradientTape tape;
    tape.watch(x);
    return tape.gradient(custom(x) * w, source);
  };
  const Tensor x = tf::constant(3.0);
  expect_values(slope_of([](X v) { return v * v; }, x, x), {10});
  expect_error([&] { slope_of([&](X v) { return v * w; }, w, x); },
               {"custom_gradient", "does not take as an argument"});
}

TEST_CASE("a recomputed function may fill a cache of constants when it first runs") {
  const int64_t size = GENERATE(4, 1000);
  Tensor table;
  const Function scaled = tf::recompute_grad([&](X x) {
    if (!table.defined()) table = tf::exp(tf::zeros({size}, tf::float64)) * 3;
    return x * table;
  });
  expect_values(tf::grad(scaled)(tf::constant(1.0)), {3.0 * static_cast<double>(size)});
}

TEST_CASE("recompute_grad refuses captures of equal values that were swapped") {
  Tensor a = tf::constant(1.0);
  Tensor b = tf::constant(1.0);
  const tf::Sources sources{a, b};
  tf::GradientTape tape;
  tape.watch(sources);
  const Tensor y = tf::recompute_grad([&](X x) { return x * a * 2 + x * b * 3; })(tf::constant(1.0));
  std::swap(a, b);
  expect_error([&] { tape.gradient(y, sources); }, {"recompute_grad", "capture by value"});
}

TEST_CASE("recompute_grad refuses a changed index into a watched capture of equal values") {
  const Tensor weights = tf::ones({3}, tf::float64);
  int index = 0;
  tf::GradientTape tape;
  tape.watch(weights);
  const Tensor y = tf::recompute_grad([&](X x) { return x * weights(index); })(tf::constant(1.0));
  index = 1;
  expect_error([&] { tape.gradient(y, weights); }, {"recompute_grad", "capture by value"});
}
