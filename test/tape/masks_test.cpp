// `where` passes no gradient to the branch that it did not choose, even where that has an infinite or NaN derivative.
// An upstream gradient that is zero for any other reason does not hide such a derivative. A "mask" here is the set of
// elements that `where` chose.
#include <functional>

#include "tapeflow/activation.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/gradients.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/reduction.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Tensor;
using X = const Tensor&;
using Function = std::function<Tensor(X)>;

Tensor run_with_unknown_extents(const Function& f, X x) {
  const tf::Graph graph;
  const auto building = graph.as_default();
  const Tensor fed = tf::placeholder(x.dtype(), std::vector<int64_t>(x.rank(), -1));
  return tf::Session(graph).run({f(fed)}, {{fed, x}})[0];
}

/// Compares the derivatives of `f`, up to the third order, with those of `guarded`. That is the same function, but it
/// gives the branches that are not chosen inputs at which they are finite.
void expect_derivatives_of(Function guarded, Function f, X x) {
  for (int order = 1; order <= 3; ++order) {
    INFO("order " << order);
    guarded = tf::grad([lower = guarded](X v) { return tf::sin(lower(v)); });
    f = tf::grad([lower = f](X v) { return tf::sin(lower(v)); });
    const Tensor want = guarded(x);
    REQUIRE(std::isfinite(tf::reduce_sum(want).item<double>()));
    expect_close(f(x), want, 1e-9);
    expect_close(tf::function(f)(x), want, 1e-9);
    expect_close(run_with_unknown_extents(f, x), want, 1e-9);
  }
}

/// Functions whose derivatives are not finite at or below zero.
std::vector<Function> elementwise_chains() {
  const auto arithmetic = [](X x) { return tf::log(x) * tf::sqrt(x) + 1 / x; };
  const auto activation = [](X x) { return tf::nn::leaky_relu(tf::identity(tf::rsqrt(x))); };
  const auto sum_and_cast = [](X x) { return tf::add_n({tf::pow(x, 1.5), -tf::cast(tf::log(x), tf::float64)}); };
  const auto clipped = [](X x) { return tf::maximum(tf::tanh(tf::log(x)), -0.3); };
  return {arithmetic, activation, sum_and_cast, clipped};
}

Tensor points() { return tf::constant({-2.0, 0.0, 0.5, 4.0}); }
Tensor positive(X x) { return tf::where(x > 0, x, 1); }

}  // namespace

TEST_CASE("a mask passes through chains of elementwise ops") {
  const Function chain = GENERATE(from_range(elementwise_chains()));
  expect_derivatives_of([&](X x) { return tf::where(x > 0, chain(positive(x)), x * x); },
                        [&](X x) { return tf::where(x > 0, chain(x), x * x); }, points());
  expect_derivatives_of([&](X x) { return tf::where(x <= 0, x * x, chain(positive(x))); },
                        [&](X x) { return tf::where(x <= 0, x * x, chain(x)); }, points());
}

TEST_CASE("masks nest, and unite where a tensor is used twice") {
  const auto pieces = [](X x, X root) {
    return tf::where(x > 1, root * x, 0) + tf::where(x > 0, tf::where(x < 1, tf::exp(root), 2), x);
  };
  expect_derivatives_of([&](X x) { return pieces(x, tf::sqrt(positive(x))); },
                        [&](X x) { return pieces(x, tf::sqrt(x)); }, points());
}

TEST_CASE("a mask passes back through broadcasting") {
  const Tensor rows = tf::constant({{1.0}, {0.0}, {3.0}});
  const auto table = [&](X x, X root, X divisor) { return tf::where((x > 0) & (rows > 0), root / divisor, x); };
  const auto guarded = [&](X x) { return table(x, tf::sqrt(positive(x)), positive(rows)); };
  const auto implicitly = [&](X x) { return table(x, tf::sqrt(x), rows); };
  const auto explicitly = [&](X x) { return table(x, tf::broadcast_to(tf::sqrt(x), {3, 4}), rows); };
  expect_derivatives_of(guarded, implicitly, points());
  expect_derivatives_of(guarded, explicitly, points());
}

