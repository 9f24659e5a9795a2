// The gradient of a vmap is that of the loop, even if it is NaN for the side that an example does not choose.
#include "test/transform/modes.hpp"

namespace {

Tensor some_negative() { return tf::constant({{1.0, 4.0}, {-1.0, -4.0}, {9.0, 2.0}, {0.0, 0.0}}); }
Tensor all_negative() { return tf::constant({{-1.0, -4.0}, {-2.0, 0.0}}); }

Tensor sum_of_roots(const Tensor& x) { return tf::reduce_sum(tf::sqrt(x)); }

void expect_finite_like_loop(const Unary& mapped, const Unary& plain, const Tensor& x) {
  REQUIRE(tf::reduce_all(tf::is_finite(tf::grad(plain)(x))));
  expect_like_plain_code(mapped, plain, x);
}

void expect_gradients_of_loop(const Unary& f) {
  for (const Tensor& x : {some_negative(), all_negative()}) expect_finite_like_loop(tf::vmap(f), looped(f), x);
}

/// Differentiates with respect to a matrix that the examples share.
void expect_weight_gradients_of_loop(const std::function<Tensor(const Tensor& x, const Tensor& w)>& f) {
  for (const Tensor& x : {some_negative(), all_negative()}) {
    const auto mapped = [&](const Tensor& w) { return tf::vmap([&](const Tensor& row) { return f(row, w); })(x); };
    const auto plain = [&](const Tensor& w) { return looped([&](const Tensor& row) { return f(row, w); })(x); };
    expect_finite_like_loop(mapped, plain, tf::constant({{1.0, 2.0}, {0.5, 3.0}}));
  }
}

Tensor if_positive(const Tensor& x, const std::function<Tensor()>& value) {
  return tf::cond(x(0) > 0, value, [&] { return x(1); });
}

}  // namespace

TEST_CASE("an example that a where does not choose gets no gradient, through any op", "[unchosen]") {
  const Unary f = [](const Tensor& x) { return tf::where(x(0) > 0, sum_of_roots(x), 0); };
  expect_close(tf::grad(tf::vmap(f))(tf::constant({{1.0, 4.0}, {-1.0, -4.0}})),
               tf::constant({{0.5, 0.25}, {0.0, 0.0}}));
  expect_gradients_of_loop(f);
  expect_gradients_of_loop([](const Tensor& x) { return tf::where(x(0) <= 0, x, tf::nn::softmax(tf::log(x))); });
}

TEST_CASE("the condition may depend on the side that it rejects", "[unchosen]") {
  expect_gradients_of_loop([](const Tensor& x) {
    const Tensor sum = tf::reduce_sum(tf::log(x));
    return tf::where(tf::is_finite(sum), sum * sum, x(0));
  });
}

TEST_CASE("nested and repeated conditions combine", "[unchosen]") {
  expect_gradients_of_loop([](const Tensor& x) {
    const Tensor sum = sum_of_roots(x);
    const Tensor inner = tf::where(x(1) < 3, sum, sum_of_roots(x - 0.5));
    return tf::where(x(0) > 0, inner, 0) + tf::where(x(1) > 3, tf::sin(sum), x(1));
  });
  const Unary f = [](const Tensor& x) { return tf::where(x(0) > 0, sum_of_roots(x), 0); };
  const Tensor batches = tf::stack({some_negative()(tf::Slice{0, 2}), all_negative()});
  expect_finite_like_loop(tf::vmap(tf::vmap(f)), looped(looped(f)), batches);
}

TEST_CASE("an example that is not chosen gets no gradient through a cond or a loop", "[unchosen]") {
  expect_gradients_of_loop([](const Tensor& x) { return if_positive(x, [&] { return sum_of_roots(x); }); });
  expect_gradients_of_loop([](const Tensor& x) {
    const Tensor computed_before = sum_of_roots(x);
    return if_positive(x, [&] { return 2 * computed_before; });
  });
  expect_gradients_of_loop([](const Tensor& x) {
    const Tensor last = tf::for_loop(
        2, [](const Tensor&, const Tensor& y) { return y * sum_of_roots(y); }, x);
    return tf::where(x(0) > 0, last, x);
  });
}

