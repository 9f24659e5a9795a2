// Attention: its formula, its masks, the positions of its queries, and its refusals.
#include "tapeflow/nn/attention.hpp"

#include <limits>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"
#include "test/ops/table/numerics.hpp"
#include "test/ops/table/rows.hpp"

namespace {

using tf::Tensor;
using Limits = std::numeric_limits<double>;
constexpr auto attend = tf::nn::scaled_dot_product_attention;

// Compares the value, the gradient, a Hessian-vector product and a Jacobian-vector product.
void expect_same_to_second_order(const UnaryFunction& function, const Tensor& x, const UnaryFunction& reference,
                                 const Tensor& reference_x) {
  const Tensor direction = values(x.shape());
  const auto forms = [&](const UnaryFunction& f) {
    const UnaryFunction loss = [=](const Tensor& t) { return tf::reduce_sum(tf::sin(f(t))); };
    return std::vector<UnaryFunction>{f, tf::grad(loss), [=](const Tensor& t) { return tf::hvp(loss, t, direction); },
                                      [=](const Tensor& t) { return tf::jvp(f, t, direction).second; }};
  };
  for (size_t form = 0; form < 4; ++form) {
    CAPTURE(form);
    expect_eager_and_traced(forms(function)[form], x, forms(reference)[form](reference_x), 1e-10);
  }
}

}  // namespace

TEST_CASE("attention equals its formula under every broadcast of a mask", "[nn]") {
  const Tensor query = values({2, 3, 5, 4});
  const Tensor key = values({2, 3, 6, 4});
  const Tensor value = values({2, 3, 6, 2});
  const tf::Shape shape =
      GENERATE(tf::Shape{}, tf::Shape{6}, tf::Shape{5, 1}, tf::Shape{2, 1, 1, 6}, tf::Shape{3, 5, 6});
  const Tensor visible = tf::cast(tf::cast(values(shape), tf::int32), tf::boolean);
  const Tensor scores = tf::reduce_sum(tf::expand_dims(query, -2) * tf::expand_dims(key, -3), -1) / 2;
  const Tensor odds = tf::exp(scores) * tf::cast(visible, tf::float64);
  const Tensor weights = odds / (tf::reduce_sum(odds, -1, {.keepdims = true}) + 1e-300);
  expect_close(tf::nn::scaled_dot_product_attention(query, key, value, {.mask = visible}),
               tf::reduce_sum(tf::expand_dims(weights, -1) * tf::expand_dims(value, -3), -2), 1e-12);
}

TEST_CASE("attention refuses shapes that do not fit and a scale that is not positive", "[nn]") {
  const Tensor x = values({2, 3, 4});
  expect_error([&] { return attend(x, values({2, 3, 5}), x, {}); }, {"Attention", "[2, 3, 5]"});
  expect_error([&] { return attend(x, x, values({1, 3, 4}), {}); }, {"[1, 3, 4]"});
  expect_error(
      [&] {
        return attend(x, x, x, {.mask = tf::ones({2, 3}, tf::boolean)});
      },
      {"mask", "[2, 3]", "[2, 3, 3]"});
  expect_error([&] { return attend(x, x, x, {.mask = tf::ones({3, 3})}); }, {"mask", "bool"});
  for (const double scale : {0.0, -1.0, kNan}) {
    expect_error([&] { return attend(x, x, x, {.scale = scale}); }, {"scale"});
  }
}

TEST_CASE("second derivatives of attention in a graph need no known extents", "[nn]") {
  const auto self_attention = [](const Tensor& t) { return attend(t, t, t, {.causal = true}); };
  expect_second_derivative_needs_no_extents(self_attention, values({2, 3}));
}

TEST_CASE("hidden keys and values reach no result and no derivative", "[nn]") {
  const double junk = GENERATE(Limits::quiet_NaN(), Limits::infinity(), -Limits::max());
  CAPTURE(junk);
  constexpr int kLength = 70;
  constexpr int kReal = 37;
  const Tensor is_real = tf::range(kLength) < kReal;
  const Tensor clean = values({3, 2, kLength, 3});  // The queries, keys and values of two heads.
  const Tensor padded = tf::where(tf::expand_dims(is_real, -1), clean, junk);
  const Tensor scattered = is_real & (values({2, kLength, kLength}) > -1);
  const tf::Slice real{0, kReal};

  std::vector<UnaryFunction> functions = {
      [&](const Tensor& x) { return attend(x(0, tf::all, real), x(1), x(2), {.mask = is_real}); },
      [&](const Tensor& x) { return attend(x(0), x(1), x(2), {.mask = scattered & tf::expand_dims(is_real, -1)}); },
      [&](const Tensor& x) {
        return attend(x(0, tf::all, tf::Slice{30, kReal}), x(1), x(2), {.causal = true, .query_offset = 30});
      }};
  if (!std::isfinite(junk)) {
    // In these two functions the padded queries attend to real keys, and their results are sliced off.
    functions.emplace_back([&](const Tensor& x) { return attend(x(0), x(1), x(2), {.mask = is_real})(tf::all, real); });
    functions.emplace_back([&](const Tensor& x) { return attend(x(0), x(1), x(2), {.causal = true})(tf::all, real); });
  }
  int number = 0;
  for (const UnaryFunction& function : functions) {
    INFO("function " << number);
    ++number;
    expect_same_to_second_order(function, padded, function, clean);
  }
}

