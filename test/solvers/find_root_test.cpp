// `find_root`: what it finds, what it refuses, and the derivatives of a root.
#include <numbers>

#include "tapeflow/tapeflow.hpp"
#include "test/support/eager_and_traced.hpp"
#include "test/support/exported_function.hpp"

using tf::constant;
using tf::Tensor;
using tf::solvers::find_root;

namespace {

double root_of(const UnaryFunction& f, double start) { return find_root(f, constant(start)).item<double>(); }

Tensor square_root(const Tensor& x) {
  return find_root([&](const Tensor& y) { return y * y - x; }, tf::ones_like(x));
}

}  // namespace

TEST_CASE("find_root goes on to the last digit, in any units", "[find_root]") {
  const double unit = GENERATE(1.0, 1e-20, 1e20);
  const double weight = GENERATE(1.0, 1e-200);
  const double root = root_of([&](const Tensor& y) { return weight * (tf::square(y / unit) - 2); }, unit);
  CHECK(std::abs(root / unit - std::numbers::sqrt2) < 1e-15);
}

TEST_CASE("find_root damps the steps that would diverge or leave the domain", "[find_root]") {
  CHECK(std::abs(root_of([](const Tensor& y) { return tf::atan(y - 1); }, 1e6) - 1) < 1e-15);
  const double from_flat = root_of([](const Tensor& y) { return tf::cos(y) - 0.3; }, std::numbers::pi);
  CHECK(std::abs(std::cos(from_flat) - 0.3) < 1e-13);
  CHECK(std::abs(root_of([](const Tensor& y) { return y - 1e30; }, 1e-30) / 1e30 - 1) < 1e-15);
  CHECK(std::abs(root_of([](const Tensor& y) { return tf::exp(y) - 2; }, -100) - std::numbers::ln2) < 1e-15);
  CHECK(std::abs(root_of([](const Tensor& y) { return tf::log(y) + 100; }, 1) / std::exp(-100) - 1) < 1e-13);
}

TEST_CASE("find_root finds roots at zero, multiple roots, and roots far from zero", "[find_root]") {
  CHECK(std::abs(root_of([](const Tensor& y) { return y * y * y; }, 1)) < 1e-30);
  CHECK(std::abs(root_of([](const Tensor& y) { return y * y - 2 * y + 1; }, 3) - 1) < 1e-7);
  CHECK(std::abs(root_of([](const Tensor& y) { return tf::sin(y + std::numbers::pi); }, 0.5)) < 1e-15);
  CHECK(std::abs(root_of([](const Tensor& y) { return y * y - 2; }, std::numbers::sqrt2) - std::numbers::sqrt2) <
        1e-15);
  const double late = root_of([](const Tensor& t) { return tf::sin(t - 1.7e9) - 0.5; }, 1.7e9);
  CHECK(std::abs(late - 1.7e9 - std::numbers::pi / 6) < 1e-6);
}

TEST_CASE("find_root solves systems that are badly scaled, or have a root at zero", "[find_root]") {
  const auto badly_scaled = [](const Tensor& y) {
    return tf::stack({1e4 * y(0) * y(1) - 1, tf::exp(-y(0)) + tf::exp(-y(1)) - 1.0001});
  };
  expect_values(badly_scaled(find_root(badly_scaled, constant({0.0, 1.0}))), {0, 0}, 1e-14);

  const auto one_is_zero = [](const Tensor& y) {
    const Tensor excess = y(0) * y(0) - 2;
    return tf::stack({excess + y(1), tf::sin(y(1) + std::numbers::pi) + 0.1 * excess});
  };
  expect_values(find_root(one_is_zero, constant({1.0, 0.0})), {std::numbers::sqrt2, 0}, 1e-15);
  expect_eager_and_traced(square_root, constant({{4.F, 9.F}, {1.F, 100.F}}), constant({{2.F, 3.F}, {1.F, 10.F}}), 1e-7);
  CHECK(square_root(tf::zeros({0, 2})).shape() == tf::Shape{0, 2});
}

TEST_CASE("find_root takes nothing else for a root", "[find_root]") {
  const auto expect_no_root = [](const UnaryFunction& f, const Tensor& start, const char* cause) {
    const auto solve = [&](const Tensor& y) { return find_root(f, y); };
    expect_error([&] { solve(start); }, {"find_root: ", cause});
    expect_error([&] { tf::function(solve)(start); }, {"find_root: ", cause});
  };
  expect_no_root([](const Tensor& y) { return y * y + 1; }, constant(0.5), "no step");
  expect_no_root([](const Tensor& y) { return y + tf::sign(y) / 2 + 0.1; }, constant(1.0), "no step");
  expect_no_root([](const Tensor& y) { return tf::exp(-y); }, constant(0.F), "no step");
  expect_no_root([](const Tensor& y) { return 1 / y; }, constant(1.0), "by iteration 200,");
  expect_no_root([](const Tensor& y) { return y * y - 2; }, constant(0.0), "singular");
  expect_no_root([](const Tensor& y) { return y * y - 2; }, constant({1.0, 0.0}), "singular");
  expect_no_root([](const Tensor& y) { return tf::log(y); }, constant(-1.0), "NaN");
  expect_no_root([](const Tensor& y) { return tf::sin(y) + 2; }, constant(std::numbers::pi / 2), "no step");
  expect_no_root([](const Tensor& y) { return tf::tan(y) - 1; }, constant(std::numbers::pi / 2), "no step");
  const auto line_misses_circle = [](const Tensor& y) {
    return tf::stack({tf::reduce_sum(y * y) - 1, tf::reduce_sum(y) - 1.5});
  };
  expect_no_root(line_misses_circle, constant({300.F, 50.F}), "try another start");
  expect_no_root(line_misses_circle, constant({-15.F, -2285.F}), "try another start");
  expect_error([] { tf::vmap(square_root)(constant({4.0, -3.0})); }, {"find_root"});
  expect_error([] { tf::function(tf::grad(square_root))(constant(-3.0)); }, {"find_root"});
}

