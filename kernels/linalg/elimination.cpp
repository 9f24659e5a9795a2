#include "kernels/linalg/elimination.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

namespace tapeflow::kernels {

bool solve_in_long_double(int n, long double* a, int* pivots, int columns, long double* b) {
  // The columns of `b` follow those of `a`, so that each row operation applies to both.
  const int64_t all_columns = int64_t{n} + columns;
  const auto column = [&](int64_t j) { return j < n ? a + j * n : b + (j - n) * n; };
  const auto is_smaller = [](long double x, long double y) { return std::abs(x) < std::abs(y); };

  for (int k = 0; k < n; ++k) {
    long double* multipliers = column(k);
    const auto row = static_cast<int>(std::max_element(multipliers + k, multipliers + n, is_smaller) - multipliers);
    if (multipliers[row] == 0) return false;
    pivots[k] = row + 1;
    for (int64_t j = 0; j < all_columns; ++j) std::swap(column(j)[k], column(j)[row]);

    for (int i = k + 1; i < n; ++i) multipliers[i] /= multipliers[k];
    for (int64_t j = k + 1; j < all_columns; ++j) {
      long double* values = column(j);
      for (int i = k + 1; i < n; ++i) values[i] -= multipliers[i] * values[k];
    }
  }

  for (int64_t j = n; j < all_columns; ++j) {
    long double* x = column(j);
    for (int k = n - 1; k >= 0; --k) {
      const long double* upper = column(k);
      x[k] /= upper[k];
      for (int i = 0; i < k; ++i) x[i] -= upper[i] * x[k];
    }
  }
  return true;
}

}  // namespace tapeflow::kernels
