// Rare cases in which a loop, a branch or a traced function under a tape could differ from eager code.
#include "test/transform/modes.hpp"

TEST_CASE("a sparse gradient gains no rows from iterations that gather different numbers of them") {
  const tf::Variable table(tf::ones({4, 2}));
  const auto add_rows = [&](const Tensor& sum, const Tensor& ids) {
    return std::pair(sum + tf::reduce_sum(tf::gather(table, tf::boolean_mask(ids, ids > 0))), Tensors{});
  };
  tf::GradientTape tape;
  const Tensor total = tf::scan(add_rows, tf::constant(0.0F), tf::constant({{1, 2}, {3, -1}})).first;
  expect_values(tape.gradient(total, {table})[0].slices().indices, {1, 2, 3});
}

TEST_CASE("under a tape, an axis that comes from an open extent is found anew for each shape") {
  const Unary plain = [](const Tensor& x) {
    const Tensor square = tf::reshape(x(tf::Slice{0, 4}), {2, 2});
    return tf::reduce_sum(square, tf::size(x) - 4) * tf::constant({1.0F, 2.0F});
  };
  const Unary traced = tf::function(plain, {.input_shapes = {{-1}}});
  expect_values(tf::grad(traced)(tf::ones({4})), {1, 2, 1, 2});
  expect_values(tf::grad(traced)(tf::ones({5})), {1, 1, 2, 2, 0});
}

TEST_CASE("segments join outputs whose shape depends on data, even if no iteration is left over") {
  const auto keep_positive = [](const Tensor& carry, const Tensor& row) {
    return std::pair(carry, tf::boolean_mask(row, row > 0));
  };
  const Unary in_segments = [&](const Tensor& x) {
    return tf::scan(keep_positive, tf::constant(0), x, {.recompute = true}).second;
  };
  const Unary plain = looped([](const Tensor& row) { return tf::boolean_mask(row, row > 0); });
  const int length = GENERATE(4, 5);
  expect_like_plain_code(in_segments, plain, tf::tile(tf::constant({{1.0, -1.0, 2.0}}), {length, 1}), 1);
}

TEST_CASE("a custom gradient may use a variable to which a loop or a traced function passes no gradient") {
  const tf::Variable w(2.0);
  const auto both = tf::function([](const Tensor& x, const Tensor& y) {
    return Tensors{x * tf::stop_gradient(y), x * y};
  });
  const auto doubled_if_positive = [&](const Tensor& /*i*/, const Tensor& x) {
    return tf::cond(
        w > 0, [&] { return x * tf::stop_gradient(w); }, [&] { return x; });
  };
  const auto slope_of_w_through = [&](const Unary& forward) {
    const auto f = tf::custom_gradient(
        [&](const Tensor& x) { return std::pair(forward(x), [](const Tensor& dy) { return dy; }); });
    tf::GradientTape tape;
    return tape.gradient(f(tf::constant(3.0)) * w, w);
  };
  expect_values(slope_of_w_through([&](const Tensor& x) { return both(x, w.value())[0]; }), {6});
  expect_values(slope_of_w_through([&](const Tensor& x) { return tf::for_loop(2, doubled_if_positive, x); }), {12});

  const auto delayed = [&](const Tensor& /*i*/, const Tensors& now) { return Tensors{now[1], now[1] * w}; };
  const Unary with_paths[] = {
      [&](const Tensor& x) { return both(x, w.value())[1]; },
      [&](const Tensor& x) { return tf::for_loop(2, delayed, Tensors(2, x))[0]; },
  };
  for (const Unary& forward : with_paths) expect_error([&] { slope_of_w_through(forward); }, {"custom_gradient"});
}

TEST_CASE("a custom gradient that no gradient reaches has no effects") {
  const tf::Variable calls(0);
  const auto noisy = tf::custom_gradient([&](const Tensor& x) {
    const auto backward = [&](const Tensor& dy) {
      calls += 1;
      return dy * tf::random::uniform({}, {.dtype = tf::float64});
    };
    return std::pair(x * 2, backward);
  });

  SECTION("in the last iteration") {
    const auto cell = [&](const Tensor& h, const Tensor& value) { return std::pair(noisy(h * value), h); };
    const Unary scanned = [&](const Tensor& x) { return tf::scan(cell, x(0), x).second; };
    const Unary plain = [&](const Tensor& x) {
      Tensors states{x(0)};
      for (const Tensor& value : tf::unstack(x)) states.push_back(cell(states.back(), value).first);
      states.pop_back();
      return tf::stack(states);
    };
    tf::grad(scanned)(sample({3}, 1));
    expect_values(calls, {2});
    expect_like_plain_code(scanned, plain, sample({3}, 1), 1);
  }
  SECTION("before a branch that is not taken") {
    const auto slope = tf::function(tf::grad([&](const Tensor& x) {
      const Tensor y = tf::cond(
          x > 0, [&] { return noisy(x); }, [&] { return x; });
      return tf::cond(
          x > 5, [&] { return y; }, [&] { return x; });
    }));
    expect_values(slope(tf::constant(1.0)), {1});
    expect_values(calls, {0});
    slope(tf::constant(6.0));
    expect_values(calls, {1});
  }
}

TEST_CASE("a body may make a variable on its first call, but not assign on that call alone") {
  const bool traced = GENERATE(false, true);
  const auto sum_of_counts = [&](bool assigns_once) {
    tf::Variable count;
    const auto body = [&](const Tensor& /*i*/, const Tensor& sum) {
      if (!count.defined()) {
        count = tf::Variable(0.0);
        if (assigns_once) count.assign(sum);
      }
      count += 1;
      return sum + count;
    };
    const Unary loop = [&](const Tensor& start) { return tf::for_loop(3, body, start); };
    return traced ? tf::function(loop)(tf::constant(10.0)) : loop(tf::constant(10.0));
  };
  expect_values(sum_of_counts(false), {16});
  expect_error([&] { sum_of_counts(true); }, {"for_loop", "first call"});
}

TEST_CASE("the results of a branch and a scan keep the extents that are known inside them") {
  const tf::nn::Dense dense(3, 5);
  const tf::Graph graph;
  const auto building = graph.as_default();
  const Tensor x = tf::placeholder(tf::float32, {-1, -1, 3});
  const auto project = [&] { return dense(x); };
  const tf::Shape outside = project().shape();
  REQUIRE(outside[2] == 5);

  CHECK(tf::cond(tf::placeholder(tf::boolean, {}), project, project).shape() == outside);
  const auto body = [&](const Tensors& none, const Tensors& /*slices*/) { return std::pair(none, project()); };
  CHECK(tf::scan(body, Tensors{}, Tensors{}, {.length = 2}).second.shape() == tf::Shape{2, -1, -1, 5});
}
