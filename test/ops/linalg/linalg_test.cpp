// Einsum and linear algebra, beyond what the reference cases check.
#include "tapeflow/linalg.hpp"

#include <cmath>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/reduction.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/expect.hpp"

namespace {

namespace la = tf::linalg;

void expect_orthonormal_columns(const tf::Tensor& q) {
  const tf::Tensor gram = tf::matmul(q, q, {.transpose_a = true});
  expect_close(gram, tf::broadcast_to(tf::eye(q.shape()[-1], q.dtype()), gram.shape()));
}

tf::Tensor gradient_of(tf::Tensor (*function)(const tf::Tensor&), const tf::Tensor& x) {
  tf::GradientTape tape;
  tape.watch(x);
  return tape.gradient(function(x), x);
}

bool has_nan(const tf::Tensor& x) { return tf::reduce_any(tf::is_nan(x)).item<bool>(); }

}  // namespace

TEST_CASE("einsum and tensordot agree with the ops that they generalise", "[linalg]") {
  const tf::Tensor a = values({2, 3});
  const tf::Tensor b = values({3, 4});
  const tf::Tensor c = values({5, 4, 2});
  const tf::Tensor chain = tf::matmul(tf::matmul(a, b), c);
  expect_close(tf::einsum("ij, ...kl, jk -> ...il", a, c, b), chain);
  expect_close(tf::einsum("ij,jk,...kl", {a, b, c}), chain);
  expect_close(tf::einsum("ij,jk,...ki", {a, b, c}), la::trace(chain));
  expect_close(tf::einsum("ba", a), tf::transpose(a));
  expect_close(tf::einsum("ij,jk->ki", a, b), tf::transpose(tf::matmul(a, b)));
  expect_close(tf::einsum("ij->ijj", a), la::diag(a));
  expect_close(tf::einsum(",ij->j", tf::constant(2.0), a), 2 * tf::reduce_sum(a, 0));
  expect_close(tf::einsum("ij,j->i", a, b(tf::all, 0)), la::matvec(a, b(tf::all, 0)));
  expect_close(tf::einsum("ij,jk", values({2, 0}), values({0, 3})), tf::zeros({2, 3}, tf::float64));
  expect_close(tf::einsum("ij,k->ik", values({2, 0}), values({3})), tf::zeros({2, 3}, tf::float64));
  expect_close(tf::einsum("ij,ij->i", a > 0, a < 1), tf::reduce_any((a > 0) & (a < 1), 1));
  expect_close(tf::tensordot(a, b, 1), tf::matmul(a, b));
  expect_close(tf::tensordot(c, tf::matmul(a, b), {1, -1}, {1, 0}), la::trace(chain));
}

TEST_CASE("einsum says what is wrong with an equation", "[linalg]") {
  const tf::Tensor a = values({2, 3});
  for (const char* equation : {"i1", "i..j", "ij-ji", "ij->i->j", "ij->i,j", "ij>i"}) {
    expect_error([&] { return tf::einsum(equation, a); }, {"Einsum", equation, "goes wrong at"});
  }
  expect_error([&] { return tf::einsum("...i...", a); }, {"two ellipses"});
  expect_error([&] { return tf::einsum("ij->k", a); }, {"k only in its output"});
  expect_error([&] { return tf::einsum("...j->j", a); }, {"needs an ellipsis"});
  expect_error([&] { return tf::einsum("ii", a); }, {"extents 2 and 3"});
  expect_error([&] { return tf::einsum("ij,ij", a, a, a); }, {"Einsum", "2 operands", "3"});
  expect_error([] { return tf::einsum(std::string(64, ','), tf::Tensors(65, values({}))); }, {"65", "limit of 64"});
  expect_error([&] { return tf::tensordot(a, a, {0, 0}, {0, 1}); }, {"tensordot", "twice"});
}

