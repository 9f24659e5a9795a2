#include "kernels/linalg/tridiagonal.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>
#include <vector>

#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {
namespace {

// Three neighbouring elements of a row. In a matrix the middle one is on the diagonal, and in U the left one is.
struct Row {
  double left;
  double middle;
  double right;

  bool is_finite() const { return std::isfinite(left) && std::isfinite(middle) && std::isfinite(right); }
};

using Rows = std::vector<Row>;

template <class T>
void load(const T* diagonals, Rows& rows) {
  const int64_t n = std::ssize(rows);
  for (int64_t i = 0; i < n; ++i) {
    rows[i] = {.left = diagonals[2 * n + i], .middle = diagonals[n + i], .right = diagonals[i]};
  }
  rows.front().left = 0;
  rows.back().right = 0;
}

Rows transposed(const Rows& rows) {
  Rows result = rows;
  for (size_t i = 0; i + 1 < rows.size(); ++i) std::swap(result[i].right, result[i + 1].left);
  return result;
}

// What elimination saw.
struct Pivots {
  bool are_finite = true;
  bool has_zero = false;
};

// Gaussian elimination with partial pivoting. It overwrites `rows` with U, and applies the same operations to `x`.
Pivots eliminate(Rows& rows, int64_t columns, double* x) {
  const int64_t n = std::ssize(rows);
  Pivots pivots;
  rows[0] = {.left = rows[0].middle, .middle = rows[0].right, .right = 0};
  for (int64_t i = 0; i + 1 < n; ++i) {
    Row& pivot = rows[i];
    Row& next = rows[i + 1];
    double* const pivot_x = x + i * columns;
    double* const next_x = pivot_x + columns;
    if (std::abs(next.left) > std::abs(pivot.left)) {
      std::swap(pivot, next);
      std::swap_ranges(pivot_x, next_x, next_x);
    }

    const double factor = next.left == 0 ? 0 : next.left / pivot.left;
    next = {.left = next.middle - factor * pivot.middle, .middle = next.right - factor * pivot.right, .right = 0};
    for (int64_t j = 0; j < columns; ++j) next_x[j] -= factor * pivot_x[j];
  }
  pivots.are_finite = std::ranges::all_of(rows, &Row::is_finite);
  pivots.has_zero = std::ranges::any_of(rows, [](const Row& row) { return row.left == 0; });
  return pivots;
}

void substitute_back(const Rows& upper, int64_t columns, double* x) {
  const int64_t n = std::ssize(upper);
  for (int64_t i = n - 1; i >= 0; --i) {
    double* const row = x + i * columns;
    for (int64_t j = 0; j < columns; ++j) {
      double rest = row[j];
      if (i + 2 < n) rest -= upper[i].right * row[2 * columns + j];
      if (i + 1 < n) rest -= upper[i].middle * row[columns + j];
      row[j] = rest / upper[i].left;
    }
  }
}

// Overwrites a vector with the solution for it. A zero pivot gives infinity or NaN.
void solve_for_vector(Rows rows, std::vector<double>& x) {
  eliminate(rows, /*columns=*/1, x.data());
  substitute_back(rows, /*columns=*/1, x.data());
}

// A cheap sign that the matrix may be singular: a pivot has lost half its digits, in one step or little by little.
// These are the pivots without row swaps, which are the ratios of successive leading minors.
bool has_cancelled_pivot(const Rows& rows, double epsilon) {
  const double least_surviving = std::sqrt(epsilon);
  // A long chain loses digits steadily. The elimination is in double, so a float matrix may lose all of its own.
  const double most_error = std::min(1 / std::sqrt(std::numeric_limits<double>::epsilon()), 1 / epsilon);
  double pivot = rows[0].middle;
  double error = 1;  // A bound on the pivot's relative error, in units of that of the elements.
  for (size_t i = 1; i < rows.size(); ++i) {
    const double subtracted = rows[i].left / pivot * rows[i - 1].right;
    pivot = rows[i].middle - subtracted;
    error = std::abs(rows[i].middle / pivot) + std::abs(subtracted / pivot) * (2 + error);
    if (std::abs(pivot) < least_surviving * std::abs(subtracted)) return true;
    if (error > most_error || std::isnan(error)) return true;
  }
  return false;
}

Rows with_unit_rows(Rows rows) {
  for (Row& row : rows) {
    const double largest = std::max({std::abs(row.left), std::abs(row.middle), std::abs(row.right)});
    row = {.left = row.left / largest, .middle = row.middle / largest, .right = row.right / largest};
  }
  return rows;
}

// The test of the dense solver: whether the condition number in the 1-norm, after scaling the rows and the columns,
// leaves no correct digit. The norm of the inverse comes from one step of Hager's estimator. That is a lower bound, and
// is sharp near a singular matrix, whose inverse has nearly rank one.
bool is_singular_to_working_precision(const Rows& matrix, double epsilon) {
  const Rows columns = with_unit_rows(transposed(with_unit_rows(matrix)));
  double norm = 0;
  for (const Row& column : columns) {
    norm = std::max(norm, std::abs(column.left) + std::abs(column.middle) + std::abs(column.right));
  }

  // The start is irregular, so that a symmetry cannot make it orthogonal to a null vector.
  std::vector<double> x(matrix.size());
  for (size_t i = 0; i < x.size(); ++i) x[i] = 1 + std::fmod(static_cast<double>(i) * std::numbers::phi, 1);
  solve_for_vector(transposed(columns), x);
  for (double& element : x) element = std::copysign(1, element);
  solve_for_vector(columns, x);
  return !std::ranges::all_of(x, [&](double element) { return norm * std::abs(element) <= 2 / epsilon; });
}

}  // namespace

template <class T>
void solve_tridiagonal(const Matrices& shape, const T* diagonals, const T* rhs, T* x) {
  constexpr double kEpsilon = std::numeric_limits<T>::epsilon();
  constexpr int64_t kCostOfElement = 64;  // Each waits for a division.
  const int64_t size = shape.rows * shape.columns;
  parallel_for(shape.count, kCostOfElement * (shape.rows + size), [&](int64_t begin, int64_t end) {
    Rows rows(shape.rows);
    std::vector<double> solution(size);
    for (int64_t index = begin; index < end; ++index) {
      const T* const matrix = diagonals + index * 3 * shape.rows;
      load(matrix, rows);
      std::copy_n(rhs + index * size, size, solution.begin());
      const bool may_be_singular = has_cancelled_pivot(rows, kEpsilon);
      const Pivots pivots = eliminate(rows, shape.columns, solution.data());
      if (!pivots.are_finite) {
        std::fill_n(x + index * size, size, std::numeric_limits<T>::quiet_NaN());
        continue;
      }
      if (pivots.has_zero) refuse_matrix(shape, index, kSingular);
      substitute_back(rows, shape.columns, solution.data());
      std::ranges::transform(solution, x + index * size, [](double value) { return static_cast<T>(value); });

      if (!may_be_singular) continue;
      load(matrix, rows);
      if (is_singular_to_working_precision(rows, kEpsilon)) refuse_matrix(shape, index, kNearlySingular);
    }
  });
}

template void solve_tridiagonal(const Matrices&, const float*, const float*, float*);
template void solve_tridiagonal(const Matrices&, const double*, const double*, double*);

}  // namespace tapeflow::kernels