TEST_CASE("NaN that a query sees reaches that query alone", "[nn]") {
  const Tensor x = values({3, 2});
  const Tensor last_spoiled = tf::where(tf::constant({false, false, true}, {3, 1}), Limits::quiet_NaN(), x);
  const UnaryFunction by_key = [&](const Tensor& t) { return attend(t, last_spoiled, x, {.causal = true}); };
  const UnaryFunction by_value = [&](const Tensor& t) { return attend(t, x, last_spoiled, {.causal = true}); };
  for (const UnaryFunction& function : {by_key, by_value}) {
    for (const Tensor& got :
         {function(x), tf::grad(function)(x), tf::jvp(function, x, x).second, tf::hvp(function, x, x)}) {
      expect_values(tf::is_nan(got), {0, 0, 0, 0, 1, 1});
    }
  }
}

TEST_CASE("queries at an offset get their rows of causal attention over the whole sequence", "[nn]") {
  const auto [first, count] = GENERATE(std::pair{0, 5}, std::pair{13, 1}, std::pair{21, 40}, std::pair{69, 1});
  CAPTURE(first, count);
  const tf::Slice rows{first, first + count};
  const Tensor x = values({3, 70, 4});
  const Tensor mask = values({70}) > -1;
  const auto whole = [&](const Tensor& t) { return attend(t(0), t(1), t(2), {.mask = mask, .causal = true})(rows); };
  const auto part = [&, first = first](const Tensor& t) {
    return attend(t(0, rows), t(1), t(2), {.mask = mask, .causal = true, .query_offset = first});
  };
  expect_same_to_second_order(part, x, whole, x);
}

TEST_CASE("a decoding step and its derivatives are traced once for all positions", "[nn]") {
  const Tensor cache = values({2, 6, 4});
  const Tensor query = values({2, 1, 4});
  const auto step = [&](const Tensor& keys, const Tensor& position) {
    const auto result = [&](const Tensor& t) {
      return attend(query, t, t, {.causal = true, .query_offset = position});
    };
    return tf::grad(result)(keys) + tf::hvp(result, keys, cache) + result(keys);
  };
  const auto traced = tf::function(step);
  for (int position = 0; position < 8; ++position) {
    expect_close(traced(cache, tf::constant(position)), step(cache, tf::constant(int64_t{position})), 1e-12);
  }
  CHECK(traced.trace_count() == 1);
  expect_error([&] { return traced(cache, tf::constant(-1)); }, {"query_offset", "-1"});

  const tf::Variable position(2);
  const auto from_variable =
      tf::function([&] { return attend(query, cache, cache, {.causal = true, .query_offset = position}); });
  from_variable();
  position.assign(tf::constant(5));
  expect_close(from_variable(), attend(query, cache, cache, {}), 1e-12);
}

TEST_CASE("causal attention with fewer queries than keys needs a query_offset", "[nn]") {
  const Tensor query = values({2, 4});
  const Tensor cache = values({5, 4});
  expect_error([&] { return attend(query, cache, cache, {.causal = true}); }, {"Attention", ".query_offset = 3"});
  expect_error([&] { return attend(query, cache, cache, {.query_offset = 3}); }, {"query_offset", "causal"});
  expect_error(
      [&] {
        return attend(query, cache, cache, {.causal = true, .query_offset = ints({1, 2})});
      },
      {"[2]", "mask"});
  expect_error([&] { return attend(query, cache, cache, {.causal = true, .query_offset = tf::constant(1.0)}); },
               {"query_offset", "float64"});

  const tf::Graph graph;
  const auto building = graph.as_default();
  const Tensor fed = tf::placeholder(tf::float64, {-1, 4});
  const Tensor result = attend(fed, cache, cache, {.causal = true});
  expect_error([&] { return tf::Session(graph).run(result, {{fed, query}}); }, {"query_offset"});
}