TEST_CASE("forward mode and Hessians heed a mask") {
  const auto root = [](X x) { return tf::where(x > 0, tf::sqrt(x), 0); };
  const Tensor x = tf::constant({-1.0, 0.0, 4.0});
  expect_values(tf::jvp(root, x, tf::ones_like(x)).second, {0, 0, 0.25});
  expect_values(tf::hessian(root)(x), {0, 0, 0, 0, 0, 0, 0, 0, -0.03125});
}

TEST_CASE("a source in the middle of a masked chain gets zeros, and passes the mask on") {
  const Tensor x = tf::constant({-1.0, 4.0});
  tf::GradientTape tape;
  tape.watch(x);
  const Tensor root = tf::sqrt(x);
  const tf::Gradients both = tape.gradient(tf::where(x > 0, root * root, 0), {root, x});
  expect_values(both[0].dense(), {0, 4});
  expect_values(both[1].dense(), {0, 1});
}

TEST_CASE("a branch that was not taken passes nothing through any op") {
  const auto f = [](X x) {
    const Tensor risky = tf::reduce_sum(tf::matmul(tf::sqrt(x), tf::log(x)));
    const Tensor is_safe = tf::reduce_min(x) > 0;
    const auto if_safe = [&] { return risky; };
    const auto otherwise = [&] { return tf::reduce_sum(x); };
    return tf::where(is_safe, risky, 0) + tf::cond(is_safe, if_safe, otherwise);
  };
  const Tensor x = tf::constant({{-1.0, 0.0}, {1.0, 2.0}});
  expect_values(tf::grad(f)(x), {1, 1, 1, 1});
  expect_values(tf::function(tf::grad(f))(x), {1, 1, 1, 1});
}

TEST_CASE("an infinite derivative shows wherever a mask does not hide it") {
  const auto slope_at_zero = [](const Function& f) { return tf::grad(f)(tf::constant({0.0})).item<double>(); };
  CHECK(std::isnan(slope_at_zero([](X x) { return tf::square(tf::sqrt(x)); })));
  CHECK(std::isnan(slope_at_zero([](X x) { return tf::where(x >= 0, tf::square(tf::sqrt(x)), 0); })));
  CHECK(std::isinf(slope_at_zero([](X x) {
    const Tensor root = tf::sqrt(x);
    return tf::where(x > 0, root, 0) + root;
  })));
}

TEST_CASE("a mask that fits the narrow operand of a broadcast holds at higher orders") {
  const Tensor table = tf::constant({{1.0, 2.0}, {3.0, 4.0}});
  expect_derivatives_of([&](X x) { return tf::where(x > 0, table / positive(x), 0); },
                        [&](X x) { return tf::where(x > 0, table / x, 0); }, tf::constant({{0.0}, {2.0}}));

  const auto total = [](X x) { return tf::reduce_sum(x, 1, {.keepdims = true}); };
  expect_derivatives_of([&](X x) { return tf::where(total(x) > 0, x / positive(total(x)), 0); },
                        [&](X x) { return tf::where(total(x) > 0, x / total(x), 0); },
                        tf::constant({{0.0, 0.0}, {2.0, 1.0}}));
}

TEST_CASE("a mask of one bool holds beside masks of elements") {
  const auto pieces = [](X x, X scale) {
    const Tensor y = tf::nn::leaky_relu(tf::where(x < 1, x, 0));
    return tf::square(tf::where(x(0) > 0, tf::sqrt(scale) * y, y));
  };
  expect_derivatives_of([&](X x) { return pieces(x, positive(x(0))); }, [&](X x) { return pieces(x, x(0)); }, points());

  const auto nested = [](X x, X root) { return tf::where(x > 0, tf::where(x(0) > 0, tf::reduce_sum(root), x), 0); };
  expect_derivatives_of([&](X x) { return nested(x, tf::sqrt(positive(x))); },
                        [&](X x) { return nested(x, tf::sqrt(x)); }, points());
}
