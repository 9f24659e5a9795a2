#include "kernels/linalg/lapack.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <string>
#include <vector>
#include <xtensor-blas/xlinalg.hpp>

#include "kernels/linalg/spectrum.hpp"
#include "kernels/linalg/xtensor_compat.hpp"
#include "kernels/runtime/blas_threads.hpp"
#include "kernels/runtime/blas_turn.hpp"
#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {
namespace {

using Int = xt::blas_index_t;

template <class T>
using Matrix = xt::xtensor<T, 2, xt::layout_type::column_major>;

template <class T>
constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();

template <class T>
Int rows_of(const Matrix<T>& a) {
  return static_cast<Int>(a.shape()[0]);
}

template <class T>
Int columns_of(const Matrix<T>& a) {
  return static_cast<Int>(a.shape()[1]);
}

template <class T>
Matrix<T> filled(int64_t rows, int64_t columns, T value) {
  return Matrix<T>({static_cast<size_t>(rows), static_cast<size_t>(columns)}, value);
}

template <class T>
Matrix<T> identity(int64_t rows, int64_t columns) {
  Matrix<T> result = filled<T>(rows, columns, 0);
  for (int64_t i = 0; i < std::min(rows, columns); ++i) result(i, i) = 1;
  return result;
}

/// Matrix `index` of a batch. Its rows are the columns of the transpose, which so needs no rearranging.
template <class T, class Stored>
Matrix<T> load(const Stored* batch, int64_t index, int64_t rows, int64_t columns, bool transpose = false) {
  const Stored* from = batch + index * rows * columns;
  Matrix<T> result = transpose ? filled<T>(columns, rows, 0) : filled<T>(rows, columns, 0);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) result.data()[transpose ? i * columns + j : j * rows + i] = *from++;
  }
  return result;
}

template <class T, class Stored>
void store(const Matrix<T>& a, Stored* batch, int64_t index) {
  Stored* to = batch + index * static_cast<int64_t>(a.size());
  for (Int i = 0; i < rows_of(a); ++i) {
    for (Int j = 0; j < columns_of(a); ++j) *to++ = static_cast<Stored>(a(i, j));
  }
}

template <class T>
Vectors<T> columns_as_vectors(Matrix<T>& a) {
  return {a.data(), rows_of(a), columns_of(a), 1, rows_of(a)};
}

template <class T>
Vectors<T> rows_as_vectors(Matrix<T>& a) {
  return {a.data(), columns_of(a), rows_of(a), rows_of(a), 1};
}

template <class T>
Matrix<T> lower_triangle(Matrix<T> a) {
  for (Int j = 1; j < columns_of(a); ++j) std::fill_n(&a(0, j), j, T{0});
  return a;
}

template <class T>
bool is_finite(const Matrix<T>& a) {
  return std::all_of(a.data(), a.data() + a.size(), [](T value) { return std::isfinite(value); });
}

/// LAPACK's code is negative for a bad argument, and positive when the matrix is as `problem` says.
void check(int code, const Matrices& shape, int64_t index, const char* problem) {
  if (code < 0) throw std::domain_error("LAPACK refused its argument " + std::to_string(-code));
  const auto name = [&] {
    return shape.count > 1 ? "matrix " + std::to_string(index) + " of the batch" : "the matrix";
  };
  if (code > 0) throw std::domain_error(name() + " " + problem);
}

constexpr const char* kSingular = "is singular";
constexpr const char* kDiverged = "has a spectrum for which LAPACK did not converge";

/// Runs `routine(work, size)` once to ask for the size of its workspace, and then with it. The size comes back as a T,
/// which may have rounded it down; xt::lapack's wrappers do not allow for that, so these calls go to the layer below.
template <class T, class Routine>
int with_workspace(const Routine& routine) {
  T wanted = 0;
  if (const int code = routine(&wanted, -1); code != 0) return code;
  const double size = std::ceil(std::nextafter(wanted, std::numeric_limits<T>::max()));
  if (size > std::numeric_limits<Int>::max()) throw std::domain_error("the matrix is too large for LAPACK's workspace");
  std::vector<T> work(static_cast<size_t>(size));
  return routine(work.data(), static_cast<Int>(size));
}

template <class Body>
void for_each_matrix(const Matrices& shape, const Body& body) {
  const SerialBlas serial;
  const int64_t cost = 1024 + shape.rows * shape.columns * std::min(shape.rows, shape.columns);
  parallel_for(shape.count, cost, [&](int64_t begin, int64_t end) {
    const BlasTurn turn;
    for (int64_t index = begin; index < end; ++index) body(index);
  });
}

