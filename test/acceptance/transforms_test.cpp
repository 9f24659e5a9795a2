// vmap, scan and for_loop. Each equals the plain C++ loop, in either mode and to any order.
#include <functional>

#include "tapeflow/tapeflow.hpp"
#include "test/acceptance/sample.hpp"
#include "test/support/expect.hpp"

using tf::Tensor;
using tf::Tensors;
namespace la = tf::linalg;
namespace nn = tf::nn;

namespace {

using Unary = std::function<Tensor(const Tensor&)>;

Unary looped(const Unary& f) {
  return [f](const Tensor& x) {
    Tensors rows;
    for (const Tensor& row : tf::unstack(x)) rows.push_back(f(row));
    return tf::stack(rows);
  };
}

Unary slope_of(const Unary& f) {
  return tf::grad([f](const Tensor& x) { return tf::sin(f(x)); });
}

void expect_alike_to_second_order(Unary got, Unary want, const Tensor& x) {
  for (int order = 0; order <= 2; ++order) {
    CAPTURE(order);
    expect_close(got(x), want(x));
    expect_close(tf::function(got)(x), want(x));
    got = slope_of(got);
    want = slope_of(want);
  }
}

void expect_vmap_is_the_loop(const Unary& f, const Tensor& x) {
  expect_alike_to_second_order(tf::vmap(f), looped(f), x);
}

}  // namespace

TEST_CASE("vmap of ops that care about axes") {
  const Tensor x = sample({3, 4, 4}, 1), w = sample({4, 2}, 2);
  expect_vmap_is_the_loop([&](const Tensor& a) { return tf::reduce_sum(tf::matmul(a, w), 0) * a(1, 2); }, x);
  expect_vmap_is_the_loop([&](const Tensor& a) { return tf::concat({tf::transpose(a), w}, 1)(tf::Slice{1, 3}); }, x);
  expect_vmap_is_the_loop([](const Tensor& a) { return tf::gather(a, tf::argmax(a(0), 0)); }, x);
  expect_vmap_is_the_loop([](const Tensor& a) { return la::solve(a + 5 * tf::eye(4, tf::float64), a); }, x);
}

TEST_CASE("vmap of a convolution over its filters") {
  const Tensor images = sample({2, 5, 5, 2}, 1);
  expect_vmap_is_the_loop([&](const Tensor& filters) { return nn::conv2d(images, filters); },
                          sample({3, 2, 2, 2, 3}, 2));
}

TEST_CASE("vmap nests, and takes other axes and unbatched arguments") {
  const Tensor a = sample({3}, 1), b = sample({4}, 2), m = sample({3, 4}, 3);
  auto times = [](const Tensor& p, const Tensor& q) { return p * q; };
  auto outer = tf::vmap(tf::vmap(times, {.in_axes = {std::nullopt, 0}}), {.in_axes = {0, std::nullopt}});
  expect_close(outer(a, b), a(tf::all, tf::newaxis) * b);
  expect_close(tf::vmap(times, {.in_axes = {1, 0}, .out_axis = 1})(m, b), m * b);
  expect_error([&] { tf::vmap(times)(a, b); }, {"vmap", "3", "4"});
}

TEST_CASE("a gradient for each example") {
  const Tensors weights = {sample({4, 3}, 1), sample({3}, 2)};
  const Tensor x = sample({5, 4}, 3);
  auto slopes = [](const Tensors& w, const Tensor& example) {
    return tf::grad([&](const Tensors& v) { return tf::tanh(tf::matmul(example(tf::newaxis), v[0]) + v[1]); })(w);
  };
  const Tensors each = tf::vmap(slopes, {.in_axes = {std::nullopt, 0}})(weights, x);
  expect_close(each[0](3), slopes(weights, x(3))[0]);
  expect_close(each[1](4), slopes(weights, x(4))[1]);
}

TEST_CASE("a gradient for each example, by a layer's variables") {
  const nn::Sequential model{nn::Dense(4, 3), nn::LayerNorm(3), nn::Tanh()};
  auto slope = [&](const Tensor& example) {
    tf::GradientTape tape;
    return tape.gradient(model(example(tf::newaxis))(0, 1), model.variables()[2]);
  };
  const Tensor x = sample({5, 4}, 1, tf::float32);
  expect_close(tf::vmap(slope)(x), looped(slope)(x));
}

TEST_CASE("each example branches and loops for itself") {
  auto double_until_one = [](const Tensor& x) {
    const Tensor size = tf::cond(
        x > 0, [&] { return tf::sqrt(x); }, [&] { return tf::sqrt(-x); });
    return tf::while_loop([](const Tensors& now) { return now[0] < 1; },
                          [](const Tensors& now) { return Tensors{2 * now[0]}; }, {size})[0];
  };
  expect_vmap_is_the_loop(double_until_one, tf::constant({0.01, -0.3, 4.0}));
}

TEST_CASE("each example has its own draws") {
  const Tensor noise = tf::vmap([](const Tensor& x) { return x + tf::random::normal({}); })(tf::zeros({1000}));
  CHECK(std::abs(tf::reduce_std(noise).item<double>() - 1) < 0.15);
}

TEST_CASE("all rows of a Jacobian see one dropout mask") {
  const Tensor x = tf::ones({64}, tf::float64);
  tf::GradientTape tape;
  tape.watch(x);
  const Tensor y = nn::dropout(x, 0.5);
  expect_close(tape.jacobian(y, x), la::diag(y));
}

