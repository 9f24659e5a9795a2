// Gradients in the corners that the random programs reach only now and then.
#include "test/transform/modes.hpp"

TEST_CASE("a where on a scalar keeps NaN out of second derivatives, through ops that are not elementwise") {
  const auto root_if_positive = [](const Tensor& x, const Tensor& y) { return tf::where(y > 0, x * tf::sqrt(y), x); };
  const Unary f = [&](const Tensor& x) {
    const Tensor total = -tf::reduce_sum(tf::square(tf::reverse(root_if_positive(x, x), 0)));
    return tf::reduce_sum(x * x) + root_if_positive(x(0), tf::sin(x(1)) * total - 9);
  };
  const Unary slope_of_slope = tf::grad([&](const Tensor& x) { return tf::sin(tf::grad(f)(x)); });
  const Tensor x = tf::constant({0.5, 2.0, -1.0});
  const Tensor want = 2 * tf::cos(2 * x + tf::constant({1.0, 0.0, 0.0}));
  expect_close(slope_of_slope(x), want, 1e-12);
  expect_close(tf::function(slope_of_slope)(x), want, 1e-12);
}

TEST_CASE("a scan that does not iterate gives a gradient in the shape of its sequence") {
  // The inner loop's stacks have a length that depends on values, so a plan finds no shape for its gradient.
  const auto cell = [](const Tensor& sum, const Tensor& row) {
    const auto step = [](const Tensor&, const Tensor& now) { return tf::sin(now); };
    const Tensor count = tf::cast(tf::abs(sum) + 1, tf::int32);
    return std::pair(sum + tf::reduce_sum(tf::for_loop(count, step, row)), Tensors{});
  };
  const Unary slope = tf::grad([&](const Tensor& x) { return tf::scan(cell, tf::constant(0.0), x).first; });
  const auto for_any_shape = tf::function(slope, {.input_shapes = {{-1, -1}}});
  CHECK(for_any_shape(tf::zeros({0, 3}, tf::float64)).shape() == tf::Shape{0, 3});
  const Tensor x = sample({2, 3}, 1);
  expect_close(for_any_shape(x), slope(x), 1e-12);
}

TEST_CASE("nested loops whose saved values change their shapes have second derivatives") {
  // A loop with a branch that draws cannot be run again, so the loop around it saves its stacks, and their shapes.
  const auto repeated = [](const Unary& f, bool is_plain) -> Unary {
    return [=](Tensor x) {
      const Tensor count = tf::cast(tf::reduce_sum(x) > 0, tf::int32) + 1;
      const auto step = [&](const Tensor&, const Tensor& now) { return tf::sin(f(now)); };
      if (!is_plain) return tf::for_loop(count, step, x);
      for (int i = count.item<int>(); i > 0; --i) x = step(count, x);
      return x;
    };
  };
  const Unary innermost = [](const Tensor& x) {
    const auto noisy = [&] { return x + tf::random::uniform({}, {.dtype = tf::float64}); };
    return tf::cond(x(0) > 0, noisy, [&] { return x; });
  };
  const auto nested = [&](bool is_plain) {
    return repeated(repeated(repeated(innermost, is_plain), is_plain), is_plain);
  };
  expect_like_plain_code(nested(false), nested(true), tf::constant({0.3, -0.1}));
}

TEST_CASE("a loop that picks a few elements of a large capture has the derivatives of the plain loop") {
  using Term = std::function<Tensor(const Tensor&, const Tensor&)>;
  const std::vector<Term> terms = {
      [](const Tensor& x, const Tensor& i) { return x(i, 1); },
      [](const Tensor& x, const Tensor& i) { return x(i, i) * x(-1 - i, 0) + x(i, i); },
      [](const Tensor& x, const Tensor& i) {
        return tf::reduce_sum(x(tf::Slice{0, 3}, tf::floordiv(i, 2)));
      },
      // The number of elements varies.
      [](const Tensor& x, const Tensor& i) { return tf::reduce_sum(x(tf::range(i), 2)); },
      // A pick that only some iterations use, and one that none does.
      [](const Tensor& x, const Tensor& i) {
        const Tensor picked = x(i, 3);
        return tf::where(i > 1, tf::sqrt(picked * tf::cast(i - 1, tf::float64)), tf::stop_gradient(x(i, 4)));
      },
      // Other uses beside the picks.
      [](const Tensor& x, const Tensor& i) { return x(i, 1) + tf::reduce_mean(x(tf::Slice{}, 1)); },
      [](const Tensor& x, const Tensor& i) { return x(i, 1) * tf::reduce_mean(x(i)); },
  };
  const size_t index = GENERATE_COPY(range(size_t{0}, terms.size()));
  const int count = GENERATE(0, 4);
  INFO("term " << index << ", " << count << " iterations");
  const auto looped = [&](bool is_plain) -> Unary {
    return [&, is_plain](const Tensor& x) {
      const auto step = [&](const Tensor& i, const Tensor& sum) { return tf::sin(sum + terms[index](x, i)); };
      Tensor sum = x(0, 0);
      if (!is_plain) return tf::for_loop(tf::constant(count), step, sum);
      for (int i = 0; i < count; ++i) sum = step(tf::constant(i), sum);
      return sum;
    };
  };
  const Tensor x = tf::abs(sample({20, 16}, 1)) + 0.5;
  expect_like_plain_code(looped(false), looped(true), x);

  const Unary want = tf::grad(looped(true));
  expect_close(tf::function(tf::grad(looped(false)), {.input_shapes = {{-1, -1}}})(x), want(x), 1e-12);
  expect_close(tf::vmap(tf::grad(looped(false)))(tf::stack({x, 2 * x})), tf::stack({want(x), want(2 * x)}), 1e-12);
}

TEST_CASE("a where keeps NaN out of second derivatives, through what a loop saves of an inner loop") {
  // The inner loop assigns, so the outer one cannot run it again, and saves its stacks with padding.
  const tf::Variable calls(0.0);
  const auto step = [&](const Tensor& y) {
    calls.assign_add(tf::constant(1.0));
    return tf::where(y < 0.3, y * y - 1, y * tf::log(y) + tf::rsqrt(y));
  };
  const auto inner = [&](const Tensor& i, const Tensor& y) {
    const auto goes_on = [&](const Tensors& now) { return now[1] <= i; };
    const auto turn = [&](const Tensors& now) { return Tensors{step(now[0]), now[1] + 1}; };
    return tf::while_loop(goes_on, turn, {y, tf::constant(0)})[0];
  };
  const Unary nested = [&](const Tensor& x) { return tf::for_loop(2, inner, x); };
  const Unary plain = [&](const Tensor& x) { return step(step(step(x))); };
  const Tensor x = tf::constant({-0.5, 1.5});
  expect_like_plain_code(nested, plain, x, /*order=*/3);
  expect_close(tf::function(tf::hessian(nested))(x), tf::hessian(plain)(x), 1e-12);
}