TEST_CASE("an example that is not chosen adds nothing to the gradient of a shared weight", "[unchosen]") {
  const auto layer = [](const Tensor& x, const Tensor& w) { return sum_of_roots(tf::linalg::matvec(w, tf::sqrt(x))); };
  expect_weight_gradients_of_loop(
      [&](const Tensor& x, const Tensor& w) { return tf::where(x(0) > 0, layer(x, w), w(0, 0)); });
  expect_weight_gradients_of_loop(
      [&](const Tensor& x, const Tensor& w) { return w(0, 0) * if_positive(x, [&] { return layer(x, w); }); });
  expect_weight_gradients_of_loop([](const Tensor& x, const Tensor& w) {
    return tf::where(x(0) > 100, x * tf::reduce_sum(tf::sqrt(-w), 0), w(0));
  });
}

TEST_CASE("an example that is not chosen may have the longest loop, inside a gradient", "[unchosen]") {
  const auto f = [](const Tensor& x, const Tensor& w) {
    const auto grown = [&](const Tensor& start) {
      const auto is_small = [](const tf::Tensors& y) { return tf::reduce_sum(y[0] * y[0]) < 30; };
      const auto grow = [&](const tf::Tensors& y) { return tf::Tensors{2 * y[0] + 0.1 * tf::sin(w * y[0])}; };
      return tf::while_loop(is_small, grow, {start})[0];
    };
    return tf::where(x(0) > 0, tf::grad(grown)(x), x);
  };
  const Tensor x = tf::constant({{1.0, 2.0}, {-0.01, -0.04}});
  const auto mapped = [&](const Tensor& w) { return tf::vmap([&](const Tensor& row) { return f(row, w); })(x); };
  const auto plain = [&](const Tensor& w) { return looped([&](const Tensor& row) { return f(row, w); })(x); };
  const Tensor w = tf::constant({0.5, 0.3});
  expect_close(tf::grad(mapped)(w), tf::grad(plain)(w));
  expect_close(tf::function(tf::grad(mapped))(w), tf::grad(plain)(w));
}

TEST_CASE("the masks of unchosen examples keep a table's gradient sparse, and allow an empty batch", "[unchosen]") {
  const tf::Variable table(tf::constant({{1.0, 4.0}, {-1.0, -4.0}, {9.0, 1.0}}));
  const tf::Variable w(tf::constant({{1.0, 2.0}}));
  const auto f = [&](const Tensor& id) {
    return tf::where(id == 0, tf::reduce_sum(tf::linalg::matvec(w, tf::sqrt(tf::gather(table, id)))), 0);
  };
  tf::GradientTape tape;
  const tf::Gradients gradients = tape.gradient(tf::vmap(f)(tf::constant({0, 1})), {table, w});
  CHECK(gradients[0].is_sparse());
  expect_close(gradients[0].dense(), tf::constant({{0.5, 0.5}, {0.0, 0.0}, {0.0, 0.0}}));
  expect_close(gradients[1].dense(), tf::constant({{1.0, 2.0}}));

  tf::GradientTape again;
  expect_close(again.gradient(tf::vmap(f)(tf::zeros({0}, tf::int32)), w), tf::zeros({1, 2}, tf::float64));
}

TEST_CASE("without a gradient, no op runs twice for unchosen examples", "[unchosen]") {
  const auto mapped =
      tf::vmap([](const Tensor& x) { return tf::where(x(0) > 0, tf::reduce_sum(tf::cumsum(x, 0)), 0); });
  const Tensor x = sample({3, 1000}, 1);
  CHECK(count_ops("Cumsum", [&] { mapped(x); }).eager == 1);
  CHECK(count_ops("Cumsum", [&] { tf::function(mapped)(x); }).traced == 1);

  const Tensor batches = sample({2, 3, 1000}, 1);
  CHECK(count_ops("Cumsum", [&] { tf::vmap(mapped)(batches); }).eager == 1);
  expect_close(tf::vmap(mapped)(batches), looped(mapped)(batches));
}
