// Attention: its formula, its masks, bias and dropout, shared heads, the positions of its queries, and its refusals.
#include "tapeflow/nn/attention.hpp"

#include <limits>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/measure/memory.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/transform/vmap.hpp"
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

// Values that other programs can make too: sin(1.3 * i + phase) for the elements in order.
Tensor wave(const tf::Shape& shape, double phase) {
  return tf::reshape(tf::sin(1.3 * tf::range(shape.num_elements(), tf::float64) + phase), shape);
}

Tensor weights_by_formula(const Tensor& query, const Tensor& key, const Tensor& bias) {
  return tf::nn::softmax(tf::matmul(query, key, {.transpose_b = true}) / std::sqrt(query.shape()[-1]) + bias);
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

TEST_CASE("shared heads and a bias give the values and gradients of PyTorch", "[nn]") {
  const tf::Tensors x = {wave({1, 2, 3, 2}, 1), wave({1, 2, 3, 1}, 2), wave({2, 3}, 3)};
  tf::GradientTape tape;
  tape.watch(x);
  const Tensor y = attend(wave({1, 4, 2, 2}, 0), x[0], x[1], {.bias = x[2]});
  const tf::Gradients slopes = tape.gradient(y * y, x);
  expect_values(y,
                {0.225984787421, 0.0713851125218, -0.0109433268706, 0.337954519977, 0.133479140416, 0.484421600988,
                 -0.0210131859329, 0.580413955823},
                1e-11);
  expect_values(slopes[0].dense(),
                {0.180610510608, 0.162559482002, -0.0632186454847, -0.0156576128813, -0.117391865123, -0.14690186912,
                 0.0666735929833, -0.206829287684, -0.0692490576243, 0.133250731027, 0.00257546464104, 0.0735785566571},
                1e-11);
  expect_values(slopes[1].dense(),
                {0.712785250015, 0.269703780959, 0.266273155123, 0.592240674719, 1.28503207501, 0.477330272857}, 1e-11);
  expect_values(slopes[2].dense(),
                {0.114515167085, 0.0404689083117, -0.154984075397, -0.158843448887, 0.197403539478, -0.0385600905907},
                1e-11);
}

TEST_CASE("heads that share keys attend as if each had a copy", "[nn]") {
  const int key_heads = GENERATE(1, 2);
  const auto with_copies = [&](int copies) -> UnaryFunction {
    return [=](const Tensor& x) {
      const Tensor shared = tf::repeat(x(tf::Slice{1}, tf::all, tf::Slice{0, key_heads}), copies, 2);
      return attend(x(0), shared(0), shared(1), {.causal = true});
    };
  };
  const Tensor x = values({3, 2, 6, 37, 3});
  expect_same_to_second_order(with_copies(1), x, with_copies(6 / key_heads), x);
  expect_second_derivative_needs_no_extents(with_copies(1), values({3, 1, 4, 2, 2}));
}

TEST_CASE("attention with a bias equals its formula under every broadcast", "[nn]") {
  const tf::Shape shape = GENERATE(tf::Shape{}, tf::Shape{37}, tf::Shape{3, 1, 37}, tf::Shape{2, 1, 37, 37});
  const bool causal = GENERATE(false, true);
  const Tensor x = values({3, 2, 3, 37, 2});
  const Tensor start = values(shape);
  const Tensor is_future = tf::range(37) > tf::expand_dims(tf::range(37), 1);
  // The one argument moves the bias and all the other inputs.
  const auto fused = [&](const Tensor& bias) {
    const Tensor t = x + tf::reduce_mean(bias);
    return attend(t(0), t(1), t(2), {.causal = causal, .bias = bias});
  };
  const auto by_formula = [&](const Tensor& bias) {
    const Tensor t = x + tf::reduce_mean(bias);
    return tf::matmul(weights_by_formula(t(0), t(1), causal ? tf::where(is_future, -kInfinity, bias) : bias), t(2));
  };
  expect_same_to_second_order(fused, start, by_formula, start);
  expect_second_derivative_needs_no_extents(fused, start);
}

TEST_CASE("a bias of minus infinity hides a key as the mask does", "[nn]") {
  const Tensor is_real = tf::range(20) < 13;
  const Tensor visible =
      GENERATE(false, true) ? is_real : is_real & (values({20, 20}) > 1.4);  // Some rows see nothing.
  const Tensor query = values({4, 20, 3});
  const Tensor clean = values({2, 20, 3});
  const Tensor padded = tf::where(tf::expand_dims(is_real, -1), clean, kNan);
  const Tensor bias = values(visible.shape());
  const Tensor hiding = tf::where(visible, bias, -kInfinity);
  expect_same_to_second_order([&](const Tensor& t) { return attend(query, t, t, {.bias = hiding}); }, padded,
                              [&](const Tensor& t) { return attend(query, t, t, {.mask = visible, .bias = bias}); },
                              clean);
  expect_same_to_second_order(
      [&](const Tensor& t) { return attend(query, padded, padded, {.bias = t}); }, hiding,
      [&](const Tensor& t) { return attend(query, clean, clean, {.mask = visible, .bias = t}); }, bias);
}

TEST_CASE("the lowest finite bias hides no key, and shows none that causality hides", "[nn]") {
  const Tensor x = tf::constant({2.0, 4.0}, {2, 1});
  const auto by_value = [&](const Tensor& value) {
    return attend(x, x, value, {.causal = true, .bias = tf::constant(Limits::lowest())});
  };
  expect_values(by_value(x), {2, 3});
  expect_values(tf::jvp(by_value, x, x).second, {2, 3});
}

TEST_CASE("a bias whose gradient is not wanted leaves the memory linear", "[nn]") {
  constexpr int kLength = 1024;
  const Tensor x = values({kLength, 2});
  const Tensor bias = values({kLength});
  tf::reset_peak_memory();
  const size_t before = tf::memory_stats().live_bytes;
  tf::grad([&](const Tensor& t) { return attend(t, t, t, {.bias = bias}); })(x);
  CHECK(tf::memory_stats().peak_bytes < before + kLength * kLength);
}

TEST_CASE("attention drops weights after the softmax, and its derivatives drop the same", "[nn]") {
  constexpr int kLength = 70;
  constexpr double kRate = 0.25;
  const Tensor x = values({3, 2, kLength, 3});
  const auto dropped = [&](const Tensor& t, const Tensor& value) {
    return attend(t(0), t(1), value, {.dropout = kRate});
  };
  // The values are the identity, so the results are the weights.
  tf::random::set_seed(1);
  const Tensor eye = tf::eye(kLength, {.batch_shape = {2}, .dtype = tf::float64});
  const Tensor kept = tf::cast(dropped(x, eye) != 0, tf::float64);
  expect_values(tf::reduce_mean(kept), {1 - kRate}, 0.02);
  CHECK(tf::reduce_any(kept(0) != kept(1)).item<bool>());
  CHECK(tf::reduce_any(kept != tf::cast(dropped(x, eye) != 0, tf::float64)).item<bool>());

  const UnaryFunction fused = [&](const Tensor& t) { return tf::sin(dropped(t, t(2))); };
  const UnaryFunction by_formula = [&](const Tensor& t) {
    return tf::sin(tf::matmul(weights_by_formula(t(0), t(1), tf::constant(0.0)) * kept / (1 - kRate), t(2)));
  };
  const auto second = [](const UnaryFunction& f) {
    return gradient_of([=](const Tensor& t) { return tf::square(gradient_of(f)(t)); });
  };
  for (const auto& [got, want] : {std::pair(fused, by_formula), std::pair(gradient_of(fused), gradient_of(by_formula)),
                                  std::pair(second(fused), second(by_formula))}) {
    for (const UnaryFunction& in_mode : {got, UnaryFunction(tf::function(got))}) {
      tf::random::set_seed(1);
      expect_close(in_mode(x), want(x), 1e-10);
    }
  }
  expect_second_derivative_needs_no_extents(fused, values({3, 2, 3, 2}));
}

TEST_CASE("dropout keeps hidden NaN out of attention, and differs between mapped examples", "[nn]") {
  const Tensor is_real = tf::range(9) < 6;
  const Tensor clean = values({9, 3});
  const auto result_and_gradient = [&](const Tensor& x) {
    const auto result = [&](const Tensor& t) { return attend(clean, t, t, {.mask = is_real, .dropout = 0.5}); };
    tf::random::set_seed(1);
    const Tensor y = result(x);
    return tf::stack({y, tf::grad(result)(x)});
  };
  expect_close(result_and_gradient(tf::where(tf::expand_dims(is_real, 1), clean, kNan)), result_and_gradient(clean),
               1e-12);

  const Tensor mapped =
      tf::vmap([&](const Tensor& t) { return attend(t, clean, clean, {.dropout = 0.5}); })(tf::stack({clean, clean}));
  CHECK(tf::reduce_any(mapped(0) != mapped(1)).item<bool>());
}

TEST_CASE("attention refuses heads, a bias and a dropout that do not fit", "[nn]") {
  const Tensor x = values({1, 3, 2, 4});
  const Tensor two_heads = values({1, 2, 2, 4});
  expect_error([&] { return attend(x, two_heads, two_heads, {}); }, {"[1, 3, 2, 4]", "[1, 2, 2, 4]", "multiple"});
  expect_error([&] { return attend(x(tf::all, tf::Slice{0, 1}), x, x, {}); }, {"multiple"});
  expect_error([&] { return attend(x, x, x, {.bias = values({3})}); }, {"bias", "[3]", "[1, 3, 2, 2]"});
  expect_error([&] { return attend(x, x, x, {.bias = tf::zeros({2})}); }, {"bias", "float32"});
  for (const double rate : {-0.1, 1.0, kNan})
    expect_error([&] { return attend(x, x, x, {.dropout = rate}); }, {"dropout"});
}

TEST_CASE("shared heads, a bias and dropout take empty tensors", "[nn]") {
  const auto [batch, queries, keys] = GENERATE(std::tuple{0, 2, 3}, std::tuple{1, 0, 3}, std::tuple{1, 2, 0});
  const Tensor query = values({batch, 4, queries, 2});
  const Tensor key = values({batch, 2, keys, 2});
  const auto result = [&](const Tensor& bias) { return attend(query, key, key, {.bias = bias, .dropout = 0.5}); };
  const Tensor bias = values({keys});
  expect_eager_and_traced(result, bias, tf::zeros_like(query));
  expect_eager_and_traced(tf::grad(result), bias, tf::zeros_like(bias));
  expect_close(tf::hvp(result, bias, bias), tf::zeros_like(bias));
}

TEST_CASE("attention spends no time on heads that have no queries", "[nn]") {
  const Tensor query = tf::zeros({int64_t{1} << 44, 0, 2}, tf::float64);
  const Tensor key = values({1, 3, 2});
  expect_close(tf::grad([&](const Tensor& t) { return attend(query, t, t, {}); })(key), tf::zeros_like(key));
}

TEST_CASE("rotary positions give the values of Llama's and GPT-J's conventions, at late positions too", "[nn]") {
  const tf::DType dtype = GENERATE(tf::float32, tf::float64);
  const double tolerance = dtype == tf::float32 ? 2e-7 : 1e-11;
  const Tensor x = tf::cast(wave({1, 1, 2, 4}, 0), dtype);
  expect_values(tf::nn::rotary_embedding(x, {.offset = 100000}),
                {-0.0184285543955, 1.11058472797, -0.515171867179, 0.409961252328, 1.32402433998, -0.146443049301,
                 0.156654040624, 0.355885947236},
                tolerance);
  expect_values(tf::nn::rotary_embedding(x, {.positions = ints({100000, 100001}), .interleaved = true}),
                {-0.0344460469048, -0.962942286192, 0.858606951011, 0.0394722401695, 0.680349635561, 0.603235535575,
                 0.287637966361, 1.00805603899},
                tolerance);
}

TEST_CASE("rotary positions work in every mode, for each example and on some of the features", "[nn]") {
  const bool interleaved = GENERATE(false, true);
  const auto turn = [&](const Tensor& t, const Tensor& offset) {
    return tf::nn::rotary_embedding(t, {.offset = offset, .base = 50, .interleaved = interleaved, .width = 4});
  };
  const Tensor x = values({2, 3, 5, 7});
  const Tensor offsets = ints({4, 900});
  const Tensor positions = tf::reshape(offsets, {2, 1, 1}) + tf::range(5);
  const Tensor want =
      tf::nn::rotary_embedding(x, {.positions = positions, .base = 50, .interleaved = interleaved, .width = 4});
  expect_close(want(tf::ellipsis, tf::Slice{4}), x(tf::ellipsis, tf::Slice{4}), 0);
  expect_close(tf::vmap(turn)(x, offsets), want, 1e-14);

  const auto traced = tf::function(turn, {.input_shapes = {{-1, -1, 7}, {}}});
  expect_close(traced(x(0), offsets(0)), want(0), 1e-14);
  expect_close(traced(x(1, tf::all, tf::Slice{4}), integer(904)), want(1, tf::all, tf::Slice{4}), 1e-14);
  CHECK(traced(values({0, 0, 7}), integer(0)).shape() == tf::Shape{0, 0, 7});
  CHECK(traced.trace_count() == 1);

  // A rotation is linear and keeps lengths.
  const auto at_nine = [&](const Tensor& t) { return turn(t, integer(9)); };
  expect_close(tf::jvp(at_nine, x, want).second, at_nine(want), 1e-14);
  expect_close(tf::grad([&](const Tensor& t) { return tf::square(at_nine(t)); })(x), 2 * x, 1e-14);
}

TEST_CASE("rotary positions refuse what they cannot place", "[nn]") {
  const auto refuses = [](const tf::nn::RotaryOptions& options, std::initializer_list<const char*> mentions) {
    expect_error([&] { return tf::nn::rotary_embedding(values({2, 2, 3, 4}), options); }, mentions);
  };
  refuses({.positions = values({2, 3})}, {"rotary_embedding", "[2, 3]", "[2, 2, 3]"});
  refuses({.positions = ints({7})}, {"[1]", "[3]"});
  refuses({.positions = ints({0, 1, 2}), .offset = 1}, {"both"});
  refuses({.offset = ints({1, 2})}, {"offset", "[2]"});
  refuses({.base = 0}, {"base"});
  refuses({.width = 3}, {"3 of the 4"});
  refuses({.width = 6}, {"6 of the 4"});
  expect_error([] { return tf::nn::rotary_embedding(values({4})); }, {"[4]"});
}
