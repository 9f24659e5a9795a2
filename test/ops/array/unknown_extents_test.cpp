// Moving elements and linear algebra, in a graph that knows neither the extents nor the integer arguments.
#include <functional>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/convolution.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/nn/losses.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/expect.hpp"

namespace {

namespace la = tf::linalg;
using tf::Tensor;

/// A function of a [3, 4] matrix and of the integers {1, 2}.
using Function = std::function<Tensor(const Tensor&, const Tensor&)>;

/// The gradient with respect to the matrix. The sine makes every order of derivative nonzero, even for a linear op.
Function slope_of(const Function& function) {
  return [=](const Tensor& x, const Tensor& n) {
    tf::GradientTape tape;
    tape.watch(x);
    return tape.gradient(tf::sin(function(x, n)), x);
  };
}

Tensor gram(const Tensor& x) { return tf::matmul(x, x, {.transpose_b = true}); }

}  // namespace

TEST_CASE("array ops and linear algebra have second derivatives without known extents", "[array][linalg]") {
  using In = const Tensor&;
  const std::vector<Function> functions = {
      [](In x, In n) { return tf::tile(tf::reverse(tf::transpose(x), n - 1), n); },
      [](In x, In n) {
        return tf::pad(x, tf::stack({n, n}), x(0, 0));
      },
      [](In x, In n) {
        return tf::slice(x, n, {-1, 2}) * tf::strided_slice(x, n, n + 2);
      },
      [](In x, In n) {
        return tf::concat({tf::split(x, n + n(0) - tf::constant({0, 1}), 1)[1], tf::split(x, 2, 1)[0]}, 1);
      },
      [](In x, In n) { return tf::stack(tf::unstack(tf::repeat(x, n(1), 1), 0, 3), -1); },
      [](In x, In n) { return tf::gather(x, n)(tf::all, -n) + x(n, n); },
      [](In x, In /*n*/) { return tf::boolean_mask(x, x(0) > x(0, 2) - 0.01, 1); },
      [](In x, In n) {
        return tf::tensor_scatter_nd_update(x, n(tf::newaxis), x(0, tf::Slice{0, 1}));
      },
      [](In x, In n) {
        return tf::scatter_nd(n(tf::newaxis), x(0, tf::Slice{0, 1}), n + 1);
      },
      [](In x, In n) {
        return tf::unsorted_segment_sum(x(n), tf::unique(n).idx, n(1)) * tf::one_hot(n, 2 * n(1), tf::float64);
      },
      [](In x, In n) { return la::diag(la::diag_part(x)) + la::band_part(gram(x), n(0), 0); },
      [](In x, In /*n*/) {
        return tf::matmul(tf::stack({x, x * x}), x, {.transpose_b = true});
      },
      [](In x, In /*n*/) {
        return tf::einsum("...j,...j,ab->...", x, x(tf::Slice{0, 1}), x);
      },
      [](In x, In /*n*/) { return la::cholesky_solve(la::cholesky(gram(x)), x) + la::solve(gram(x), x * x); },
      [](In x, In /*n*/) { return la::det(la::inv(gram(x))) + la::slogdet(gram(x)).log_abs_determinant; },
      [](In x, In /*n*/) { return la::qr(x).r + tf::transpose(la::qr(tf::transpose(x)).q); },
      [](In x, In /*n*/) { return la::svd(x).v * la::svdvals(x) * la::eigh(gram(x)).v(0); }};
  const Tensor x = values({3, 4});
  const Tensor n = ints({1, 2});
  for (size_t i = 0; i < functions.size(); ++i) {
    CAPTURE(i);
    const Function curvature = slope_of(slope_of(functions[i]));
    const Tensor expected = curvature(x, n);

    const tf::Graph graph;
    const auto scope = graph.as_default();
    const Tensor fed_x = tf::placeholder(tf::float64, {-1, -1});
    const Tensor fed_n = tf::placeholder(tf::int32, {2});
    expect_close(tf::Session(graph).run(curvature(fed_x, fed_n), {{fed_x, x}, {fed_n, n}}), expected, 1e-7);
  }
}

TEST_CASE("a graph refuses the gradient of arbitrary columns once it knows the extents", "[linalg]") {
  const Tensor tall = values({4, 2});
  const tf::Graph graph;
  const auto scope = graph.as_default();
  const Tensor x = tf::placeholder(tf::float64, {-1, -1});
  const auto full_u = [](const Tensor& a, const Tensor& /*n*/) { return la::svd(a, {.full_matrices = true}).u; };
  const Tensor slope = slope_of(full_u)(x, x);
  expect_error([&] { return tf::Session(graph).run(slope, {{x, tall}}); }, {"Svd", "[4, 2]", "full_matrices"});
}

TEST_CASE("what is refused eagerly is refused when a graph learns it") {
  const tf::Graph graph;
  const auto building = graph.as_default();
  const Tensor labels = tf::placeholder(tf::float32, {-1, -1});
  const Tensor predictions = tf::placeholder(tf::float32, {-1, -1});
  const Tensor depth = tf::placeholder(tf::int64, {});
  const Tensor loss = tf::nn::mean_squared_error(labels, predictions);
  const Tensor encoded = tf::one_hot(integer(1), depth);

  const auto eager = tf::init_scope();
  const tf::Session session(graph);
  const auto loss_against = [&](const tf::Shape& shape) {
    return session.run(loss, {{labels, tf::ones(shape)}, {predictions, tf::zeros({2, 3})}});
  };
  expect_values(loss_against({2, 3}), {1});
  expect_error([&] { return loss_against({3, 2}); }, {"[3, 2]", "[2, 3]"});
  expect_error([&] { return loss_against({2, 1}); }, {"[2, 1]", "[2, 3]"});
  expect_values(session.run(encoded, {{depth, tf::constant(int64_t{3})}}), {0, 1, 0});
  expect_error([&] { return session.run(encoded, {{depth, tf::constant((int64_t{1} << 32) + 3)}}); }, {"OneHot"});
}

TEST_CASE("a transposed convolution refuses a fed shape that does not fit in int32") {
  const tf::Graph graph;
  const Tensor fitting = tf::constant({3, 3}, tf::int64);
  const Tensor wrapping = fitting + (int64_t{1} << 32);  // A plain cast to int32 would turn it into `fitting`.
  const auto building = graph.as_default();
  const auto images_of = [](const Tensor& sizes) {
    return tf::nn::conv2d_transpose(tf::ones({1, 2, 2, 1}), tf::ones({2, 2, 1, 1}), sizes);
  };
  CHECK(images_of(tf::identity(fitting)).shape() == tf::Shape{1, 3, 3, 1});
  const Tensor sizes = tf::placeholder(tf::int64, {2});
  const Tensor images = images_of(sizes);
  expect_values(tf::Session(graph).run(images, {{sizes, fitting}}), {1, 2, 1, 2, 4, 2, 1, 2, 1});
  expect_error([&] { return tf::Session(graph).run(images, {{sizes, wrapping}}); }, {"Conv2DBackpropInput"});
}

TEST_CASE("ensure_shape tells a trace an extent, and checks it in each run") {
  const auto two_positive = tf::function([](const Tensor& x) { return tf::unstack(tf::ensure_shape(x(x > 0), {2})); });
  expect_values(two_positive(tf::constant({1, -2, 3}))[1], {3});
  expect_error([&] { return two_positive(tf::constant({1, 2, 3})); }, {"EnsureShape", "[3]", "[2]"});
  expect_error([] { return tf::ensure_shape(values({2, 3}), {-1, 4}); }, {"[2, 3]", "[-1, 4]"});
}
