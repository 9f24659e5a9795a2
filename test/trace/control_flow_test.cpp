// cond and while_loop in every mode, alone and nested with function, recompute_grad and custom_gradient.
#include "tapeflow/graph/control_flow.hpp"

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/check_numerics.hpp"
#include "tapeflow/autodiff/custom_gradient.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/gradients.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/random.hpp"
#include "tapeflow/reduction.hpp"
#include "test/support/in_graph.hpp"

using tf::Tensor;
using tf::Tensors;

namespace {

enum class Mode { eager, traced, traced_under_tapes, session };
using Code = std::function<Tensor(const Tensor&)>;

/// The value and its first three derivatives.
Tensor by_tapes(const Code& code, const Tensor& x, const tf::Source& source) {
  tf::GradientTape tape({.persistent = true});
  tape.watch(source);
  Tensors orders{code(x)};
  while (orders.size() < 4) {
    orders.push_back(tape.gradient(orders.back(), source, {.unconnected = tf::Unconnected::zero}));
  }
  return tf::stack(orders);
}

/// The same in any mode, with respect to `variable` if one is given, and otherwise to the argument.
Tensor derivatives(Mode mode, const Code& code, double at, const tf::Variable& variable = {}) {
  const auto source = [&](const Tensor& x) { return variable.defined() ? tf::Source(variable) : tf::Source(x); };
  const Code whole = [&](const Tensor& x) { return by_tapes(code, x, source(x)); };
  const Tensor value = tf::constant(at);
  if (mode == Mode::eager) return whole(value);
  if (mode == Mode::traced) return tf::function(whole)(value);
  if (mode == Mode::traced_under_tapes) return by_tapes(tf::function(code), value, source(value));

  const InGraph in;
  const Tensor x = tf::placeholder(tf::float64, {});
  Tensors orders{code(x)};
  while (orders.size() < 4) {
    orders.push_back(tf::gradients(orders.back(), {source(x)}, {.unconnected = tf::Unconnected::zero})[0].dense());
  }
  return in.session.run(tf::stack(orders), {{x, value}});
}

/// Applies `turn` to `start` that many times, in a while_loop.
Tensor repeat(const Tensor& times, const Code& turn, const Tensor& start) {
  const auto condition = [&](const Tensors& now) { return now[0] < times; };
  const auto body = [&](const Tensors& now) { return Tensors{now[0] + 1, turn(now[1])}; };
  return tf::while_loop(condition, body, {tf::constant(0), start})[1];
}

enum class Wrapper { function, cond, while_loop, recompute_grad, custom_gradient };

/// `code` inside a wrapper, which leaves its value and derivatives as they are for a positive argument.
Code wrapped(Wrapper wrapper, const Code& code) {
  if (wrapper == Wrapper::function) return tf::function(code);
  if (wrapper == Wrapper::while_loop) return [=](const Tensor& x) { return repeat(tf::constant(1), code, x); };
  if (wrapper == Wrapper::recompute_grad) return tf::recompute_grad(code);
  if (wrapper == Wrapper::custom_gradient) {
    return tf::custom_gradient(
        [=](const Tensor& x) { return std::pair(code(x), [=](const Tensor& dy) { return dy * tf::grad(code)(x); }); });
  }
  return [=](const Tensor& x) {
    return tf::cond(
        x > 0, [&] { return code(x); }, [&] { return x; });
  };
}

auto every_wrapper() {
  return Catch::Generators::values(
      {Wrapper::function, Wrapper::cond, Wrapper::while_loop, Wrapper::recompute_grad, Wrapper::custom_gradient});
}

auto every_mode() {
  return Catch::Generators::values({Mode::eager, Mode::traced, Mode::traced_under_tapes, Mode::session});
}

}  // namespace

TEST_CASE("cond is differentiated along the branch that ran") {
  const Mode mode = GENERATE(every_mode());
  CAPTURE(mode);
  const Code f = [](const Tensor& x) {
    return tf::cond(
        x > 0, [&] { return x * x * x; }, [&] { return tf::sqrt(-x); });
  };
  expect_values(derivatives(mode, f, 2), {8, 12, 12, 6});
  expect_values(derivatives(mode, f, -1), {1, -0.5, -0.25, -0.375});
}

TEST_CASE("cond is differentiated when its branches pass on tensors of different shapes") {
  const auto gradient = tf::function([](const Tensor& x) {
    tf::GradientTape tape;
    tape.watch(x);
    const Tensor both = x * x;
    const Tensor first = x(tf::Slice{0, 1}) * 3;
    const Tensor chosen = tf::cond(
        x(0) > 0, [&] { return both; }, [&] { return first; });
    return tape.gradient(tf::reduce_sum(chosen * chosen), x);
  });
  expect_values(gradient(tf::constant({1.0, 2.0})), {4, 32});
  expect_values(gradient(tf::constant({-1.0, 2.0})), {-18, 0});
}

