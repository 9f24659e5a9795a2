// The matrices that LAPACK works on, and what all calls of it share.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <string>
#include <vector>
#include <xtensor-blas/xlinalg.hpp>

#include "kernels/linalg/generic_basis.hpp"
#include "kernels/linalg/matrices.hpp"
#include "kernels/linalg/xtensor_compat.hpp"
#include "kernels/runtime/blas_turn.hpp"
#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {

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
inline constexpr const char* kNotFactored = "could not be factored";
inline constexpr const char* kDiverged = "has a spectrum for which LAPACK did not converge";

// Throws unless a routine's `info` is 0. It is negative for a bad argument, and positive if the matrix has `problem`.
inline void check_info(int info, const Matrices& shape, int64_t index, const char* problem) {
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

}  // namespace tapeflow::kernels
