// Solving with a square matrix and inverting it, unless it is singular to working precision.
#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/linalg/elimination.hpp"
#include "kernels/linalg/lapack.hpp"
#include "kernels/linalg/lapack_matrix.hpp"

namespace tapeflow::kernels {
namespace {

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

template void Lapack<float>::solve(const Matrices&, bool, const float*, const float*, float*);
template void Lapack<float>::invert(const Matrices&, bool, const float*, float*);
template void Lapack<double>::solve(const Matrices&, bool, const double*, const double*, double*);
template void Lapack<double>::invert(const Matrices&, bool, const double*, double*);

}  // namespace tapeflow::kernels