/// Overwrites `a` with its LU factors and `b` with the solution, and returns LAPACK's code.
template <class T>
int solve_in_place(Matrix<T>& a, Matrix<T>& b) {
  if (is_finite(a)) return xt::lapack::gesv(a, b);
  b.fill(kNaN<T>);
  return 0;
}

/// Whether elimination cancelled nearly all the digits of a pivot. It is a cheap sign of a singular matrix.
template <class T>
bool has_cancelled_pivot(const Matrix<T>& lu) {
  for (Int k = 1; k < rows_of(lu); ++k) {
    T subtracted = 0;
    for (Int j = 0; j < k; ++j) subtracted += std::abs(lu(k, j) * lu(j, k));
    if (std::abs(lu(k, k)) < std::sqrt(std::numeric_limits<T>::epsilon()) * subtracted) return true;
  }
  return false;
}

/// The test of LAPACK's expert drivers: a reciprocal condition number, after equilibration, below the unit roundoff.
template <class T>
bool is_singular_to_working_precision(Matrix<T> a) {
  const Int n = rows_of(a);
  std::vector<T> row_scales(n), column_scales(n), work(size_t{4} * n);
  std::vector<Int> integers(n);
  T row_ratio = 0, column_ratio = 0, largest = 0;
  cxxlapack::geequb<Int>(n, n, a.data(), n, row_scales.data(), column_scales.data(), row_ratio, column_ratio, largest);
  T one_norm = 0;
  for (Int j = 0; j < n; ++j) {
    T column_sum = 0;
    for (Int i = 0; i < n; ++i) {
      a(i, j) = a(i, j) * row_scales[i] * column_scales[j];
      column_sum += std::abs(a(i, j));
    }
    one_norm = std::max(one_norm, column_sum);
  }
  if (xt::lapack::getrf(a, integers) != 0) return true;
  T reciprocal_condition = 0;
  cxxlapack::gecon<Int>('1', n, a.data(), n, one_norm, reciprocal_condition, work.data(), integers.data());
  return reciprocal_condition < std::numeric_limits<T>::epsilon() / 2;
}

/// Solves with matrix `index` of a batch, or throws if no digit of the solution could be trusted.
template <class T>
void solve_or_throw(const Matrices& shape, const T* batch, int64_t index, bool transpose, Matrix<T>& b) {
  const auto matrix = [&] { return load<T>(batch, index, shape.rows, shape.rows, transpose); };
  Matrix<T> factors = matrix();
  check(solve_in_place(factors, b), shape, index, kSingular);
  if (has_cancelled_pivot(factors) && is_finite(factors) && is_singular_to_working_precision(matrix())) {
    check(1, shape, index, "is singular to working precision; add a small multiple of the identity, or use svd");
  }
}

/// The first half of a QR factorisation. LAPACK would ask for a workspace of 32 rows even if `a` has only two, and
/// from 2^26 columns on its count of that overflows.
template <class T>
int find_reflectors(Matrix<T>& a, T* scales) {
  constexpr Int kMaxBlockRows = 32;
  std::vector<T> work(a.shape()[1] * std::min(rows_of(a), kMaxBlockRows));
  const auto size = static_cast<Int>(std::min<size_t>(work.size(), std::numeric_limits<Int>::max()));
  return cxxlapack::geqrf<Int>(rows_of(a), columns_of(a), a.data(), rows_of(a), scales, work.data(), size);
}

/// A determinant as `fraction * 2^exponent`, so that no partial product overflows.
struct Determinant {
  double fraction = 1;
  int exponent = 0;

  double value() const { return std::ldexp(fraction, exponent); }
};

template <class T>
Determinant determinant_of(Matrix<T> a) {
  if (a.size() == 0) return {};
  if (!is_finite(a)) return {kNaN<double>};
  std::vector<Int> pivots(rows_of(a));
  if (xt::lapack::getrf(a, pivots) != 0) return {0};
  Determinant result;
  for (Int i = 0; i < rows_of(a); ++i) {
    int exponent = 0;
    result.fraction = std::frexp(result.fraction * (pivots[i] == i + 1 ? a(i, i) : -a(i, i)), &exponent);
    result.exponent += exponent;
  }
  return result;
}

template <class T>
struct SingularFactors {
  std::vector<T> s;
  Matrix<T> u;
  Matrix<T> v_transposed;
  int code = 0;
};

