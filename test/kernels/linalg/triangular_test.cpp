// Triangular solves, the Cholesky factorisation and its gradient. Each test multiplies out a known result to get the
// input. All values are small multiples of a power of two, so every step is exact and results are compared with ==.
#include "kernels/linalg/triangular.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <vector>

#include "test/kernels/support.hpp"
#include "test/support/catch.hpp"

namespace {

namespace kernels = tapeflow::kernels;
using kernels::Triangular;

template <class T>
constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();

// On both sides of each size at which the algorithms split a matrix.
constexpr int64_t kOrders[] = {1, 2, 3, 8, 9, 16, 17, 32, 33, 47, 150};

template <class T>
std::vector<T> transposed(const std::vector<T>& square, int64_t n) {
  std::vector<T> result(square.size());
  for (int64_t i = 0; i < n * n; ++i) result[i % n * n + i / n] = square[i];
  return result;
}

template <class T>
std::vector<T> with_upper_triangle(std::vector<T> square, int64_t n, T value) {
  for (int64_t i = 0; i < n; ++i) std::fill_n(square.begin() + i * n + i + 1, n - i - 1, value);
  return square;
}

template <class T>
std::vector<T> lower_triangular(int64_t n, unsigned seed = 1) {
  std::vector<T> l = with_upper_triangle(exact_values<T>(n * n, seed), n, T{0});
  for (int64_t i = 0; i < n; ++i) l[i * n + i] = static_cast<T>(1 << (i % 3));
  return l;
}

template <class T>
std::vector<T> product(const std::vector<T>& square, const std::vector<T>& b, int64_t n) {
  const int64_t columns = std::ssize(b) / n;
  std::vector<T> result(b.size());
  const T* left = square.data();
  const T* right = b.data();
  T* sums = result.data();
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t k = 0; k < n; ++k) {
      for (int64_t j = 0; j < columns; ++j) sums[i * columns + j] += left[i * n + k] * right[k * columns + j];
    }
  }
  return result;
}

template <class T>
std::vector<T> cholesky(const std::vector<T>& a, int64_t n) {
  std::vector<T> l(a.size(), kNaN<T>);
  Triangular<T>::cholesky({.count = std::ssize(a) / (n * n), .rows = n, .columns = n}, a.data(), l.data());
  return l;
}

template <class T>
void check_solve(int64_t n, int64_t columns, bool lower, bool transpose) {
  CAPTURE(n, columns, lower, transpose);
  const std::vector<T> l = lower_triangular<T>(n);
  const std::vector<T> x = exact_values<T>(n * columns, /*seed=*/2);
  const std::vector<T> rhs = product(lower == transpose ? transposed(l, n) : l, x, n);
  const std::vector<T> spoiled = with_upper_triangle(l, n, kNaN<T>);
  const std::vector<T> a = lower ? spoiled : transposed(spoiled, n);
  on_every_target([&] {
    std::vector<T> solved(x.size(), kNaN<T>);
    Triangular<T>::solve({.count = 1, .rows = n, .columns = columns}, {}, lower, transpose, a.data(), rhs.data(),
                         solved.data());
    REQUIRE((solved == x));
  });
}

template <class T>
void check_cholesky_and_gradient(int64_t n) {
  CAPTURE(n);
  const std::vector<T> l = lower_triangular<T>(n);
  const std::vector<T> a = with_upper_triangle(product(l, transposed(l, n), n), n, kNaN<T>);

  // A symmetric gradient G for the matrix goes with the gradient 2 G L for its factor.
  std::vector<T> g = exact_values<T>(n * n, /*seed=*/3);
  const std::vector<T> mirrored = transposed(g, n);
  for (int64_t i = 0; i < n * n; ++i) g[i] += mirrored[i];
  std::vector<T> l_gradient = with_upper_triangle(product(g, l, n), n, kNaN<T>);
  for (T& value : l_gradient) value *= 2;
  const std::vector<T> spoiled_l = with_upper_triangle(l, n, kNaN<T>);

  on_every_target([&] {
    REQUIRE((cholesky(a, n) == l));
    std::vector<T> gradient(g.size(), kNaN<T>);
    Triangular<T>::cholesky_gradient({.count = 1, .rows = n, .columns = n}, spoiled_l.data(), l_gradient.data(),
                                     gradient.data());
    REQUIRE((gradient == g));
  });
}

}  // namespace

TEMPLATE_TEST_CASE("triangular solves undo products, and read one triangle", "[triangular]", float, double) {
  for (const int64_t n : kOrders) {
    for (const int64_t columns : {1, 2, 7, 95}) {
      for (const bool lower : {false, true}) {
        for (const bool transpose : {false, true}) check_solve<TestType>(n, columns, lower, transpose);
      }
    }
  }
}

TEMPLATE_TEST_CASE("Cholesky and its gradient undo products, and read one triangle", "[triangular]", float, double) {
  for (const int64_t n : kOrders) check_cholesky_and_gradient<TestType>(n);
}

TEST_CASE("a large triangular problem is right on any number of threads", "[triangular][threads]") {
  const ThreadLimit threads(GENERATE(1, 3));
  check_cholesky_and_gradient<double>(410);
  check_solve<double>(700, 9, /*lower=*/true, /*transpose=*/true);
}

TEST_CASE("a matrix without a Cholesky factor gives NaN, and spares the rest of its batch", "[triangular]") {
  const int64_t n = GENERATE(3, 41);
  const std::vector<double> l = lower_triangular<double>(n);
  const std::vector<double> good = product(l, transposed(l, n), n);
  const int64_t last = n * n - 1;
  const double singular = good[last] - l[last] * l[last];

  struct Flaw {
    int64_t place;
    double value;
  };
  for (const Flaw& flaw : {Flaw{0, -1}, Flaw{last, singular}, Flaw{0, HUGE_VAL}, Flaw{last, HUGE_VAL},
                           Flaw{last - n + 1, -HUGE_VAL}, Flaw{last - 1, kNaN<double>}}) {
    CAPTURE(n, flaw.place, flaw.value);
    std::vector<double> batch = good;
    batch[flaw.place] = flaw.value;
    batch.insert(batch.end(), good.begin(), good.end());
    const std::vector<double> factors = cholesky(batch, n);
    for (int64_t i = 0; i < n * n; ++i) REQUIRE((i % n > i / n ? factors[i] == 0 : std::isnan(factors[i])));
    CHECK(std::equal(l.begin(), l.end(), factors.begin() + n * n));
  }
}

TEST_CASE("the factor and the inverse of the identity have no negative zeros", "[triangular]") {
  constexpr int64_t n = 40;
  std::vector<double> identity(n * n);
  for (int64_t i = 0; i < n; ++i) identity[i * n + i] = 1;
  std::vector<double> inverse(n * n);
  Triangular<double>::solve({.count = 1, .rows = n, .columns = n}, {}, /*lower=*/true, /*transpose=*/false,
                            identity.data(), identity.data(), inverse.data());
  const auto has_sign = [](double value) { return std::signbit(value); };
  CHECK(std::ranges::none_of(inverse, has_sign));
  CHECK(std::ranges::none_of(cholesky(identity, n), has_sign));
}

TEST_CASE("the gradient of Cholesky refuses a factor with a zero on its diagonal", "[triangular]") {
  const std::array<float, 4> l = {1, 0, 2, 0};
  std::array<float, 4> gradient{};
  const kernels::Matrices shape = {.count = 1, .rows = 2, .columns = 2};
  CHECK_THROWS_AS(Triangular<float>::cholesky_gradient(shape, l.data(), l.data(), gradient.data()), std::domain_error);
}
