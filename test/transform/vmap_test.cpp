// vmap around and inside control flow, gradients and state. test/ops/table/batching_test.cpp has the single ops.
#include "test/transform/modes.hpp"

namespace {

void expect_vmap_is_the_loop(const Unary& f, const Tensor& x, int order = 2) {
  expect_like_plain_code(tf::vmap(f), looped(f), x, order);
}

/// Also with the gradient inside, where the backward loops and branches are batched too.
void expect_vmap_commutes_with_grad(const Unary& f, const Tensor& x) {
  expect_vmap_is_the_loop(f, x);
  INFO("with the gradient inside");
  expect_vmap_is_the_loop(tf::grad(f), x, /*order=*/1);
}

Tensor signed_root(const Tensor& x) {
  return tf::cond(
      x > 0, [&] { return tf::sqrt(x); }, [&] { return -tf::sqrt(-x); });
}

Tensor grow_until_two(const Tensor& x, const tf::WhileOptions& options = {}) {
  return tf::while_loop([](const Tensors& now) { return now[0] < 2; },
                        [&](const Tensors& now) { return Tensors{now[0] * (1.5 + tf::sqrt(2 - now[0]) * x * x)}; },
                        {tf::abs(x)}, options)[0];
}

tf::Kernel add_position(const tf::OpCall& call) {
  return [count = call.shape(0).num_elements()](tf::Buffers buffers) {
    for (int64_t i = 0; i < count; ++i) buffers.out<double>()[i] = buffers.in<double>(0)[i] + static_cast<double>(i);
  };
}

constexpr tf::OpDef kAddPosition = tf::OpDef("AddPosition")
                                       .input("x", tf::float64)
                                       .output("y", tf::float64)
                                       .shape([](const tf::OpCall& call) { return call.shape(0); })
                                       .kernel(add_position)
                                       .gradient(0, tf::kNothing, [](const tf::Backward& b) { return b.upstream(); });

}  // namespace

TEST_CASE("each example takes its own branch, and never meets the other's values") {
  const Tensor x = GENERATE(tf::constant({0.5, -2.0, 3.0}), tf::constant({1.0, 2.0}), tf::constant({-1.0}));
  expect_vmap_commutes_with_grad(signed_root, x);

  const Tensor table = tf::constant({10.0, 20.0, 30.0, 40.0});
  const Unary look_up = [&](const Tensor& t) {
    return tf::cond(
        t > 0, [&] { return t * t * tf::gather(table, tf::cast(t, tf::int32)); }, [&] { return t; });
  };
  expect_vmap_commutes_with_grad(look_up, x);
}

TEST_CASE("each example has its own number of iterations") {
  const Tensor x = tf::constant({0.1, -0.7, 3.0, 1.2});
  expect_vmap_commutes_with_grad([](const Tensor& t) { return grow_until_two(t); }, x);
  expect_vmap_commutes_with_grad([](const Tensor& t) { return grow_until_two(t, {.maximum_iterations = 2}); }, x);

  const auto step = [](const Tensor& i, const Tensor& t) { return tf::sin(t) + tf::cast(i, tf::float64) * t; };
  expect_vmap_commutes_with_grad([&](const Tensor& t) { return tf::for_loop(tf::cast(3 * t, tf::int32), step, t); }, x);
}

TEST_CASE("branches and loops nest under nested maps") {
  const Unary f = [](const Tensor& x) {
    return tf::cond(
        x > -0.5, [&] { return grow_until_two(signed_root(x)); }, [&] { return x * x; });
  };
  const Tensor x = tf::constant({{0.3, -0.2}, {-0.9, -0.8}, {-0.7, 1.5}});
  expect_like_plain_code(tf::vmap(tf::vmap(f)), looped(looped(f)), x, /*order=*/1);
  expect_like_plain_code(tf::vmap(tf::vmap(tf::grad(f))), looped(looped(tf::grad(f))), x, /*order=*/0);
}

TEST_CASE("a shared predicate, count or carry stays shared, and vmap works inside a scan") {
  const tf::Variable flag(true);
  const Tensor w = sample({3}, 1);
  const Unary f = [&](const Tensor& x) {
    const auto cell = [&](const Tensors& carry, const Tensor& value) {
      const Tensor factor = tf::cond(
          flag, [&] { return tf::cos(value); }, [&] { return w(0); });
      // The range would be refused if the counter were batched.
      const Tensor counted = tf::cast(tf::reduce_sum(tf::range(carry[1])), tf::float64);
      return std::pair(Tensors{tf::tanh(carry[0] * factor + counted), carry[1] + 1}, carry[0] * value);
    };
    return tf::scan(cell, {w, tf::constant(1)}, x).second;
  };
  expect_vmap_commutes_with_grad(f, sample({2, 3}, 2));

  const auto rows_with = [](const std::function<Unary(Unary)>& map) -> Unary {
    return [map](const Tensor& x) {
      const auto cell = [&](const Tensor& h, const Tensor& row) { return std::pair(map(signed_root)(h + row), h); };
      return tf::scan(cell, x(0), x).first;
    };
  };
  expect_like_plain_code(rows_with([](const Unary& g) { return tf::vmap(g); }), rows_with(looped), sample({3, 2}, 3));
}