/// `job` is LAPACK's: 'N' for no vectors, 'S' for as many as there are values, and 'A' for all.
template <class T>
SingularFactors<T> singular_factors(Matrix<T> a, char job) {
  const Int m = rows_of(a);
  const Int n = columns_of(a);
  const Int k = std::min(m, n);
  const auto vector_count = [&](Int all) { return job == 'A' ? all : (job == 'S' ? k : 1); };
  SingularFactors<T> f{std::vector<T>(k, kNaN<T>), identity<T>(m, vector_count(m)), identity<T>(vector_count(n), n)};
  if (!is_finite(a)) {
    f.u.fill(kNaN<T>);
    f.v_transposed.fill(kNaN<T>);
  } else if (k > 0) {
    std::vector<Int> integers(size_t{8} * k);
    f.code = with_workspace<T>([&](T* work, Int size) {
      return cxxlapack::gesdd<Int>(job, m, n, a.data(), m, f.s.data(), f.u.data(), m, f.v_transposed.data(),
                                   vector_count(n), work, size, integers.data());
    });
  }
  return f;
}

/// Each singular value is replaced by the product of the others, which needs no division.
template <class T>
Matrix<T> cofactors_from(const SingularFactors<T>& f) {
  const Int n = rows_of(f.u);
  const double sign = std::copysign(1, determinant_of(f.u).fraction * determinant_of(f.v_transposed).fraction);
  Matrix<T> result = filled<T>(n, n, 0);
  for (Int k = 0; k < n; ++k) {
    double others = sign;
    for (Int i = n - 1; i >= 0; --i) others *= i == k ? 1 : f.s[i];
    for (Int j = 0; j < n; ++j) {
      for (Int i = 0; i < n; ++i) result(i, j) += static_cast<T>(others * f.u(i, k) * f.v_transposed(k, j));
    }
  }
  return result;
}

// LAPACK adds term after term, which in float32 loses digits over a long row or column, and past 2^24 terms all of
// them.
bool has_long_sums(const Matrices& shape) { return std::max(shape.rows, shape.columns) > 16'384; }

template <class T, class Stored>
void qr_in(const Matrices& shape, bool full, const Stored* a, Stored* q, Stored* r) {
  const auto m = static_cast<Int>(shape.rows);
  const auto n = static_cast<Int>(shape.columns);
  const Int k = std::min(m, n);
  const Int inner = full ? m : k;
  for_each_matrix(shape, [&](int64_t index) {
    Matrix<T> packed = load<T>(a, index, m, n);
    Matrix<T> orthogonal = identity<T>(m, inner);
    if (!is_finite(packed)) {
      packed.fill(kNaN<T>);
      orthogonal.fill(kNaN<T>);
    } else if (k > 0) {
      std::vector<T> scales(k);
      const auto unpack = [&](T* work, Int size) {
        return cxxlapack::orgqr<Int>(m, inner, k, orthogonal.data(), m, scales.data(), work, size);
      };
      check(find_reflectors(packed, scales.data()), shape, index, "could not be factored");
      std::copy_n(packed.data(), shape.rows * k, orthogonal.data());
      check(with_workspace<T>(unpack), shape, index, "could not be factored");
    }
    store(orthogonal, q, index);
    Stored* to = r + index * inner * n;
    for (Int i = 0; i < inner; ++i) {
      for (Int j = 0; j < n; ++j) *to++ = j < i ? 0 : static_cast<Stored>(packed(i, j));
    }
  });
}

template <class T, class Stored>
void svd_in(const Matrices& shape, bool full, const Stored* a, Stored* s, Stored* u, Stored* v) {
  const char job = u == nullptr ? 'N' : (full ? 'A' : 'S');
  for_each_matrix(shape, [&](int64_t index) {
    SingularFactors<T> f = singular_factors(load<T>(a, index, shape.rows, shape.columns), job);
    check(f.code, shape, index, kDiverged);
    std::copy(f.s.begin(), f.s.end(), s + index * f.s.size());
    if (u == nullptr) return;
    mix_repeated_singular_vectors(f.s.data(), std::ssize(f.s), columns_as_vectors(f.u),
                                  rows_as_vectors(f.v_transposed));
    store(f.u, u, index);
    std::copy_n(f.v_transposed.data(), f.v_transposed.size(), v + index * f.v_transposed.size());
  });
}

}  // namespace

template <class T>
void Lapack<T>::cholesky(const Matrices& shape, const T* a, T* lower) {
  for_each_matrix(shape, [&](int64_t index) {
    Matrix<T> factor = lower_triangle(load<T>(a, index, shape.rows, shape.rows));
    if (!is_finite(factor) || xt::lapack::potr(factor, 'L') != 0) factor.fill(kNaN<T>);
    store(lower_triangle(std::move(factor)), lower, index);
  });
}

template <class T>
void Lapack<T>::solve(const Matrices& shape, bool transpose, const T* a, const T* rhs, T* x) {
  for_each_matrix({shape.count, shape.rows, shape.rows}, [&](int64_t index) {
    Matrix<T> b = load<T>(rhs, index, shape.rows, shape.columns);
    solve_or_throw(shape, a, index, transpose, b);
    store(b, x, index);
  });
}