TEST_CASE("assigning a batched value is refused, and changes nothing") {
  tf::Variable total(0.0);
  expect_error([&] { tf::vmap([&](const Tensor& x) { return total.assign_add(x); })(sample({3}, 1)); }, {"vmap"});
  expect_values(total, {0});
}

TEST_CASE("a tall Jacobian and a wide one") {
  const Tensor t = sample({50'000}, 1);
  const Tensor tall = tf::jacobian([&](const Tensor& p) { return p(0) * tf::sin(p(1) * t); })(tf::constant({2.0, 3.0}));
  expect_close(tall, tf::stack({tf::sin(3 * t), 2 * t * tf::cos(3 * t)}, 1));
  const Tensor wide = tf::jacobian([](const Tensor& x) { return tf::stack({tf::reduce_sum(x * x), x(0)}); })(t);
  expect_close(wide(0), 2 * t);
}

TEST_CASE("scan gives the last carry and every output") {
  auto add = [](const Tensor& sum, const Tensor& x) { return std::pair{sum + x, sum}; };
  const auto [total, before] = tf::scan(add, tf::constant(10.0), tf::constant({1.0, 2.0, 3.0}));
  expect_values(total, {16});
  expect_values(before, {10, 11, 13});
  expect_values(tf::scan(add, tf::constant(0.0), tf::constant({1.0, 2.0, 3.0}), {.reverse = true}).second, {5, 3, 0});
  CHECK(tf::scan(add, tf::zeros({2}), tf::zeros({0, 2})).second.shape() == tf::Shape{0, 2});
}

TEST_CASE("scan is the loop, for its inputs and its captures") {
  auto cell = [](const Tensor& w, const Tensor& h, const Tensor& x) { return tf::tanh(la::matvec(w, h) + x); };
  auto scanned = [&](const Tensor& a) {
    auto body = [&](const Tensor& h, const Tensor& x) { return std::pair{cell(a, h, x), h * x}; };
    const auto [last, outputs] = tf::scan(body, a(0), a);
    return outputs + last;
  };
  auto plain = [&](const Tensor& a) {
    Tensor h = a(0);
    Tensors outputs;
    for (const Tensor& x : tf::unstack(a)) {
      outputs.push_back(h * x);
      h = cell(a, h, x);
    }
    return tf::stack(outputs) + h;
  };
  expect_alike_to_second_order(scanned, plain, sample({4, 4}, 1));
  expect_alike_to_second_order(tf::vmap(scanned), looped(plain), sample({2, 3, 3}, 2));
}

TEST_CASE("a scan trains variables and draws as eager code does") {
  auto train = [](bool traced) {
    tf::random::set_seed(3);
    const nn::Dense cell(2, 2);
    tf::train::Adam adam({.learning_rate = 0.1});
    auto body = [&](const Tensors& state, const Tensor& x) {
      const Tensor h = nn::dropout(tf::tanh(cell(state[0] + x)), 0.25);
      return std::pair{Tensors{h, state[1] + 1}, h};
    };
    auto step = [&](const Tensor& xs) {
      const Tensors start = {tf::zeros({3, 2}), tf::constant(0)};
      return adam.minimize([&] { return tf::square(tf::scan(body, start, xs).second - 1); }, cell.variables());
    };
    auto plan = tf::function(step);
    const Tensor xs = sample({6, 3, 2}, 1, tf::float32);
    for (int i = 0; i < 3; ++i) traced ? plan(xs) : step(xs);
    return cell.kernel().value();
  };
  expect_close(train(true), train(false));
}

TEST_CASE("a carry that changes its shape") {
  auto grow = [](const Tensor& carry, const Tensor& x) { return std::pair{tf::concat({carry, x}, 0), x}; };
  expect_error([&] { tf::scan(grow, tf::zeros({1}), tf::zeros({3, 1})); }, {"scan", "[1]", "[2]"});
}

TEST_CASE("for_loop, with a count that is a tensor") {
  auto power = [](const Tensor& x, const Tensor& n) {
    return tf::for_loop(
        n, [&](const Tensor& /*i*/, const Tensor& product) { return product * x; }, tf::constant(1.0));
  };
  auto slope = tf::function([&](const Tensor& x, const Tensor& n) {
    return tf::grad([&](const Tensor& base) { return power(base, n); })(x);
  });
  expect_values(slope(tf::constant(2.0), tf::constant(5)), {80});
  expect_values(slope(tf::constant(2.0), tf::constant(0)), {0});
  CHECK(slope.trace_count() == 1);
}

TEST_CASE("one trace for every batch and length") {
  auto running_mean = [](const Tensor& ids) {
    auto add = [](const Tensor& sum, const Tensor& row) { return std::pair{sum + tf::reduce_mean(row), sum}; };
    return tf::scan(add, tf::constant(0.0), tf::gather(tf::constant({1.0, 2.0, 4.0}), ids)).first;
  };
  auto traced = tf::function(running_mean, {.input_shapes = {{-1, -1}}});
  for (int n = 1; n < 100; ++n) expect_values(traced(tf::fill({n, n % 7 + 1}, n % 3)), {n * std::exp2(n % 3)});
  CHECK(traced.trace_count() == 1);
  expect_error([&] { traced(tf::zeros({3}, tf::int32)); }, {"[3]"});
}