TEST_CASE("a loop is differentiated for as many turns as it ran") {
  const Mode mode = GENERATE(every_mode());
  CAPTURE(mode);
  const Code power = [](const Tensor& x) {
    return tf::while_loop([](const Tensors& now) { return now[0] < 100; },
                          [&](const Tensors& now) { return Tensors{now[0] * x}; }, {x})[0];
  };
  expect_values(derivatives(mode, power, 3), {243, 405, 540, 540});
  expect_values(derivatives(mode, power, 5), {125, 75, 30, 6});
  expect_values(derivatives(mode, power, 200), {200, 1, 0, 0});
}

TEST_CASE("loops and branches nest, and reach variables") {
  const Mode mode = GENERATE(every_mode());
  CAPTURE(mode);
  const tf::Variable w(2.0);
  const Code f = [&](const Tensor& x) {
    const Code inner = [&](const Tensor& y) {
      return tf::cond(
          y < 5, [&] { return y * w; }, [&] { return y + w * x; });
    };
    return repeat(
        tf::constant(2), [&](const Tensor& y) { return repeat(tf::constant(2), inner, y); }, x);
  };
  expect_values(derivatives(mode, f, 1, w), {10, 13, 12, 6});  // x w^3 + w x
  expect_values(derivatives(mode, f, 1), {10, 10, 0, 0});
}

TEST_CASE("gradients repeat no assignment, and use the values that were read") {
  const Mode mode = GENERATE(every_mode());
  CAPTURE(mode);
  const tf::Variable factor(1.0);
  const tf::Variable untaken(0);
  const Code turn = [&](const Tensor& y) {
    tf::cond(
        y > 0, [&] { factor += 1; }, [&] { untaken += 1; });
    return y * y * factor;
  };
  const Code twice = [&](const Tensor& x) { return repeat(tf::constant(2), turn, x); };
  expect_values(derivatives(mode, twice, 1), {12, 48, 144, 288});
  expect_values(factor, {3});
  expect_values(untaken, {0});
}

TEST_CASE("gradients use the draws of the forward pass, and make none") {
  const Mode mode = GENERATE(every_mode());
  CAPTURE(mode);
  const auto draw = [] { return tf::random::uniform({}, {.minval = 1, .maxval = 2, .dtype = tf::float64}); };
  tf::random::set_seed(3);
  const auto product = (draw() * draw() * draw()).item<double>();
  tf::random::set_seed(3);
  const Code f = [&](const Tensor& x) {
    const Code turn = [&](const Tensor& y) {
      return tf::cond(
          y > 0, [&] { return y * x * draw(); }, draw);
    };
    return repeat(tf::constant(3), turn, tf::constant(1.0));
  };
  expect_values(derivatives(mode, f, 1), {product, 3 * product, 6 * product, 6 * product}, 1e-12);
  CHECK(tf::random::get_state().draws == 3);
}

TEST_CASE("wrappers nest in any order, also around gradient rules that are stateful") {
  const Mode mode = GENERATE(every_mode());
  const Wrapper outer = GENERATE(every_wrapper());
  const Wrapper inner = GENERATE(every_wrapper());
  const bool checked = GENERATE(false, true);
  CAPTURE(mode, outer, inner, checked);
  const tf::Variable two(2);
  const Code plain = [](const Tensor& x) { return 2 * x * x * x * x; };
  const Code stateful = [&](const Tensor& x) {
    return tf::check_numerics(x * x, "square") * x * x * tf::cast(two, tf::float64);
  };
  const auto checking = checked ? tf::check_numerics() : tf::ScopeGuard(nullptr);
  for (const Code& code : {plain, stateful}) {
    expect_values(derivatives(mode, wrapped(outer, wrapped(inner, code)), 3), {162, 216, 216, 144});
  }
}

TEST_CASE("the effects of a custom gradient happen once, whatever is around it") {
  const Mode mode = GENERATE(Mode::eager, Mode::traced);
  const Wrapper wrapper = GENERATE(Wrapper::function, Wrapper::cond, Wrapper::while_loop, Wrapper::recompute_grad);
  CAPTURE(mode, wrapper);
  const tf::Variable passes(0);
  const Code counting = tf::custom_gradient([&](const Tensor& x) {
    return std::pair(x, [&](const Tensor& dy) {
      passes += 1;
      return dy;
    });
  });
  const Code drops_gradient = [&](const Tensor& x) {
    tf::grad(wrapped(wrapper, counting))(x);
    return x;
  };
  const Code in_mode = mode == Mode::eager ? drops_gradient : tf::function(drops_gradient);
  in_mode(tf::constant(1.0));
  expect_values(passes, {1});
}

TEST_CASE("a tape opened eagerly sees wrapped code on a symbolic tensor, as it sees any op") {
  const Wrapper wrapper = GENERATE(every_wrapper());
  CAPTURE(wrapper);
  const tf::Graph graph;
  const Tensor x = [&] {
    const auto building = graph.as_default();
    return tf::placeholder(tf::float64, {});
  }();
  const Code cube = wrapped(wrapper, [](const Tensor& t) { return t * t * t; });
  const Tensor orders = by_tapes([&](const Tensor& t) { return t * t + cube(t); }, x, x);
  expect_values(tf::Session(graph).run(orders, {{x, tf::constant(2.0)}}), {12, 16, 14, 6});
}

