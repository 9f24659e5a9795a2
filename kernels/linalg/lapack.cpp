// Determinants and factorisations. Solving and inverting are in lapack_solve.cpp.
#include "kernels/linalg/lapack.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "kernels/linalg/elimination.hpp"
#include "kernels/linalg/generic_basis.hpp"
#include "kernels/linalg/lapack_matrix.hpp"

namespace tapeflow::kernels {
namespace {

// The first half of a QR factorisation: leaves R in the upper triangle of `a`, and Householder reflectors below it.
// The workspace is sized here. LAPACK would ask for 32 rows of it even if `a` has only two, and from 2^26 columns on
// its count of that overflows.
template <class T>
int find_reflectors(Matrix<T>& a, T* scales) {
  constexpr Int kMaxBlockRows = 32;
  std::vector<T> work(a.shape()[1] * std::min(rows_of(a), kMaxBlockRows));
  const auto size = static_cast<Int>(std::min<size_t>(work.size(), std::numeric_limits<Int>::max()));
  return cxxlapack::geqrf<Int>(rows_of(a), columns_of(a), a.data(), rows_of(a), scales, work.data(), size);
}

// A determinant as `fraction * 2^exponent`, so that no partial product overflows.
struct Determinant {
  double fraction = 1;
  int exponent = 0;

