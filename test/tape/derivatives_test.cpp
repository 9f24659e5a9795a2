// The functions that differentiate functions, Jacobians, and the gradient checker.
#include "tapeflow/autodiff/derivatives.hpp"

#include <limits>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/check_gradients.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/cumulative.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/nn/losses.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/statistics.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Tensor;
using Unary = std::function<Tensor(const Tensor&)>;

Tensor cube(const Tensor& x) { return x * x * x; }
Tensor times_sum(const Tensor& x) { return x * tf::reduce_sum(x); }
Tensor x_squared_y(const Tensor& x, const Tensor& y) { return x * x * y; }

Unary slope_of(Unary f) { return tf::grad(std::move(f)); }

void expect_eager_and_traced(const Unary& f, const Tensor& x, const std::vector<double>& want) {
  expect_values(f(x), want);
  expect_values(tf::function(f)(x), want);
}

}  // namespace

TEST_CASE("grad composes to any order, inside and around traced functions") {
  const Tensor x = tf::constant(2.0);
  expect_eager_and_traced(slope_of(cube), x, {12});
  expect_eager_and_traced(slope_of(slope_of(slope_of(cube))), x, {6});
  expect_eager_and_traced(slope_of(tf::function(slope_of(cube))), x, {12});
  expect_eager_and_traced(slope_of(cube), tf::constant({1.0, 2.0}), {3, 12});
}

TEST_CASE("an argument is not confused with a capture of it, or with another argument") {
  const Tensor x = tf::constant(3.0);
  expect_eager_and_traced(slope_of([&](const Tensor& t) { return t * x; }), x, {3});
  const auto [dx, dy] = tf::grad(x_squared_y)(x, x);
  expect_values(dx, {18});
  expect_values(dy, {9});
  // d/dx (x * d/dy (x + y)) is 1; an engine that confuses the two perturbations gives 2.
  const Unary outer = [](const Tensor& t) { return t * slope_of([&](const Tensor& y) { return t + y; })(t); };
  expect_eager_and_traced(slope_of(outer), x, {1});
}

TEST_CASE("derivatives are zero where nothing is connected") {
  const Tensor x = tf::constant({1.0, 2.0});
  const Unary flat = [](const Tensor&) { return tf::constant(1.0); };
  expect_eager_and_traced(slope_of(slope_of([](const Tensor& t) { return t * 2; })), x, {0, 0});
  expect_eager_and_traced(slope_of(flat), x, {0, 0});
  expect_close(tf::jvp(flat, x, x).second, tf::constant(0.0));
  expect_close(tf::hessian(flat)(x), tf::zeros({2, 2}, tf::float64));
}

TEST_CASE("arguments may be variables, vectors and integer tensors") {
  const tf::Variable w(tf::constant({1.0, 2.0, 3.0}));
  const auto pick = [](const Tensor& table, const Tensor& rows) { return tf::gather(table, rows); };
  const auto [picked, slopes] = tf::value_and_grad(pick)(w, tf::constant({2, 2}));
  expect_values(picked, {3, 3});
  expect_values(std::get<0>(slopes), {0, 0, 2});
  expect_close(std::get<1>(slopes), tf::constant({0, 0}));

  const tf::Tensors each = tf::grad([](const tf::Tensors& t) { return t[0] * t[1]; })(tf::Variables{w, w});
  REQUIRE(each.size() == 2);
  expect_values(each[1], {1, 2, 3});
}

TEST_CASE("an outer tape sees through grad to a captured variable") {
  const tf::Variable w(2.0);
  tf::GradientTape tape;
  expect_values(tape.gradient(slope_of([&](const Tensor& t) { return w * t * t; })(tf::constant(3.0)), w), {6});
}