TEST_CASE("the mask of a where holds through the alignment of a batch") {
  const Tensor v = sample({2}, 1);
  expect_vmap_commutes_with_grad([&](const Tensor& x) { return tf::where(x > 0, tf::sqrt(x) * v, 0); },
                                 tf::constant({4.0, -1.0, 0.0}));
}

TEST_CASE("a custom gradient sees each example's upstream gradient") {
  const auto clipped = tf::custom_gradient(
      [](const Tensor& x) { return std::pair(x, [](const Tensor& dy) { return tf::clip_by_value(dy, -0.5, 0.5); }); });
  const auto product = tf::custom_gradient([](const Tensor& a, const Tensor& b) {
    return std::pair(a * b, [=](const Tensor& dy) { return Tensors{dy * b, 2 * dy * a}; });
  });
  const auto with = [&](const std::function<Unary(Unary)>& map) -> Unary {
    return [&, map](const Tensor& x) {
      const Tensor shared = x(0);
      return map([&](const Tensor& t) {
        return product(t, shared) + 3 * clipped(shared) * tf::recompute_grad(clipped)(t);
      })(x);
    };
  };
  expect_like_plain_code(with([](const Unary& f) { return tf::vmap(f); }), with(looped), sample({3, 2}, 1));
}

TEST_CASE("a backward function that adds a constant or takes signs runs for each example") {
  const Unary backward =
      GENERATE(Unary([](const Tensor& dy) { return dy + 1; }), Unary([](const Tensor& dy) { return tf::sign(dy); }));
  const auto custom = tf::custom_gradient([&](const Tensor& x) { return std::pair(x, backward); });
  const auto with = [&](const std::function<Unary(Unary)>& map) -> Unary {
    return [&, map](const Tensor& x) {
      const Tensor shared = x(0);
      return map([&](const Tensor& t) { return t * custom(shared); })(x);
    };
  };
  expect_like_plain_code(with([](const Unary& f) { return tf::vmap(f); }), with(looped), sample({4, 2}, 1),
                         /*order=*/1);
}

TEST_CASE("a custom gradient gives nothing for an example that skips its branch or iteration") {
  const auto shifted =
      tf::custom_gradient([](const Tensor& x) { return std::pair(x, [](const Tensor& dy) { return dy + 1; }); });
  const auto with = [&](const std::function<Unary(Unary)>& map) -> Unary {
    return [&, map](const Tensor& x) {
      const Tensor shared = x(0);
      const auto step = [&](const Tensor&, const Tensor& t) {
        return tf::cond(
            t > 1, [&] { return shifted(t * shared) + shifted(shared); }, [&] { return t; });
      };
      return map([&](const Tensor& t) { return tf::for_loop(tf::cast(t, tf::int32) - 1, step, t - 1.5); })(x);
    };
  };
  expect_like_plain_code(with([](const Unary& f) { return tf::vmap(f); }), with(looped),
                         tf::constant({0.5, 4.2, 2.1, 2.8}), /*order=*/1);
}

TEST_CASE("an op without a rule runs in a loop") {
  expect_vmap_commutes_with_grad([](const Tensor& x) { return tf::sin(tf::execute(kAddPosition, {x})); },
                                 sample({3, 2}, 1));
}

TEST_CASE("a gradient for each example is dense, also through a branch that gathers") {
  const tf::Variable table(sample({3, 2}, 1));
  const tf::Variable unused(1.0);
  const auto slopes = [&](const Tensor& id) {
    tf::GradientTape tape;
    const auto looked_up = [&] { return tf::reduce_sum(tf::square(tf::gather(table, id))); };
    return tape.gradient(tf::cond(id >= 0, looked_up, [] { return tf::constant(0.0); }), {table, unused});
  };
  const tf::Gradients each = tf::vmap(slopes)(tf::constant({2, -1, 0}));
  const Tensor is_used = tf::constant({{0.0, 0.0, 1.0}, {0.0, 0.0, 0.0}, {1.0, 0.0, 0.0}});
  expect_close(each[0].dense(), 2 * tf::expand_dims(is_used, -1) * table);
  CHECK_FALSE(each[1].connected());
}

