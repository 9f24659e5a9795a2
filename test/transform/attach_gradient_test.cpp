// The tools for solvers: `closure_convert`, `attach_gradient` and `ensure`.
#include "test/support/eager_and_traced.hpp"
#include "test/transform/modes.hpp"

namespace {

/// The value of `f()`, with the derivatives of its trace.
Tensor through_closure(const std::function<Tensor()>& f) {
  const tf::Closure closure = tf::closure_convert("solver", [&](const Tensors&) { return f(); }, {});
  const auto rule = [function = closure.function](const tf::GradientRequest& request) {
    const auto again = [&](const Tensors& needed) { return function({}, request.inputs_with(needed)); };
    return tf::vjp(again, request.needed_inputs(), request.upstream).second;
  };
  return tf::attach_gradient(closure.function({}, closure.captures), closure.captures, rule);
}

Tensor positive(const Tensor& x) {
  return tf::ensure(x, x > 0, "{} is not above {}", {tf::reduce_min(x), tf::constant(0)});
}

}  // namespace

TEST_CASE("An attached gradient works in every mode, and under vmap", "[attach_gradient]") {
  const Tensor shared = sample({3}, 1);
  const Unary plain = [&](const Tensor& x) { return tf::sin(x * shared); };
  const Unary attached = [&](const Tensor& x) { return through_closure([&] { return plain(x); }); };
  expect_like_plain_code(attached, plain, sample({2, 3}, 2));
  expect_like_plain_code(tf::vmap(attached), plain, sample({2, 3}, 2));

  const Tensor batch = sample({4, 3}, 3);
  const auto by_shared = [&](const Tensor& w) {
    return tf::vmap([&](const Tensor& x) { return through_closure([&] { return tf::sin(x * w); }); })(batch);
  };
  expect_like_plain_code(
      by_shared, [&](const Tensor& w) { return tf::sin(tf::expand_dims(batch, 1) * w); }, sample({1, 3}, 4));
}

TEST_CASE("The rule replaces the result's own derivative, and is asked only for what is needed", "[attach_gradient]") {
  std::vector<std::vector<int>> requests;
  const auto rule = [&](const tf::GradientRequest& request) {
    requests.push_back(request.needed);
    return Tensors(request.needed.size(), 7 * request.upstream);
  };
  const auto f = [&](const Tensor& x) { return tf::attach_gradient(x * x, {tf::constant(1.0), x}, rule); };
  expect_eager_and_traced(f, tf::constant(3.0), tf::constant(9.0));
  CHECK(requests.empty());
  expect_eager_and_traced(tf::grad(f), tf::constant(3.0), tf::constant(7.0));
  CHECK(requests == std::vector<std::vector<int>>{{1}, {1}});

  const auto too_few = [](const Tensor& x) {
    return tf::attach_gradient(x, {x}, [](const tf::GradientRequest&) { return Tensors(); });
  };
  expect_error([&] { tf::grad(too_few)(tf::constant(1.0)); }, {"0 gradients for 1"});
}

TEST_CASE("A closure reads variables once, and keeps its other effects", "[attach_gradient]") {
  const tf::Variable weight(2.0);
  const tf::Variable calls(0);
  tf::GradientTape tape;
  const Tensor y = through_closure([&] {
    calls.assign_add(1);
    return weight * weight;
  });
  CHECK(calls.item<int>() == 1);
  weight.assign(100.0);
  expect_values(tape.gradient(y, weight), {4});
}

TEST_CASE("A closure whose calls could differ is refused", "[attach_gradient]") {
  const tf::Variable state(1.0);
  expect_error([] { through_closure([] { return tf::random::normal({}); }); }, {"solver", "random"});
  const auto doubling = [&] {
    state.assign(2 * state);
    return state.value();
  };
  expect_error([&] { through_closure(doubling); }, {"solver", "assigns"});
  expect_values(state, {1}, 0);
}

TEST_CASE("ensure passes values and gradients on, or throws its own message", "[ensure]") {
  expect_like_plain_code([](const Tensor& x) { return tf::sin(positive(x)); },
                         [](const Tensor& x) { return tf::sin(x); }, 2 + sample({3}, 1));

  const auto message_of = [](const Unary& f) -> std::string {
    try {
      f(tf::constant({1.0, -2.5, -3.0}));
    } catch (const tf::Error& error) {
      return error.message();
    }
    return "no error";
  };
  CHECK(message_of(positive) == "-3 is not above 0");
  CHECK(message_of(tf::function(positive)) == "-3 is not above 0");
  CHECK(message_of(tf::function(tf::grad(positive))) == "-3 is not above 0");
  CHECK(message_of(tf::vmap(positive)) == "-2.5 is not above 0");

  const auto only_if_positive = [](const Tensor& x) {
    return tf::cond(
        x > 0, [&] { return positive(x); }, [&] { return -x; });
  };
  expect_eager_and_traced(tf::vmap(only_if_positive), tf::constant({1.0, -2.0}), tf::constant({1.0, 2.0}));

  const Tensor one = tf::constant(1.0);
  expect_error([&] { tf::ensure(one, one, "no"); }, {"boolean"});
  expect_error([&] { tf::ensure(one, one > 0, "{} and {}", {one}); }, {"2 places for 1"});
  expect_error([&] { tf::ensure(one, one > 0, "{}", {tf::ones({2})}); }, {"scalar"});
}

TEST_CASE("ensure makes its check for an empty tensor too", "[ensure]") {
  const auto checked = [](const Tensor& x) { return tf::ensure(tf::zeros({0}), x > 0, "not positive"); };
  CHECK(checked(tf::constant(1.0)).size() == 0);
  expect_error([&] { checked(tf::constant(-1.0)); }, {"not positive"});
  expect_error([&] { tf::function(checked)(tf::constant(-1.0)); }, {"not positive"});
}