TEST_CASE("derivatives are right at the points where engines have shipped wrong ones") {
  const Tensor with_zero = tf::constant({2.0, 0.0, 5.0});
  const Tensor zero = tf::constant(0.0);
  expect_values(slope_of([](const Tensor& t) { return tf::reduce_prod(t); })(with_zero), {0, 10, 0});
  expect_values(slope_of([](const Tensor& t) { return tf::cumprod(t, 0); })(with_zero), {1, 12, 0});
  expect_values(slope_of([](const Tensor& t) { return tf::norm(t); })(tf::zeros({2})), {0, 0});

  const Unary polynomial = [](const Tensor& t) { return tf::pow(t, tf::constant({0.0, 1.0, 2.0})); };
  expect_values(slope_of(polynomial)(zero), {1});
  expect_values(slope_of(slope_of(polynomial))(zero), {2});

  const Unary sigmoid_loss = [&](const Tensor& z) { return tf::nn::sigmoid_cross_entropy_with_logits(zero, z); };
  expect_values(slope_of(sigmoid_loss)(zero), {0.5});
  expect_values(slope_of(slope_of(sigmoid_loss))(zero), {0.25});

  const Unary sparse_loss = [](const Tensor& z) {
    return tf::nn::sparse_softmax_cross_entropy_with_logits(tf::constant({0}), z);
  };
  expect_eager_and_traced(tf::hessian(sparse_loss), tf::zeros({1, 2}), {0.25, -0.25, -0.25, 0.25});

  const Unary dense_loss = [](const Tensor& z) {
    return tf::nn::softmax_cross_entropy_with_logits(tf::constant({{0.0, 1.0, 0.0}}), z);
  };
  const Tensor masked = tf::constant({{-std::numeric_limits<double>::infinity(), 0.0, 0.0}});
  expect_values(dense_loss(masked), {std::log(2)});
  expect_values(slope_of(dense_loss)(masked), {0, -0.5, 0.5});
}

TEST_CASE("jvp, vjp and hvp give their products, eagerly and traced") {
  const Tensor x = tf::constant({1.0, 2.0});
  const Tensor v = tf::constant({1.0, -1.0});
  expect_values(tf::jvp(times_sum, x, v).first, {3, 6});
  expect_eager_and_traced([&](const Tensor& t) { return tf::jvp(times_sum, t, v).second; }, x, {3, -3});
  expect_eager_and_traced([&](const Tensor& t) { return tf::vjp(times_sum, t, v).second; }, x, {2, -4});
  expect_eager_and_traced([&](const Tensor& t) { return tf::hvp(cube, t, v); }, x, {6, -12});
  expect_eager_and_traced(slope_of([&](const Tensor& t) { return tf::jvp(cube, t, v).second; }), x, {6, -12});

  expect_values(tf::jvp(x_squared_y, std::tuple{x, v}, std::tuple{v, x}).second, {3, 12});
  const auto [by_x, by_y] = tf::hvp(x_squared_y, std::tuple{x, v}, std::tuple{v, x});
  expect_values(by_x, {4, 10});
  expect_values(by_y, {2, -4});
  const auto twice = [](const tf::Tensors& t) { return std::pair{t[0], t[0]}; };
  expect_values(tf::jvp(twice, {x}, {v}).second.second, {1, -1});
}

TEST_CASE("the tools refuse what has no derivative, or does not fit") {
  const Tensor x = tf::constant({1.0, 2.0});
  expect_error([] { slope_of(cube)(tf::constant(3)); }, {"grad", "argument int32[]", "not floating"});
  expect_error([&] { slope_of([](const Tensor& t) { return tf::cast(t, tf::int32); })(x); }, {"result int32[2]"});
  expect_error([&] { tf::jvp(cube, x, tf::ones({2})); }, {"jvp", "float64[2]", "tangent is float32[2]"});
  expect_error([&] { tf::vjp(cube, x, tf::Tensors{}); }, {"vjp", "1 results cannot take 0 cotangents"});
  expect_error([&] { tf::hvp(cube, x, tf::constant(1.0)); }, {"hvp", "vector is float64[]"});
}