TEST_CASE("examples draw apart, inside loops and branches too") {
  const auto draw = [] { return tf::random::uniform({}, {.dtype = tf::float64}); };
  expect_vmap_is_the_loop([&](const Tensor& x) { return tf::nn::dropout(x * x, 0.5); }, sample({4, 6}, 1));

  const Unary nested[] = {
      [&](const Tensor& x) {
        return tf::for_loop(
            2, [&](const Tensor&, const Tensor& sum) { return sum + draw(); }, 0 * x);
      },
      [&](const Tensor& x) { return x + tf::cond(tf::constant(true), draw, draw); },
      [&](const Tensor& x) { return tf::cond(x >= 0, draw, draw); },
  };
  for (const Unary& f : nested) CHECK(tf::unique(tf::vmap(f)(tf::zeros({50}, tf::float64))).y.size() == 50);

  // The gradient of a product of draws is that product, if the backward pass sees the same ones.
  const Unary scaled = [&](const Tensor& x) {
    return tf::while_loop([&](const Tensors&) { return draw() < 0.7; },
                          [&](const Tensors& now) { return Tensors{now[0] * draw()}; }, {x})[0];
  };
  const auto [values, slopes] = tf::vmap(tf::value_and_grad(scaled))(tf::ones({20}, tf::float64));
  expect_close(slopes, values);
  CHECK(tf::unique(values).y.size() > 5);
}

TEST_CASE("an assignment that the examples share happens once for each, and a batched one is refused") {
  const tf::Variable count(0.0);
  const Unary counting = [&](const Tensor& x) {
    tf::cond(
        x > 0, [&] { count += 1; }, [] {});
    return x * count;
  };
  expect_values(tf::vmap(counting)(tf::constant({1.0, -1.0, 1.0})), {1, -1, 2});

  const auto summing = [&](const Tensor& x) {
    count += 1;
    tf::for_loop(
        2, [&](const Tensor&, const Tensor& t) { return count.assign_add(t); }, x);
  };
  expect_error([&] { tf::vmap(summing)(tf::constant({1.0, 2.0})); }, {"vmap", "AssignAdd"});
  expect_values(count, {2});
}

TEST_CASE("vmap takes variables, plain values, negative axes and empty batches") {
  const tf::Variable w(sample({2, 3}, 1));
  const auto scaled = [](const Tensor& x, double factor) { return std::pair(x * factor, tf::constant(7)); };
  const auto [doubled, sevens] = tf::vmap(scaled, {.in_axes = {-1, std::nullopt}, .out_axis = -1})(w, 2.0);
  expect_close(doubled, 2 * w);
  expect_values(sevens, {7, 7, 7});

  const auto by_variable = [](const tf::Variable& v, const Tensor& x) { return v * x; };
  CHECK(tf::vmap(by_variable, {.in_axes = {std::nullopt, 0}})(w, tf::zeros({0}, tf::float64)).shape() ==
        tf::Shape{0, 2, 3});
  CHECK(tf::vmap(signed_root)(tf::zeros({0}, tf::float64)).shape() == tf::Shape{0});
  expect_error([&] { tf::vmap(by_variable)(w, tf::zeros({2}, tf::float64)); }, {"vmap", "variable"});
  const auto by_pair = [](const std::pair<tf::Variable, Tensor>& both) { return both.first * both.second; };
  expect_error([&] { tf::vmap(by_pair)(std::pair(w, sample({2, 3}, 2))); }, {"vmap", "variable"});
}

TEST_CASE("what cannot be batched is refused") {
  const Tensor x = sample({3, 2}, 1);
  const auto add = [](const Tensor& a, const Tensor& b) { return a + b; };
  expect_error([&] { tf::vmap(add, {.in_axes = {0}})(x, x); }, {"vmap", "1 entries", "2 arguments"});
  expect_error([&] { tf::vmap(add, {.in_axes = {0, 2}})(x, x); }, {"vmap", "argument 1", "axis 2"});
  expect_error([&] { tf::vmap(add, {.in_axes = {std::nullopt, std::nullopt}})(x, x); }, {"vmap", "mapped"});
  expect_error([&] { tf::vmap(add, {.out_axis = 2})(x, x); }, {"vmap", "out_axis"});
  expect_error([&] { tf::vmap([](const Tensor& t) { return tf::boolean_mask(t, t > 0); })(x); }, {"vmap", "Where"});
  expect_error([&] { tf::vmap([](const Tensor& t) { return t(0).item<double>() * t; })(x); }, {"symbolic"});

  const auto either = [](const Tensor& t) {
    return tf::cond(
        t(0) > 0, [&] { return t; }, [&] { return t(tf::Slice{1}); });
  };
  expect_error([&] { tf::vmap(either)(x); }, {"vmap", "cond"});

  // A batch of one would otherwise broadcast.
  const auto any_sizes = tf::function(tf::vmap(add), {.input_shapes = {{-1, 2}, {-1, 2}}});
  expect_error([&] { any_sizes(x, x(tf::Slice{0, 1})); }, {"vmap", "3", "1"});
}
