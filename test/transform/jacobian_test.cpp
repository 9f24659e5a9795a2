// Jacobians in both directions, against one gradient for each row.
#include "test/transform/modes.hpp"

namespace {

/// A function with that many results, which has a loop, a branch, a mask and a draw.
Unary with_results(int64_t count) {
  return [count](const Tensor& x) {
    const Tensor t = sample({count}, 1);
    const auto step = [&](const Tensor& h, const Tensor& value) {
      return std::pair(tf::tanh(h * value + t), Tensors{});
    };
    const Tensor last = tf::scan(step, t, tf::reshape(x, -1)).first;
    const Tensor scale = tf::cond(
        x(0, 0) > 0, [&] { return tf::pow(x(0, 0), x(1, 0)); }, [&] { return x(1, 1); });
    return tf::nn::dropout(tf::where(last > 0, tf::sqrt(last), last) * scale, 0.2);
  };
}

/// The identity, with that backward function.
Unary with_backward(const Unary& backward) {
  return tf::custom_gradient([backward](const Tensor& x) { return std::pair(x, backward); });
}

}  // namespace

TEST_CASE("tall and wide Jacobians equal the gradients of their rows, to second order") {
  const int64_t rows = GENERATE(2, 9);
  CAPTURE(rows);
  expect_like_plain_code(tf::jacobian(with_results(rows)), row_by_row(with_results(rows)), sample({2, 2}, 1),
                         /*order=*/1);
}

TEST_CASE("a Jacobian is one pass, along its shorter side") {
  const Tensor t = sample({3000}, 1);
  // With more rows, each column would be computed by itself.
  const Unary tall = [&](const Tensor& p) { return tf::tanh(p(0) * t(tf::Slice{0, 500}) + p(1)); };
  const Unary wide = [&](const Tensor& x) { return tf::tanh(x)(tf::Slice{0, 50}); };
  CHECK(count_ops("TanhGrad", [&] { tf::jacobian(tall)(sample({2}, 2)); }).eager == 1);
  CHECK(count_ops("TanhGrad", [&] { tf::jacobian(wide)(t); }).eager == 1);
}

