#include "kernels/linalg/lapack.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>
#include <xtensor-blas/xlinalg.hpp>

#include "kernels/linalg/elimination.hpp"
#include "kernels/linalg/generic_basis.hpp"
#include "kernels/linalg/xtensor_compat.hpp"
#include "kernels/runtime/blas_turn.hpp"
#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {
namespace {

using Int = xt::blas_index_t;

// Column-major, as LAPACK wants. The batches that come in and go out are row-major.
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

// Copies matrix `index` of a batch, or its transpose.
template <class T, class Stored>
Matrix<T> load(const Stored* batch, int64_t index, int64_t rows, int64_t columns, bool transpose = false) {
  const Stored* from = batch + index * rows * columns;
  if (transpose) {  // A row-major matrix is its own transpose in column-major order.
    Matrix<T> result = filled<T>(columns, rows, 0);
    std::copy_n(from, rows * columns, result.data());
    return result;
  }

  Matrix<T> result = filled<T>(rows, columns, 0);
  T* to = result.data();
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) to[j * rows + i] = from[i * columns + j];
  }
  return result;
}

// Writes matrix `index` of a batch.
template <class T, class Stored>
void store(const Matrix<T>& a, Stored* batch, int64_t index) {
  Stored* row = batch + index * static_cast<int64_t>(a.size());
  for (Int i = 0; i < rows_of(a); ++i) {
    for (Int j = 0; j < columns_of(a); ++j) row[j] = static_cast<Stored>(a(i, j));
    row += columns_of(a);
  }
}

// Likewise for the first `rows` rows of `a`, with zeros below the diagonal.
template <class T, class Stored>
void store_upper_triangle(const Matrix<T>& a, Int rows, Stored* batch, int64_t index) {
  Stored* row = batch + index * rows * columns_of(a);
  for (Int i = 0; i < rows; ++i) {
    for (Int j = 0; j < columns_of(a); ++j) row[j] = j < i ? 0 : static_cast<Stored>(a(i, j));
    row += columns_of(a);
  }
}

template <class T>
Vectors<T> columns_as_vectors(Matrix<T>& a) {
  return {
      .data = a.data(), .length = rows_of(a), .count = columns_of(a), .element_stride = 1, .vector_stride = rows_of(a)};
}