TEST_CASE("cross products broadcast, and need three components", "[linalg]") {
  expect_close(tf::cross(ints({1, 2, 3}), ints({4, 5, 6})), ints({-3, 6, -3}), 0);
  const tf::Tensor a = values({2, 1, 3});
  const tf::Tensor b = values({4, 3});
  const tf::Tensor c = values({3});
  const auto dot = [](const tf::Tensor& x, const tf::Tensor& y) {
    return tf::reduce_sum(x * y, -1, {.keepdims = true});
  };
  expect_close(la::cross(a, la::cross(b, c)), b * dot(a, c) - c * dot(a, b), 1e-13);
  expect_close(tf::grad([&](const tf::Tensor& x) { return c * tf::cross(x, b(0)); })(c), tf::cross(b(0), c), 1e-14);
  CHECK(tf::cross(values({0, 3}), c).shape() == tf::Shape{0, 3});
  expect_error([&] { tf::cross(values({3, 1}), c); }, {"cross", "3 elements", "[3, 1]"});
  expect_error([&] { tf::cross(values({2, 3}), b); }, {"cross", "[2, 3]", "[4, 3]"});
  expect_error([&] { tf::cross(c, ints({1, 2, 3})); }, {"cross", "float64", "int32"});
}

TEST_CASE("factors are orthonormal and multiply back to their matrix", "[linalg]") {
  for (const tf::DType dtype : {tf::float32, tf::float64}) {
    for (const tf::Shape& shape : {tf::Shape{2, 7, 3}, {2, 3, 7}, {1, 4}, {4, 1}, {1, 1}, {3, 0}, {0, 3}, {40, 40}}) {
      INFO(to_string(dtype) << to_string(shape));
      const tf::Tensor a = values(shape, -1, 1, dtype);
      for (const bool full : {false, true}) {
        const auto [q, r] = la::qr(a, {.full_matrices = full});
        CHECK(q.shape()[-1] == (full ? shape[-2] : std::min(shape[-2], shape[-1])));
        expect_orthonormal_columns(q);
        expect_close(tf::matmul(q, la::band_part(r, 0, -1)), a);

        const auto [s, u, v] = la::svd(a, {.full_matrices = full});
        const tf::Slice needed{0, s.shape()[-1]};
        CHECK(u.shape() == q.shape());
        expect_orthonormal_columns(u);
        expect_orthonormal_columns(v);
        expect_close(tf::einsum("...ik,...k,...jk", u(tf::ellipsis, needed), s, v(tf::ellipsis, needed)), a);
        expect_close(la::svdvals(a), s);
      }
      const tf::Tensor positive = tf::matmul(a, a, {.transpose_b = true}) / 10 + tf::eye(shape[-2], dtype);
      const auto [e, v] = la::eigh(positive);
      expect_close(tf::einsum("...ik,...k,...jk", v, e, v), positive);
      expect_close(la::eigvalsh(positive), e);
      expect_close(la::cholesky_solve(la::cholesky(positive), a), la::solve(positive, a));
    }
  }
}

TEST_CASE("the derivatives of a large Cholesky factor are those of the log-determinant", "[linalg]") {
  const tf::Tensor root = values({70, 70}, -1, 1);
  const tf::Tensor a = tf::matmul(root, root, {.transpose_b = true}) + tf::eye(70, tf::float64);
  const auto log_det = [](const tf::Tensor& x) { return 2 * tf::reduce_sum(tf::log(la::diag_part(la::cholesky(x)))); };
  const tf::Tensor inverse = la::inv(a);
  const tf::Tensor direction = root + tf::transpose(root);
  expect_close(tf::grad(log_det)(a), inverse, 1e-11);
  expect_close(tf::hvp(log_det, a, direction), -tf::matmul(tf::matmul(inverse, direction), inverse), 1e-11);
}

TEST_CASE("NaN and infinity spoil their own matrix only", "[linalg]") {
  for (const double bad : {std::nan(""), HUGE_VAL}) {
    const tf::Tensor good = tf::eye(5, tf::float64);
    const tf::Tensor a = tf::stack({tf::tensor_scatter_nd_update(good, ints({3, 1}), tf::constant(bad)), good});
    for (const tf::Tensor& result :
         {la::cholesky(a), la::inv(a), la::solve(a, a), la::det(a), la::slogdet(a).sign, la::qr(a).q, la::svd(a).u,
          la::svdvals(a), la::eigh(a).v, gradient_of(la::det, a)}) {
      CHECK(has_nan(result(0)));
      CHECK(!has_nan(result(1)));
    }
  }
}