TEST_CASE("a tape gives Jacobians") {
  const Tensor x = tf::constant({1.0, 2.0});
  const tf::Variable w(tf::constant({{1.0, 2.0, 3.0}, {4.0, 5.0, 6.0}}));
  tf::GradientTape tape({.persistent = true});
  tape.watch(x);
  const Tensor first = tape.jacobian(times_sum(x), x);
  expect_close(first, tf::constant({{4.0, 1.0}, {2.0, 5.0}}));
  expect_values(tape.jacobian(first, x), {2, 1, 1, 0, 0, 1, 1, 2});
  expect_close(tape.jacobian(tf::gather(w, tf::constant(1)), w),
               tf::stack({tf::zeros({3, 3}, tf::float64), tf::eye(3, tf::float64)}, 1));
  CHECK(tape.jacobian(x(tf::Slice{0, 0}), x).shape() == tf::Shape{0, 2});

  expect_error([&] { tape.jacobian(x * 2, w); }, {"jacobian", "no path"});
  expect_close(tape.jacobian(x * 2, w, tf::Unconnected::zero), tf::zeros({2, 2, 3}, tf::float64));
  expect_error([&] { tape.jacobian(tf::reshape(x, {2, 1, 1, 1, 1, 1, 1}), w); }, {"more than 8 axes"});
  expect_error([&] { tape.batch_jacobian(tf::transpose(w), w); }, {"[3, 2]", "[2, 3]", "first axis"});
}

TEST_CASE("jacobian and batch_jacobian work on a batch of unknown size") {
  const tf::Graph graph;
  const auto scope = graph.as_default();
  const Tensor x = tf::placeholder(tf::float64, {-1, 2});
  tf::GradientTape tape({.persistent = true});
  tape.watch(x);
  const Tensor y = tf::matmul(x * x, tf::constant({{1.0, 2.0, 3.0}, {4.0, 5.0, 6.0}}));
  const Tensor all_slopes = tape.jacobian(y, x);
  const Tensor slopes = tape.batch_jacobian(y, x);
  const std::vector<double> fed{1, 1, 0, 2};
  const Tensor batch = Tensor::borrow(fed.data(), {2, 2});
  const Tensor got = tf::Session(graph).run(slopes, {{x, batch}});
  CHECK(got.shape() == tf::Shape{2, 3, 2});
  expect_values(got, {2, 8, 4, 10, 6, 12, 0, 16, 0, 20, 0, 24});

  const Tensor got_all = tf::Session(graph).run(all_slopes, {{x, batch}});
  CHECK(got_all.shape() == tf::Shape{2, 3, 2, 2});
  expect_values(got_all, {2, 8, 0, 0, 4, 10, 0, 0, 6, 12, 0, 0, 0, 0, 0, 16, 0, 0, 0, 20, 0, 0, 0, 24});
}

TEST_CASE("check_gradients passes what is right") {
  const Tensor x = tf::constant({{0.2, 1.7}, {-3.0, 40.0}});
  const tf::GradientReport report = tf::check_gradients(x_squared_y, std::tuple{x, tf::sin(x)}, {.order = 3});
  CHECK(report.ok());
  CHECK(report.checked == 24);
  CHECK(to_string(report).starts_with("all 24 derivatives match"));
  CHECK(tf::check_gradients(cube, tf::cast(x, tf::float32)).ok());
  const Unary noisy = [](const Tensor& t) { return t * tf::random::normal({2, 2}, {.dtype = tf::float64}); };
  CHECK(tf::check_gradients(noisy, x).ok());
}