TEST_CASE("recompute_grad refuses a function whose second run has fewer effects") {
  tf::Variable lazy;
  const Code scaled = [&](const Tensor& x) {
    if (!lazy.defined()) lazy = tf::Variable(tf::random::normal({}) + 10);
    return x * lazy;
  };
  expect_error([&] { return tf::grad(wrapped(Wrapper::recompute_grad, scaled))(tf::constant(1.0F)); },
               {"recompute_grad", "variables"});
}

TEST_CASE("a loop variable may grow where its invariant allows, for at most maximum_iterations") {
  const Mode mode = GENERATE(every_mode());
  CAPTURE(mode);
  const auto doubling = [](const tf::WhileOptions& options) {
    return [=](const Tensor& x) {
      const auto grow = [&](const Tensors& now) { return Tensors{tf::concat({now[0], now[0] * x}, 0)}; };
      const Tensor start = tf::ones({1}, tf::float64);
      return tf::reduce_sum(
          tf::while_loop([](const Tensors&) { return tf::constant(true); }, grow, {start}, options)[0]);
    };
  };
  const tf::Shapes any_length{{-1}};
  const Code three_times = doubling({.shape_invariants = any_length, .maximum_iterations = 3});
  const Code never = doubling({.shape_invariants = any_length, .maximum_iterations = 0});
  const Code without_invariant = doubling({.maximum_iterations = 3});
  const Code negative_limit = doubling({.maximum_iterations = -1});
  expect_values(derivatives(mode, three_times, 1), {8, 12, 12, 6});
  expect_values(derivatives(mode, never, 1), {1, 0, 0, 0});
  expect_error([&] { return derivatives(mode, without_invariant, 1); }, {"[1]", "[2]", "shape_invariants"});
  expect_error([&] { return derivatives(mode, negative_limit, 1); }, {"maximum_iterations"});
}

TEST_CASE("one trace serves both branches, whose results may nest and differ in extents") {
  const auto f = tf::function([](const Tensor& x) {
    return tf::cond(
        x > 0,
        [&] {
          return std::pair(x, Tensors{tf::stack({x, x})});
        },
        [&] { return std::pair(-x, Tensors{tf::stack({x})}); });
  });
  expect_values(f(tf::constant(2)).second.at(0), {2, 2});
  expect_values(f(tf::constant(-3)).second.at(0), {-3});
  expect_values(f(tf::constant(-3)).first, {3});
  CHECK(f.trace_count() == 1);
}

TEST_CASE_METHOD(InGraph, "a body reads, assigns and differentiates a RefVariable") {
  const tf::RefVariable r(2.0);
  const Tensor times = tf::placeholder(tf::int32, {});
  const Code turn = [&](const Tensor& y) {
    const Tensor product = y * r;
    r += 1;
    return product;
  };
  const Tensor y = repeat(times, turn, r);
  const Tensors results = session.run({y, tf::gradients(y, {r})[0].dense()}, {{times, tf::constant(2)}});
  expect_values(results[0], {12});
  expect_values(results[1], {16});
  expect_values(session.run(r), {4});
}

TEST_CASE_METHOD(InGraph, "a gradient inside a body is not built for the present value of a RefVariable") {
  const tf::RefVariable axis(0);
  const Tensor x = tf::ones({2, 2});
  const auto gradient_of_product = [&] {
    tf::GradientTape tape;
    tape.watch(x);
    return tape.gradient(tf::reduce_prod(x, axis + 0), x);
  };
  expect_error(gradient_of_product, {"constant"});
  expect_error([&] { return tf::cond(tf::constant(true), gradient_of_product, gradient_of_product); }, {"constant"});
}

TEST_CASE_METHOD(InGraph, "bad branches and bodies are refused, and leave the mode and the scope as they were") {
  const auto scope = tf::name_scope("outer");
  const Tensor yes = tf::constant(true);
  const Tensor x = tf::constant(1.0F);
  const auto give = [](const Tensors& results) { return [=] { return results; }; };
  expect_error([&] { return tf::cond(x, give({x}), give({x})); }, {"bool", "float32"});
  expect_error([&] { return tf::cond(tf::stack({yes, yes}), give({x}), give({x})); }, {"[2]"});
  expect_error([&] { return tf::cond(yes, give({x}), give({yes})); }, {"float32", "bool"});
  expect_error([&] { return tf::cond(yes, give({x}), give({x, x})); }, {"number"});
  const auto always = [&](const Tensors&) { return yes; };
  expect_error([&] { return tf::while_loop(always, [](const Tensors&) { return Tensors(); }, {x}); }, {"0", "1"});
  expect_error([&] { return tf::while_loop(always, [&](const Tensors&) { return Tensors{yes}; }, {x}); }, {"bool"});
  Tensor escaped;
  tf::cond(
      yes, [&] { escaped = x * 2; }, [] {});
  expect_error([&] { return escaped + 1; }, {"trace"});
  CHECK(tf::tanh(x).name() == "outer/Tanh:0");
}