TEST_CASE("the determinant has the derivatives of its polynomial at and near singular matrices", "[linalg]") {
  const auto expanded = [](const tf::Tensor& a) {
    // Laplace expansion along the first row.
    const auto term = [&](int j) {
      const int next = (j + 1) % 3;
      const int last = (j + 2) % 3;
      return a(0, j) * (a(1, next) * a(2, last) - a(1, last) * a(2, next));
    };
    return term(0) + term(1) + term(2);
  };
  const tf::Tensor counting = tf::reshape(tf::range(1.0, 10.0), {3, 3});
  const tf::Tensor direction = values({3, 3}) * 1e-30;
  for (const tf::Tensor& a : {counting, counting / 10, tf::ones_like(counting), tf::zeros_like(counting)}) {
    expect_close(tf::hessian(la::det)(a), tf::hessian(expanded)(a), 1e-12);
    expect_close(tf::hvp(&la::det, a, direction) * 1e30, tf::hvp(expanded, a, direction) * 1e30, 1e-12);
    expect_close(tf::jacobian(tf::hessian(la::det))(a), tf::jacobian(tf::hessian(expanded))(a), 1e-12);
  }
}

TEST_CASE("singular and badly scaled matrices give right determinants, or errors", "[linalg]") {
  const tf::Tensor singular =
      tf::constant({{{1.0, 0.0}, {0.0, 1.0}}, {{1.0, 2.0}, {3.0, 6.0}}, {{0.0, 0.0}, {0.0, 0.0}}});
  expect_values(gradient_of(la::det, singular), {1, 0, 0, 1, 6, -3, -2, 1, 0, 0, 0, 0}, 1e-12);
  expect_values(gradient_of(la::det, tf::zeros({1, 1})), {1});
  expect_error([&] { return la::inv(singular); }, {"MatrixInverse", "matrix 1 of the batch", "singular"});
  expect_error([&] { return la::triangular_solve(singular, singular); }, {"matrix 2 of the batch", "zero"});
  expect_values(la::det(la::diag(tf::constant({1e300, 1e300, -1e-300, 1e-300}))), {-1});
  expect_values(la::slogdet(1e30F * tf::eye(3)).log_abs_determinant, {90 * std::log(10.0)});

  const auto full_q = [](const tf::Tensor& a) { return la::qr(a, {.full_matrices = true}).q; };
  expect_error([&] { return gradient_of(full_q, values({4, 2})); }, {"Qr", "full_matrices"});
}

TEST_CASE("determinants and solutions are right where pivots are denormal or overflow", "[linalg]") {
  struct Case {
    tf::DType dtype;
    int exponent;
    double tolerance;
  };
  // Elimination swaps rows of this matrix, and makes a pivot that is larger than any of its elements.
  const tf::Tensor plain = tf::constant({{1.0, 3.0, -3.0}, {-3.0, 3.0, 1.0}, {3.0, 3.0, 2.0}});
  const tf::Tensor solution = tf::constant({{1.0, 0.0}, {0.0, 0.5}, {0.0, 0.5}});
  for (const auto& [dtype, exponent, tolerance] : {Case{tf::float32, -140, 1e-6}, Case{tf::float32, 126, 1e-6},
                                                   Case{tf::float64, -1060, 1e-14}, Case{tf::float64, 1022, 1e-14}}) {
    CAPTURE(exponent);
    const double scale = std::ldexp(1.0, exponent);
    const tf::Tensor a = tf::cast(plain * scale, dtype);
    const tf::Tensor rhs = tf::cast(tf::matmul(plain, solution) * scale, dtype);

    const auto [sign, log_abs_determinant] = la::slogdet(a);
    expect_values(sign, {1});
    expect_values(log_abs_determinant / (std::log(84.0) + 3 * std::log(scale)), {1}, tolerance);
    CHECK(la::det(a).item<double>() == (exponent < 0 ? 0 : HUGE_VAL));
    expect_close(la::solve(a, rhs), tf::cast(solution, dtype), tolerance);
    expect_close(tf::function([](const tf::Tensor& m, const tf::Tensor& b) { return la::solve(m, b); })(a, rhs),
                 tf::cast(solution, dtype), tolerance);
  }

  const double tiny = std::ldexp(1.0, -1060);
  expect_values(la::det(tf::constant({{2 * tiny, 1e300}, {tiny, 1e300}})) / (tiny * 1e300), {1});
  const tf::Tensor lower = tf::constant({{2.0, 0.0}, {1.0, 4.0}}) * tiny;
  expect_values(la::triangular_solve(lower, lower), {1, 0, 0, 1});

  const tf::Tensor singular = tf::constant({{1.0, 2.0}, {2.0, 4.0}}) * tiny;
  expect_values(la::slogdet(singular).sign, {0});
  expect_error([&] { return la::solve(singular, singular); }, {"singular"});
  const tf::Tensor counting = tf::reshape(tf::range(1.0, 10.0), {3, 3}) * tiny;
  expect_error([&] { return la::solve(counting, counting); }, {"singular"});
}