TEST_CASE("find_root heeds its options, and refuses bad input", "[find_root]") {
  const auto f = [](const Tensor& y) { return y * y - 2; };
  const Tensor start = constant(1.0);
  expect_values(find_root(f, start, {.atol = 0.1}), {17.0 / 12}, 1e-15);
  expect_error([&] { find_root(f, start, {.max_iterations = 2}); }, {"by iteration 2,"});
  expect_error([&] { find_root(f, start, {.max_iterations = 0}); }, {"max_iterations"});
  expect_error([&] { find_root(f, start, {.atol = -1}); }, {"atol"});
  expect_error([&] { find_root(f, start, {.atol = tf::ones({2})}); }, {"atol", "[2]"});
  expect_error([&] { find_root(f, constant(1)); }, {"not floating"});
  expect_error([&] { find_root(f, tf::ones({10'001})); }, {"10001", "vmap"});
  expect_error([&] { find_root([](const Tensor& y) { return y(0); }, tf::ones({2})); }, {"float32[]", "float32[2]"});
}

TEST_CASE("A root has the derivatives of the explicit solution, to any order", "[find_root]") {
  UnaryFunction implicit = square_root;
  UnaryFunction explicit_form = [](const Tensor& x) { return tf::sqrt(x); };
  const Tensor x = constant({2.0, 0.3});
  for (int order = 0; order <= 4; ++order) {
    CAPTURE(order);
    expect_eager_and_traced(implicit, x, explicit_form(x), 1e-12);
    if (order <= 2) expect_eager_and_traced(tf::vmap(implicit), x, explicit_form(x), 1e-12);
    implicit = tf::grad(implicit);
    explicit_form = tf::grad(explicit_form);
  }
  expect_eager_and_traced(tf::hessian(tf::vmap(square_root)), constant({4.0, 1.0}),
                          constant({{-1.0 / 32, 0.0}, {0.0, -0.25}}), 1e-12);
}

TEST_CASE("A system's root has derivatives by variables, and none by the start", "[find_root]") {
  const tf::Variable weights(constant({{0.3, -0.8}, {0.1, 0.4}}));
  const auto fixed_point = [](const Tensor& w, const Tensor& start) {
    return find_root([&](const Tensor& y) { return tf::tanh(tf::linalg::matvec(w, y) + 1) - y; }, start);
  };
  const Tensor start = tf::zeros({2}, tf::float64);
  const auto by_weights = [&](const Tensor& w) { return fixed_point(w, start); };
  CHECK(tf::check_gradients(by_weights, weights.value(), {.order = 2}).ok());

  tf::GradientTape tape;
  tape.watch(start);
  const auto from_variable = [&](const Tensor& y) { return tf::tanh(tf::linalg::matvec(weights, y) + 1) - y; };
  const tf::Gradients gradients = tape.gradient(find_root(from_variable, start), {weights, start});
  expect_close(gradients[0].dense(), tf::grad(by_weights)(weights.value()), 1e-12);
  CHECK(!gradients[1].connected());
}

TEST_CASE("find_root runs in loops, in a Graph, compiled and as C", "[find_root]") {
  const auto fourth_root = [](const Tensor& x) {
    return tf::for_loop(
        2, [](const Tensor& /*i*/, const Tensor& y) { return square_root(y); }, x);
  };
  const Tensor x = constant({16.0, 1.0});
  expect_eager_and_traced(tf::grad(fourth_root), x, constant({1.0 / 32, 0.25}), 1e-12);
  expect_values(tf::function(square_root, {.jit_compile = true})(x), {4, 1}, 1e-15);
  expect_values(tf::function(tf::grad(square_root), {.input_shapes = {{-1}}})(x), {0.125, 0.5}, 1e-15);

  const ExportedFunction exported([](const tf::Tensors& in) { return tf::Tensors{square_root(in[0])}; }, {x});
  expect_values(exported({x})[0], {4, 1}, 1e-15);
  CHECK(!exported.try_call({-x}));

  const tf::Graph graph;
  const auto building = graph.as_default();
  const Tensor fed = tf::placeholder(tf::float64, {2});
  const Tensor slope = tf::gradients(square_root(fed), {fed})[0].dense();
  expect_values(tf::Session(graph).run(slope, {{fed, x}}), {0.125, 0.5}, 1e-15);
}