  double value() const { return std::ldexp(fraction, exponent); }
};

template <class T>
Determinant determinant_from(const Matrix<T>& lu, const std::vector<Int>& pivots) {
  Determinant result;
  for (Int i = 0; i < rows_of(lu); ++i) {
    const bool rows_were_swapped = pivots[i] != i + 1;  // LAPACK counts rows from 1.
    const T factor = rows_were_swapped ? -lu(i, i) : lu(i, i);
    int exponent = 0;
    result.fraction = static_cast<double>(std::frexp(result.fraction * factor, &exponent));
    result.exponent += exponent;
  }
  return result;
}

template <class T>
Determinant determinant_of(const Matrix<T>& a) {
  if (a.size() == 0) return {.fraction = 1};
  if (!is_finite(a)) return {.fraction = kNaN<double>};
  std::vector<Int> pivots(rows_of(a));
  Matrix<T> lu = a;
  const int info = xt::lapack::getrf(lu, pivots);
  if (!has_pivot_out_of_range(lu)) return info == 0 ? determinant_from(lu, pivots) : Determinant{.fraction = 0};

  Matrix<long double> wide = widened(a);
  if (!solve_in_long_double(rows_of(wide), wide.data(), pivots.data(), /*columns=*/0, nullptr)) return {.fraction = 0};
  return determinant_from(wide, pivots);
}

template <class T>
struct SingularFactors {
  std::vector<T> s;
  Matrix<T> u;
  Matrix<T> v_transposed;
  int info = 0;
};

// Which singular vectors to compute, in the codes of gesdd's `jobz`. `thin` is one left and one right vector per value.
enum class SingularVectors : char { none = 'N', thin = 'S', full = 'A' };

template <class T>
SingularFactors<T> singular_factors(Matrix<T> a, SingularVectors wanted) {
  const Int m = rows_of(a);
  const Int n = columns_of(a);
  const Int k = std::min(m, n);
  const auto vector_count = [&](Int length) -> Int {
    if (wanted == SingularVectors::none) return 1;  // LAPACK still wants a leading dimension of at least 1.
    return wanted == SingularVectors::full ? length : k;
  };

  SingularFactors<T> factors = {.s = std::vector<T>(k, kNaN<T>),
                                .u = identity<T>(m, vector_count(m)),
                                .v_transposed = identity<T>(vector_count(n), n)};
  if (!is_finite(a)) {
    factors.u.fill(kNaN<T>);
    factors.v_transposed.fill(kNaN<T>);
  } else if (k > 0) {
    std::vector<Int> integers(size_t{8} * k);  // The size that gesdd documents.
    factors.info = with_workspace<T>([&](T* work, Int size) {
      return cxxlapack::gesdd<Int>(static_cast<char>(wanted), m, n, a.data(), m, factors.s.data(), factors.u.data(), m,
                                   factors.v_transposed.data(), vector_count(n), work, size, integers.data());
    });
  }
  return factors;
}

// The cofactors of a square matrix are det(u) det(v) u * diag(p) * transpose(v), where p[k] is the product of all the
// singular values but the k-th. That needs no division, so it holds for singular matrices too.
template <class T>
Matrix<T> cofactors_from(const SingularFactors<T>& factors) {
  const Matrix<T>& u = factors.u;
  const Matrix<T>& v_transposed = factors.v_transposed;
  const Int n = rows_of(u);
  const double sign = std::copysign(1, determinant_of(u).fraction * determinant_of(v_transposed).fraction);

  Matrix<T> result = filled<T>(n, n, 0);
  for (Int k = 0; k < n; ++k) {
    double others = sign;
    for (Int i = n - 1; i >= 0; --i) {
      if (i != k) others *= factors.s[i];
    }
    for (Int j = 0; j < n; ++j) {
      for (Int i = 0; i < n; ++i) result(i, j) += static_cast<T>(others * u(i, k) * v_transposed(k, j));
    }
  }
  return result;
}

// Whether to factor in double, whatever the type of the matrices. LAPACK sums sequentially, which in float32 loses
// digits over a long row or column, and past 2^24 terms loses all of them.
bool has_long_sums(const Matrices& shape) {
  constexpr int64_t kLongestFloatSum = 16'384;
  return std::max(shape.rows, shape.columns) > kLongestFloatSum;
}

// `qr_in` and `svd_in` compute in T, on matrices that are stored as Stored.

template <class T, class Stored>
void qr_in(const Matrices& shape, bool full, const Stored* a, Stored* q, Stored* r) {
  const auto m = static_cast<Int>(shape.rows);
  const auto n = static_cast<Int>(shape.columns);
  const Int k = std::min(m, n);
  const Int q_columns = full ? m : k;
  for_each_matrix(shape, [&](int64_t index) {
    Matrix<T> factored = load<T>(a, index, m, n);
    Matrix<T> orthogonal = identity<T>(m, q_columns);
    if (!is_finite(factored)) {
      factored.fill(kNaN<T>);
      orthogonal.fill(kNaN<T>);
    } else if (k > 0) {
      std::vector<T> scales(k);
      check_info(find_reflectors(factored, scales.data()), shape, index, kNotFactored);

      // orgqr multiplies the reflectors out in place.
      std::copy_n(factored.data(), shape.rows * k, orthogonal.data());
      const int info = with_workspace<T>([&](T* work, Int size) {
        return cxxlapack::orgqr<Int>(m, q_columns, k, orthogonal.data(), m, scales.data(), work, size);
      });
      check_info(info, shape, index, kNotFactored);
    }
    store(orthogonal, q, index);
    store_upper_triangle(factored, q_columns, r, index);
  });
}

template <class T, class Stored>
void svd_in(const Matrices& shape, bool full, const Stored* a, Stored* s, Stored* u, Stored* v) {
  SingularVectors wanted = SingularVectors::none;
  if (u != nullptr) wanted = full ? SingularVectors::full : SingularVectors::thin;

  for_each_matrix(shape, [&](int64_t index) {
    SingularFactors<T> factors = singular_factors(load<T>(a, index, shape.rows, shape.columns), wanted);
    check_info(factors.info, shape, index, kDiverged);
    std::copy(factors.s.begin(), factors.s.end(), s + index * factors.s.size());
    if (wanted == SingularVectors::none) return;

    mix_repeated_singular_vectors(factors.s.data(), std::ssize(factors.s), columns_as_vectors(factors.u),
                                  rows_as_vectors(factors.v_transposed));
    store(factors.u, u, index);
    // The column-major transpose of v is v in row-major order.
    const size_t v_size = factors.v_transposed.size();
    std::copy_n(factors.v_transposed.data(), v_size, v + index * v_size);
  });
}

}  // namespace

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
  const int64_t n = shape.rows;
  for_each_matrix(shape, [&](int64_t index) {
    // If the matrix has an inverse, its cofactors are the determinant times the inverse of the transpose.
    const Matrix<T> transposed = load<T>(a, index, n, n, /*transpose=*/true);
    Matrix<T> inverse = identity<T>(n, n);
    Matrix<T> factored = transposed;
    if (solve_in_place(factored, inverse) == 0 && is_finite(inverse)) {
      const auto [fraction, exponent] = determinant_of(transposed);
      for (T& value : inverse.storage()) value = static_cast<T>(std::ldexp(value * fraction, exponent));
      store(inverse, result, index);
      return;
    }

    const SingularFactors<T> factors = singular_factors(load<T>(a, index, n, n), SingularVectors::full);
    check_info(factors.info, shape, index, kDiverged);
    store(cofactors_from(factors), result, index);
  });
}

template <class T>
void Lapack<T>::qr(const Matrices& shape, bool full, const T* a, T* q, T* r) {
  if (has_long_sums(shape)) {
    qr_in<double>(shape, full, a, q, r);
  } else {
    qr_in<T>(shape, full, a, q, r);
  }
}

template <class T>
void Lapack<T>::svd(const Matrices& shape, bool full, const T* a, T* s, T* u, T* v) {
  if (has_long_sums(shape)) {
    svd_in<double>(shape, full, a, s, u, v);
  } else {
    svd_in<T>(shape, full, a, s, u, v);
  }
}