TEST_CASE("float32 factors of very wide or tall matrices stay accurate") {
  const tf::Tensor wide = tf::fill({2, 1'000'000}, 0.1F);
  const double length = 1000 * double{0.1F};
  for (const tf::Tensor& a : {wide, tf::transpose(wide)}) {
    CHECK(std::abs(la::svdvals(a)(0).item<double>() / (std::sqrt(2.0) * length) - 1) < 2e-7);
  }
  CHECK(std::abs(tf::abs(la::qr(tf::transpose(wide)).r(0, 1)).item<double>() / length - 1) < 2e-7);
}

TEST_CASE("a matrix is refused if its last pivot is made of rounding errors alone", "[linalg]") {
  const tf::Tensor singular = tf::constant({{0, 0, -1, 0}, {14, -10, -18, -12}, {-8, 7, -12, 12}, {17, -13, -6, -18}});
  expect_error([&] { la::inv(tf::cast(singular, tf::float32)); }, {"singular"});
}

TEST_CASE("a matrix that is singular but for rounding is refused, and a badly scaled one is not", "[linalg]") {
  for (const tf::DType dtype : {tf::float32, tf::float64}) {
    const tf::Tensor tenths = tf::cast(tf::reshape(tf::range(1.0, 10.0), {3, 3}) / 10, dtype);
    const tf::Tensor narrow = values({20, 19}, -1, 1, dtype);
    for (const tf::Tensor& a : {tenths, tf::matmul(narrow, narrow, {.transpose_b = true})}) {
      expect_error([&] { return la::inv(a); }, {"MatrixInverse", "singular"});
      expect_error([&] { return la::solve(a, a, {.adjoint = true}); }, {"MatrixSolve", "singular"});
    }
    CHECK(has_nan(gradient_of([](const tf::Tensor& a) { return la::qr(a).q; }, tenths)));
  }
  const tf::Tensor scales = tf::constant({1e-100, 1e100});
  const tf::Tensor close = tf::constant({{1.0, 1.0}, {1.0, 1 + 0x1p-40}});
  expect_values(la::inv(close * scales) * tf::expand_dims(scales, 1), {0x1p40 + 1, -0x1p40, -0x1p40, 0x1p40}, 1e-3);
}

#if defined(__x86_64__)
TEST_CASE("a float32 product takes denormals for zeros in a gradient, and nowhere else") {
  constexpr float kDenormal = 1e-41F;
  const auto product_and_gradient = [](const tf::Tensor& w, const tf::Tensor& tiny) {
    tf::GradientTape tape;
    tape.watch(w);
    const tf::Tensor y = tf::matmul(tf::ones({32, 32}), w);
    const tf::Tensor gradient = tape.gradient(y, w, {.output_gradients = {tiny}});
    return tf::Tensors{tf::reduce_max(gradient), tf::reduce_min(tf::matmul(tiny, w))};
  };
  const tf::Tensor w = tf::ones({32, 32});
  const tf::Tensor tiny = tf::fill({32, 32}, kDenormal);
  for (const tf::Tensors& got : {product_and_gradient(w, tiny), tf::function(product_and_gradient)(w, tiny)}) {
    CHECK(got[0].item<float>() == 0);
    CHECK(got[1].item<float>() > 31 * kDenormal);
  }
}
#endif