TEST_CASE("a large Jacobian is computed in chunks of bounded memory") {
  const Tensor t = sample({20'000}, 1);
  const Unary plain = [&](const Tensor& x) { return x * tf::reduce_mean(tf::sin(tf::reduce_sum(x) * t)); };
  const Unary in_loop = [&](const Tensor& x) {
    return tf::for_loop(
        2, [&](const Tensor&, const Tensor& y) { return plain(y); }, x);
  };
  const Unary forms[] = {plain, tf::function(plain), in_loop};
  const Unary& f = forms[GENERATE(0, 1, 2)];
  const Tensor x = sample({701}, 2) / 30;
  Tensor jacobian;
  CHECK(peak_bytes_of([&] { jacobian = tf::jacobian(f)(x); }) < 701 * 20'000 * 8 / 2);
  for (const int row : {0, 350, 700})
    expect_close(jacobian(row), tf::grad([&](const Tensor& y) { return f(y)(row); })(x), 1e-10);
}

TEST_CASE("jacobian and batch_jacobian take several sources") {
  const int64_t width = GENERATE(2, 12);
  const bool traced = GENERATE(false, true);
  CAPTURE(width, traced);
  const Tensor w = sample({3, width}, 1);
  const tf::Variable unused(tf::zeros({4, 1}, tf::float64));
  const auto both = [&](const Tensor& a, const Tensor& b) {
    tf::GradientTape tape({.persistent = true});
    tape.watch({a, b, unused});
    const Tensor y = tf::sin(tf::matmul(a, w) * tf::expand_dims(b, 1));
    expect_error([&] { tape.jacobian(y, {a, unused}); }, {"jacobian", "no path"});
    return std::pair(tape.jacobian(y, {a, unused, b}, tf::Unconnected::zero),
                     tape.batch_jacobian(y, {a, unused, b}, tf::Unconnected::zero));
  };
  const Tensor a = sample({4, 3}, 2);
  const Tensor b = sample({4}, 3);
  const auto [whole, batch] = traced ? tf::function(both)(a, b) : both(a, b);

  const Tensor slope = tf::cos(tf::matmul(a, w) * tf::expand_dims(b, 1));
  expect_close(batch[0], tf::einsum("nj,ij,n->nji", {slope, w, b}));
  expect_close(batch[1], tf::zeros({4, width, 1}, tf::float64));
  expect_close(batch[2], slope * tf::matmul(a, w));
  expect_close(whole[0], tf::einsum("nji,nm->njmi", {batch[0], tf::eye(4, tf::float64)}));
  expect_close(whole[1], tf::zeros({4, width, 4, 1}, tf::float64));
  expect_close(whole[2], tf::einsum("nj,nm->njm", {batch[2], tf::eye(4, tf::float64)}));
}

TEST_CASE("a tall Jacobian follows a custom gradient that is not linear, or that reads values") {
  const Unary customs[] = {
      with_backward([](const Tensor& dy) { return tf::clip_by_value(dy, -0.25, 0.25); }),
      with_backward([](const Tensor& dy) { return tf::stop_gradient(2 * dy); }),
      with_backward([](const Tensor& dy) { return dy * tf::reduce_sum(dy).item<double>(); }),
      with_backward([](const Tensor& dy) { return dy + 1; }),
      with_backward([](const Tensor& dy) { return tf::ones_like(dy); }),
      with_backward([](const Tensor& dy) { return tf::sign(dy); }),
      with_backward([](const Tensor& dy) {
        return tf::pad(dy(tf::Slice{1}), {{1, 0}}, 3.0);
      }),
      with_backward([](const Tensor& dy) { return tf::floormod(dy, 0.3); }),
      with_backward([](const Tensor& dy) {
        return tf::cond(
            tf::constant(true), [&] { return tf::stop_gradient(dy); }, [&] { return dy; });
      }),
      with_backward([](const Tensor& dy) { return dy * tf::reduce_sum(tf::boolean_mask(dy, dy > 0)); }),
      tf::recompute_grad([](const Tensor& x) { return x * x; }),
  };
  const Tensor t = sample({300}, 1);
  const Tensor x = sample({2}, 2);
  for (const Unary& custom : customs) {
    const Unary f = [&](const Tensor& p) { return tf::sin(custom(p)(0) * t) * p(1); };
    expect_close(tf::jacobian(f)(x), row_by_row(f)(x), 1e-10);
  }

  const Unary in_loop = [&](const Tensor& p) {
    return tf::for_loop(
        2, [&](const Tensor&, const Tensor& h) { return customs[1](h) * p(1); }, p(0) * t(tf::Slice{0, 9}));
  };
  expect_close(tf::jacobian(in_loop)(x), row_by_row(in_loop)(x), 1e-10);
}

TEST_CASE("a custom gradient that is linear keeps a tall Jacobian in forward mode") {
  const Tensor t = sample({3000}, 1);
  const Unary custom =
      with_backward([&](const Tensor& dy) { return tf::where(t > 0, dy * t - dy / 2, 0) + tf::zeros_like(dy); });
  const Unary jacobian = tf::jacobian([&](const Tensor& p) { return custom(p * t); });
  const Unary run = GENERATE(false, true) ? Unary(tf::function(jacobian)) : jacobian;
  Tensor slopes;
  CHECK(peak_bytes_of([&] { slopes = run(tf::constant(2.0)); }) < 100 * 3000 * 8);
  expect_close(slopes, tf::where(t > 0, t * (t - 0.5), 0), 1e-12);
}

TEST_CASE("a tall Jacobian is finite where the gradients of its rows are") {
  const Tensor t = sample({200}, 1);
  const auto fill_tank = [](const Tensor& p) {
    const auto step = [&](const Tensor& level, const Tensors&) {
      const Tensor next = level + 0.1 * (p(0) - p(1) * tf::sqrt(level));
      return std::pair(next, next);
    };
    return tf::scan(step, tf::constant(0.0), Tensors{}, {.length = 5}).second;
  };
  const Unary functions[] = {
      [&](const Tensor& p) { return tf::sqrt(tf::nn::relu(p(0) * t + p(1))); },
      [&](const Tensor& p) { return tf::sqrt(tf::maximum(p(0) * t + p(1), 0)); },
      [&](const Tensor& p) {
        return tf::sqrt(tf::pad(tf::exp(p(0) * t), {{1, 0}}));
      },
      fill_tank,
  };
  const int which = GENERATE(0, 1, 2, 3);
  CAPTURE(which);
  const Unary jacobian = [&](const Tensor& p) { return tf::jacobian(functions[which])(tf::ensure_shape(p, {2})); };
  expect_like_plain_code(jacobian, row_by_row(functions[which]), tf::constant({1.0, 0.25}), /*order=*/0);
}

TEST_CASE("Jacobians and Hessians are batched by vmap, and may be empty") {
  const Unary f = [](const Tensor& x) { return tf::concat({tf::sin(x * x(0)), tf::exp(x)}, 0); };
  expect_like_plain_code(tf::vmap(tf::jacobian(f)), looped(row_by_row(f)), sample({3, 2}, 1), /*order=*/1);
  expect_like_plain_code(tf::vmap(tf::hessian(f)), looped(row_by_row(tf::grad(f))), sample({3, 2}, 1), /*order=*/0);

  const auto sums =
      tf::function(tf::jacobian([](const Tensor& x) { return tf::reduce_sum(x) + tf::zeros({3}, tf::float64); }));
  CHECK(sums(tf::zeros({0}, tf::float64)).shape() == tf::Shape{3, 0});
  CHECK(tf::jacobian([](const Tensor& x) { return x(tf::Slice{0, 0}); })(sample({2}, 1)).shape() == tf::Shape{0, 2});
}

TEST_CASE("a tall Jacobian through norms runs in forward mode, and keeps a lost second derivative NaN") {
  const Tensor anchors = sample({2000, 2}, 1);
  const Unary distances = [&](const Tensor& place) { return tf::norm(anchors - place, {.axis = -1}); };
  const Tensor place = tf::constant({3.0, 4.0});
  Tensor slopes;
  const int64_t peak = peak_bytes_of([&] { slopes = tf::jacobian(distances)(place); });
  expect_close(slopes, (place - anchors) / tf::expand_dims(distances(place), 1), 1e-12);
  CHECK(peak < 1'000'000);  // A chunk of rows in reverse mode takes many times that.

  const Unary slope = tf::grad([](const Tensor& x) { return tf::square(tf::norm(x)); });
  const Unary repeated_slope = [&](const Tensor& x) { return tf::tile(slope(x), {100}); };
  const Tensor curvature = tf::function(tf::jacobian(repeated_slope))(tf::zeros({2}, tf::float64));
  CHECK(tf::reduce_all(tf::is_nan(curvature)).item<bool>());
}