// It computes in double. The error of every eigenvalue is relative to the largest, and the usual input is a covariance,
// whose spectrum is wide. In float32 the gradient of whitening was off by 0.5% with OpenBLAS 0.3.21 and by 5% with
// 0.3.34. Here it is off by 0.0005%, and takes up to 1.8 times as long.
template <class T>
void Lapack<T>::eigh(const Matrices& shape, const T* a, T* values, T* vectors) {
  const auto n = static_cast<Int>(shape.rows);
  const bool wants_vectors = vectors != nullptr;
  const char job = wants_vectors ? 'V' : 'N';

  for_each_matrix(shape, [&](int64_t index) {
    Matrix<double> matrix = lower_triangle(load<double>(a, index, n, n));  // syevd overwrites it with the vectors.
    std::vector<double> eigenvalues(n, kNaN<double>);
    if (is_finite(matrix)) {
      std::vector<Int> integers(3 + size_t{5} * n);  // The size that syevd documents.
      const int info = with_workspace<double>([&](double* work, Int size) {
        return cxxlapack::syevd<Int>(job, 'L', n, matrix.data(), n, eigenvalues.data(), work, size, integers.data(),
                                     static_cast<Int>(integers.size()));
      });
      check_info(info, shape, index, kDiverged);
    } else {
      matrix.fill(kNaN<double>);
    }
    std::copy(eigenvalues.begin(), eigenvalues.end(), values + index * n);
    if (!wants_vectors) return;

    store(matrix, vectors, index);
    const Vectors<T> columns{
        .data = vectors + index * n * n, .length = n, .count = n, .element_stride = n, .vector_stride = 1};
    mix_repeated_eigenvectors(values + index * n, columns);
  });
}

template struct Lapack<float>;
template struct Lapack<double>;

void balanced_schur(int64_t n, const double* a, double* t, double* basis, double* inverse_basis) {
  const auto order = static_cast<Int>(n);
  Matrix<double> matrix = load<double>(a, 0, n, n);
  Matrix<double> vectors = filled<double>(n, n, 0);
  std::vector<double> scales(n);
  std::vector<double> eigenvalue_parts(2 * n);
  Int unused = 0;
  Int also_unused = 0;

  const BlasTurn turn;
  constexpr char kScaleOnly = 'S';
  cxxlapack::gebal<Int>(kScaleOnly, order, matrix.data(), order, unused, also_unused, scales.data());
  const int info = with_workspace<double>([&](double* work, Int size) {
    return cxxlapack::gees<Int>(/*jobVS=*/'V', /*sort=*/'N', nullptr, order, matrix.data(), order, unused,
                                eigenvalue_parts.data(), eigenvalue_parts.data() + n, vectors.data(), order, work, size,
                                nullptr);
  });
  check_info(info, {.count = 1, .rows = n, .columns = n}, 0, kDiverged);

  store(matrix, t, 0);
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      basis[i * n + j] = vectors(i, j) * scales[i];
      inverse_basis[j * n + i] = vectors(i, j) / scales[i];
    }
  }
}

void eigh_from_cholesky(int64_t n, const double* lower, double* values, double* vectors) {
  const auto order = static_cast<Int>(n);
  Matrix<double> matrix = load<double>(lower, 0, n, n, /*transpose=*/true);
  Matrix<double> u = filled<double>(n, n, 0);  // Unless it is asked for too, the small elements of v lose digits.
  Matrix<double> v = filled<double>(n, n, 0);
  std::vector<double> singular_values(n);
  std::vector<double> work(2 * n * n + 6 * n + 7);  // gejsv cannot be asked for sizes. These suffice for any job.
  std::vector<Int> integers(4 * n + 3);

  const BlasTurn turn;
  constexpr char kPivotRowsAndColumns = 'F';
  const int info =
      cxxlapack::gejsv<Int>(kPivotRowsAndColumns, /*jobU=*/'U', /*jobV=*/'V', /*jobR=*/'N', /*jobT=*/'N',
                            /*jobP=*/'N', order, order, matrix.data(), order, singular_values.data(), u.data(), order,
                            v.data(), order, work.data(), static_cast<Int>(work.size()), integers.data());
  check_info(info, {.count = 1, .rows = n, .columns = n}, 0, kDiverged);

  for (int64_t k = 0; k < n; ++k) {
    const int64_t from = n - 1 - k;
    values[k] = singular_values[from] * singular_values[from];
    for (int64_t i = 0; i < n; ++i) vectors[i * n + k] = v(i, from);
  }
}

}  // namespace tapeflow::kernels