template <class T>
Vectors<T> rows_as_vectors(Matrix<T>& a) {
  return {
      .data = a.data(), .length = columns_of(a), .count = rows_of(a), .element_stride = rows_of(a), .vector_stride = 1};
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

// The ends of error messages.
constexpr const char* kNotFactored = "could not be factored";
constexpr const char* kDiverged = "has a spectrum for which LAPACK did not converge";

// Throws unless a routine's `info` is 0. It is negative for a bad argument, and positive if the matrix has `problem`.
void check_info(int info, const Matrices& shape, int64_t index, const char* problem) {
  if (info < 0) throw std::domain_error("LAPACK refused its argument " + std::to_string(-info));
  if (info > 0) refuse_matrix(shape, index, problem);
}

// Calls `routine(work, size)` once to ask for the size of its workspace, and again with that workspace. Returns its
// `info`. The size comes back as a T, which may have rounded it down. xt::lapack's wrappers do not allow for that,
// which is why these routines are called through cxxlapack.
template <class T, class Routine>
int with_workspace(const Routine& routine) {
  constexpr Int kQuerySize = -1;
  T wanted = 0;
  const int info = routine(&wanted, kQuerySize);
  if (info != 0) return info;

  const double size = std::ceil(std::nextafter(wanted, std::numeric_limits<T>::max()));
  if (size > std::numeric_limits<Int>::max()) throw std::domain_error("the matrix is too large for LAPACK's workspace");
  std::vector<T> work(static_cast<size_t>(size));
  return routine(work.data(), static_cast<Int>(size));
}

// Calls `body(index)` for each matrix. The batch is split among our threads, and LAPACK uses none of its own.
template <class Body>
void for_each_matrix(const Matrices& shape, const Body& body) {
  constexpr int64_t kCostOfCall = 1024;
  const int64_t cost = kCostOfCall + shape.rows * shape.columns * std::min(shape.rows, shape.columns);
  parallel_for(shape.count, cost, [&](int64_t begin, int64_t end) {
    const BlasTurn turn;
    for (int64_t index = begin; index < end; ++index) body(index);
  });
}

// Overwrites `a` with its LU factors and `b` with the solution, and returns LAPACK's `info`.
template <class T>
int solve_in_place(Matrix<T>& a, Matrix<T>& b) {
  if (is_finite(a)) return xt::lapack::gesv(a, b);
  b.fill(kNaN<T>);
  return 0;
}

// Whether elimination may have cancelled more than half the digits of a pivot, a cheap sign that the matrix may be
// singular. The terms that were subtracted from it can themselves be rounding errors, so its column gives the scale.
template <class T>
bool has_cancelled_pivot(const Matrix<T>& lu) {
  for (Int k = 1; k < rows_of(lu); ++k) {
    T scale = 0;
    for (Int j = 0; j < k; ++j) scale += std::abs(lu(j, k));
    if (std::abs(lu(k, k)) >= std::sqrt(std::numeric_limits<T>::epsilon()) * scale) continue;
    for (Int j = 0; j < k; ++j) {
      if (lu(k, j) * lu(j, k) != 0) return true;
    }
  }
  return false;
}

// Scales each vector by a power of two, so that its largest magnitude is within a factor of two of 1.
template <class T>
void scale_to_unit_magnitude(const Vectors<T>& vectors) {
  for (int64_t k = 0; k < vectors.count; ++k) {
    T largest = 0;
    for (int64_t i = 0; i < vectors.length; ++i) largest = std::max(largest, std::abs(vectors.at(i, k)));
    if (largest == 0) continue;
    const auto exponent = static_cast<int>(std::log2(largest));
    for (int64_t i = 0; i < vectors.length; ++i) vectors.at(i, k) = std::ldexp(vectors.at(i, k), -exponent);
  }
}

// Scales the rows and columns of a square matrix to similar magnitudes, and returns the 1-norm of the result. LAPACK's
// geequb does the same, but takes a row of denormals for zeros.
template <class T>
T equilibrate(Matrix<T>& a) {
  scale_to_unit_magnitude(rows_as_vectors(a));
  scale_to_unit_magnitude(columns_as_vectors(a));

  T one_norm = 0;
  for (Int j = 0; j < columns_of(a); ++j) {
    T column_sum = 0;
    for (Int i = 0; i < rows_of(a); ++i) column_sum += std::abs(a(i, j));
    one_norm = std::max(one_norm, column_sum);
  }
  return one_norm;
}

// The test of LAPACK's expert drivers: a reciprocal condition number, after equilibration, below the unit roundoff.
template <class T>
bool is_singular_to_working_precision(Matrix<T> a) {
  const Int n = rows_of(a);
  const T one_norm = equilibrate(a);
  std::vector<Int> integers(n);  // The pivots, and then gecon's integer workspace.
  if (xt::lapack::getrf(a, integers) != 0) return true;

  constexpr char kOneNorm = '1';
  std::vector<T> work(size_t{4} * n);  // The size that gecon documents.
  T reciprocal_condition = 0;
  cxxlapack::gecon<Int>(kOneNorm, n, a.data(), n, one_norm, reciprocal_condition, work.data(), integers.data());
  return reciprocal_condition < std::numeric_limits<T>::epsilon() / 2;
}

// Whether a pivot is denormal or has overflowed, in which case OpenBLAS's results are not to be trusted.
template <class T>
bool has_pivot_out_of_range(const Matrix<T>& lu) {
  for (Int k = 0; k < rows_of(lu); ++k) {
    if (lu(k, k) != 0 && !std::isnormal(lu(k, k))) return true;
  }
  return false;
}

template <class T>
Matrix<long double> widened(const Matrix<T>& a) {
  return xt::cast<long double>(a);
}

// Writes the solution for matrix `index` of a batch, and the right side that `make_rhs` gives, to the batch `x`. Throws
// if no digit of it could be trusted.
template <class T, class MakeRhs>
void solve_or_throw(const Matrices& shape, const T* batch, int64_t index, bool transpose, const MakeRhs& make_rhs,
                    T* x) {
  const auto matrix = [&] { return load<T>(batch, index, shape.rows, shape.rows, transpose); };
  Matrix<T> factors = matrix();
  Matrix<T> b = make_rhs();
  const int info = solve_in_place(factors, b);

  if (has_pivot_out_of_range(factors) && is_finite(matrix())) {
    Matrix<long double> wide_a = widened(matrix());
    Matrix<long double> wide_b = widened(make_rhs());
    std::vector<Int> pivots(shape.rows);
    if (!solve_in_long_double(rows_of(wide_a), wide_a.data(), pivots.data(), columns_of(wide_b), wide_b.data())) {
      refuse_matrix(shape, index, kSingular);
    }
    if (is_singular_to_working_precision(matrix())) refuse_matrix(shape, index, kNearlySingular);
    store(wide_b, x, index);
    return;
  }

  check_info(info, shape, index, kSingular);
  if (has_cancelled_pivot(factors) && is_finite(factors) && is_singular_to_working_precision(matrix())) {
    refuse_matrix(shape, index, kNearlySingular);
  }
  store(b, x, index);
}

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
void Lapack<T>::solve(const Matrices& shape, bool transpose, const T* a, const T* rhs, T* x) {
  const Matrices shape_of_a = {.count = shape.count, .rows = shape.rows, .columns = shape.rows};
  for_each_matrix(shape_of_a, [&](int64_t index) {
    const auto make_rhs = [&] { return load<T>(rhs, index, shape.rows, shape.columns); };
    solve_or_throw(shape, a, index, transpose, make_rhs, x);
  });
}

template <class T>
void Lapack<T>::invert(const Matrices& shape, bool transpose, const T* a, T* inverse) {
  const auto make_rhs = [&] { return identity<T>(shape.rows, shape.rows); };
  for_each_matrix(shape, [&](int64_t index) { solve_or_throw(shape, a, index, transpose, make_rhs, inverse); });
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

template <class T>
void Lapack<T>::eigh(const Matrices& shape, const T* a, T* values, T* vectors) {
  const auto n = static_cast<Int>(shape.rows);
  const bool wants_vectors = vectors != nullptr;
  const char job = wants_vectors ? 'V' : 'N';

  for_each_matrix(shape, [&](int64_t index) {
    Matrix<T> matrix = lower_triangle(load<T>(a, index, n, n));  // syevd overwrites it with the vectors.
    T* const eigenvalues = values + index * n;
    if (is_finite(matrix)) {
      std::vector<Int> integers(3 + size_t{5} * n);  // The size that syevd documents.
      const int info = with_workspace<T>([&](T* work, Int size) {
        return cxxlapack::syevd<Int>(job, 'L', n, matrix.data(), n, eigenvalues, work, size, integers.data(),
                                     static_cast<Int>(integers.size()));
      });
      check_info(info, shape, index, kDiverged);
      if (wants_vectors) mix_repeated_eigenvectors(eigenvalues, columns_as_vectors(matrix));
    } else {
      matrix.fill(kNaN<T>);
      std::fill_n(eigenvalues, n, kNaN<T>);
    }
    if (wants_vectors) store(matrix, vectors, index);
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