template <class T>
void Lapack<T>::solve_triangular(const Matrices& shape, const BatchPairs& pairs, bool lower, bool transpose, const T* a,
                                 const T* rhs, T* x) {
  const auto n = static_cast<Int>(shape.rows);
  for_each_matrix(shape, [&](int64_t index) {
    Matrix<T> b = load<T>(rhs, pairs[index].second, n, shape.columns);
    // LAPACK reads the rows of `a` as columns, so both the triangle and the transposition are the other way round.
    const int code = cxxlapack::trtrs<Int>(lower ? 'U' : 'L', transpose ? 'N' : 'T', 'N', n, columns_of(b),
                                           a + pairs[index].first * n * n, n, b.data(), n);
    check(code, shape, pairs[index].first, "is singular: its diagonal has a zero");
    store(b, x, index);
  });
}

template <class T>
void Lapack<T>::invert(const Matrices& shape, bool transpose, const T* a, T* inverse) {
  for_each_matrix(shape, [&](int64_t index) {
    Matrix<T> b = identity<T>(shape.rows, shape.rows);
    solve_or_throw(shape, a, index, transpose, b);
    store(b, inverse, index);
  });
}

template <class T>
void Lapack<T>::determinant(const Matrices& shape, const T* a, T* determinants) {
  for_each_matrix(shape, [&](int64_t index) {
    determinants[index] = static_cast<T>(determinant_of(load<T>(a, index, shape.rows, shape.rows)).value());
  });
}

template <class T>
void Lapack<T>::log_determinant(const Matrices& shape, const T* a, T* signs, T* logs) {
  for_each_matrix(shape, [&](int64_t index) {
    const auto [fraction, exponent] = determinant_of(load<T>(a, index, shape.rows, shape.rows));
    signs[index] = static_cast<T>(fraction == 0 ? 0 : fraction / std::abs(fraction));
    logs[index] = static_cast<T>(std::log(std::abs(fraction)) + exponent * std::log(2.0));
  });
}

template <class T>
void Lapack<T>::cofactors(const Matrices& shape, const T* a, T* result) {
  for_each_matrix(shape, [&](int64_t index) {
    const Matrix<T> transposed = load<T>(a, index, shape.rows, shape.rows, true);
    Matrix<T> inverse = identity<T>(shape.rows, shape.rows);
    Matrix<T> factored = transposed;
    if (solve_in_place(factored, inverse) == 0 && is_finite(inverse)) {
      const auto [fraction, exponent] = determinant_of(transposed);
      for (T& value : inverse.storage()) value = static_cast<T>(std::ldexp(value * fraction, exponent));
      return store(inverse, result, index);
    }
    const SingularFactors<T> factors = singular_factors(load<T>(a, index, shape.rows, shape.rows), 'A');
    check(factors.code, shape, index, kDiverged);
    store(cofactors_from(factors), result, index);
  });
}

template <class T>
void Lapack<T>::qr(const Matrices& shape, bool full, const T* a, T* q, T* r) {
  if (has_long_sums(shape)) return qr_in<double>(shape, full, a, q, r);
  qr_in<T>(shape, full, a, q, r);
}

template <class T>
void Lapack<T>::svd(const Matrices& shape, bool full, const T* a, T* s, T* u, T* v) {
  if (has_long_sums(shape)) return svd_in<double>(shape, full, a, s, u, v);
  svd_in<T>(shape, full, a, s, u, v);
}

template <class T>
void Lapack<T>::eigh(const Matrices& shape, const T* a, T* values, T* vectors) {
  const auto n = static_cast<Int>(shape.rows);
  for_each_matrix(shape, [&](int64_t index) {
    Matrix<T> matrix = lower_triangle(load<T>(a, index, n, n));
    if (is_finite(matrix)) {
      std::vector<Int> integers(3 + size_t{5} * n);
      const int code = with_workspace<T>([&](T* work, Int size) {
        return cxxlapack::syevd<Int>(vectors != nullptr ? 'V' : 'N', 'L', n, matrix.data(), n, values + index * n, work,
                                     size, integers.data(), static_cast<Int>(integers.size()));
      });
      check(code, shape, index, kDiverged);
      if (vectors != nullptr) mix_repeated_eigenvectors(values + index * n, columns_as_vectors(matrix));
    } else {
      matrix.fill(kNaN<T>);
      std::fill_n(values + index * n, n, kNaN<T>);
    }
    if (vectors != nullptr) store(matrix, vectors, index);
  });
}

template struct Lapack<float>;
template struct Lapack<double>;

}  // namespace tapeflow::kernels