TEST_CASE("check_gradients says where a gradient is wrong") {
  const Tensor x = tf::constant({{0.0, 1.0}, {3.0, 0.0}});
  const Unary half_seen = [](const Tensor& t) { return tf::reduce_sum(t * tf::stop_gradient(t)); };
  CHECK(to_string(tf::check_gradients(half_seen, x)) ==
        "2 of 4 derivatives differ from finite differences:\n"
        "  order 1, argument 0 at [1, 0]: the tape gives 3, differences give 6\n"
        "  order 1, argument 0 at [0, 1]: the tape gives 1, differences give 2");
  CHECK(tf::check_gradients(half_seen, x, {.rtol = 0.6}).ok());
  CHECK(tf::check_gradients(half_seen, x, {.atol = 2}).mismatches.size() == 1);
  CHECK(!tf::check_gradients(Unary(cube), x, {.step = 0.5}).ok());

  // A softmax sums to 1, so the checker finds this mistake only because it weights the results unequally.
  CHECK(!tf::check_gradients(Unary([](const Tensor& t) { return tf::stop_gradient(tf::nn::softmax(t)); }), x).ok());
  CHECK(!tf::check_gradients(Unary([](const Tensor& t) { return tf::sqrt(t); }), x).ok());

  const Unary first_order_only = [](const Tensor& t) {
    const Tensor frozen = tf::stop_gradient(t);
    return frozen * frozen + 2 * frozen * (t - frozen);
  };
  const tf::GradientReport report = tf::check_gradients(first_order_only, x, {.order = 2});
  REQUIRE(report.mismatches.size() == 4);
  for (const tf::GradientMismatch& mismatch : report.mismatches) CHECK(mismatch.order == 2);

  expect_error([&] { tf::check_gradients(half_seen, x, {.order = 0}); }, {"order is 0"});
  expect_error([&] { tf::check_gradients(half_seen, x, {.step = 0}); }, {"step is 0"});
  expect_error([&] { tf::check_gradients(half_seen, x, {.atol = -1}); }, {"tolerance is -1"});
  expect_error([&] { tf::function([&](const Tensor& t) { tf::check_gradients(half_seen, t); })(x); }, {"symbolic"});
}

TEST_CASE("check_gradients does not pass a function that reads a variable in place of its argument") {
  const tf::Variable w(tf::constant({1.0, 2.0}));
  const Unary ignores_argument = [&](const Tensor& /*values*/) { return w * w; };
  expect_error([&] { tf::check_gradients(ignores_argument, w); }, {"does not depend on its arguments"});

  // A derivative that is zero only at this point is still checked.
  const Unary flat_here = [&](const Tensor& t) { return w * tf::maximum(t, 0); };
  CHECK(tf::check_gradients(flat_here, tf::constant({-1.0, -2.0})).ok());
  const Unary steps = [&](const Tensor& t) { return w * tf::floor(t); };
  CHECK(tf::check_gradients(steps, tf::constant({0.5, 1.5})).ok());
}

TEST_CASE("check_variable_gradients varies variables, and restores them") {
  const tf::Variable w(tf::constant({1.0, 2.0}));
  const tf::Variable frozen(tf::constant(0.5), {.trainable = false});
  const auto expect_restored = [&] {
    CHECK(w.to_vector<double>() == std::vector{1.0, 2.0});
    CHECK(frozen.item<double>() == 0.5);
  };

  const auto right = [&] { return tf::sin(w * frozen) * w; };
  const tf::GradientReport passed = tf::check_variable_gradients(right, {w, frozen}, {.order = 3});
  CHECK(passed.ok());
  CHECK(passed.checked == 9);
  expect_restored();

  const auto wrong = [&] { return frozen * frozen + tf::reduce_sum(w * tf::stop_gradient(w)); };
  const tf::GradientReport failed = tf::check_variable_gradients(wrong, {frozen, w});
  REQUIRE(failed.mismatches.size() == 2);
  CHECK(failed.mismatches[0].argument == 1);
  CHECK(failed.mismatches[0].recorded == 2);
  CHECK(std::abs(failed.mismatches[0].numeric - 4) < 1e-6);
  expect_restored();

  const auto throws_once_moved = [&] {
    if (w.to_vector<double>()[0] != 1) throw tf::Error("moved");
    return w * w;
  };
  expect_error([&] { tf::check_variable_gradients(throws_once_moved, {w}); }, {"moved"});
  expect_restored();
  expect_error([&] { tf::check_variable_gradients(right, {}); }, {"empty"});
}
