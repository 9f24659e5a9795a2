// Searching rows that are in ascending order. NaN sorts above infinity, as it does for `select_sorted`.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "kernels/reduce/along_axis.hpp"
#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {

/// How many of the first elements of a row are in ascending order. Unless `allows_nan`, a NaN ends them too.
template <class T>
int64_t sorted_length(const T* row, int64_t length, bool allows_nan) {
  int64_t sorted = length > 0 && !std::isnan(row[0]) ? 1 : 0;
  while (sorted > 0 && sorted < length && row[sorted - 1] <= row[sorted]) ++sorted;
  while (allows_nan && sorted < length && std::isnan(row[sorted])) ++sorted;
  return sorted;
}

/// How many elements of a row `is_before` holds for, which must be its first ones. The steps do not depend on the
/// values, so no branch is mispredicted.
template <class T, class IsBefore>
int64_t count_before(const T* row, int64_t length, const IsBefore& is_before) {
  int64_t count = 0;
  while (length > 0) {
    const int64_t half = (length + 1) / 2;
    count += half * static_cast<int64_t>(is_before(row[count + half - 1]));
    length -= half;
  }
  return count;
}

/// Where `value` would be inserted in a row: after the elements that equal it if `after_equal`, and else before them.
template <class T>
int64_t insertion_point(const T* row, int64_t length, T value, bool after_equal) {
  if (std::isnan(value)) {
    return after_equal ? length : count_before(row, length, [](T element) { return !std::isnan(element); });
  }
  if (after_equal) return count_before(row, length, [=](T element) { return element <= value; });
  return count_before(row, length, [=](T element) { return element < value; });
}

struct Search {
  int64_t rows;
  int64_t length;  // Of a row.
  int64_t values;  // For each row.
  bool after_equal;
};

/// The insertion point of each value in its row.
template <class T>
void search_sorted(const Search& search, const T* table, const T* values, IndexOutput positions) {
  constexpr int64_t kCostOfStep = 16;
  const auto steps = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(search.length)));
  parallel_for(search.rows * search.values, kCostOfStep * steps, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin / search.values; row * search.values < end; ++row) {
      const int64_t stop = std::min(end, (row + 1) * search.values);
      for (int64_t i = std::max(begin, row * search.values); i < stop; ++i) {
        positions.set(i, insertion_point(table + row * search.length, search.length, values[i], search.after_equal));
      }
    }
  });
}

}  // namespace tapeflow::kernels
