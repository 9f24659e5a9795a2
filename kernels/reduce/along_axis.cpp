#include "kernels/reduce/along_axis.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <type_traits>

#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

// Neighbouring lines advance together, so that memory is read in order whichever the axis.
constexpr int64_t kLinesAtOnce = 256;
constexpr int64_t kScalarCost = 8;

// Calls `body(outer, first, count)` for groups of neighbouring lines.
template <class Body>
void for_line_groups(const AroundAxis& shape, const Body& body) {
  const int64_t cost = shape.extent * std::min(shape.inner, kLinesAtOnce) * kScalarCost;
  const int64_t groups = (shape.inner + kLinesAtOnce - 1) / kLinesAtOnce;
  parallel_for(shape.outer * groups, cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % groups * kLinesAtOnce;
      body(task / groups, first, std::min(kLinesAtOnce, shape.inner - first));
    }
  });
}

template <class T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;

// `advance(total, place)` gives the total after the element at `place`.
template <class T, class Advance>
void run_scan(const Scan& scan, Total<T> start, T* out, const Advance& advance) {
  const AroundAxis& shape = scan.shape;
  const int64_t step = scan.reverse ? -shape.inner : shape.inner;
  const auto visit = [&](Total<T>& total, int64_t place) {
    const Total<T> next = advance(total, place);
    out[place] = static_cast<T>(scan.exclusive ? total : next);
    total = next;
  };
  for_line_groups(shape, [&](int64_t outer, int64_t first, int64_t count) {
    int64_t place = (outer * shape.extent + (scan.reverse ? shape.extent - 1 : 0)) * shape.inner + first;
    if (count == 1) {  // The total of a single line can stay in a register.
      Total<T> total = start;
      for (int64_t i = 0; i < shape.extent; ++i, place += step) visit(total, place);
      return;
    }
    Total<T> totals[kLinesAtOnce];
    std::fill_n(totals, count, start);
    for (int64_t i = 0; i < shape.extent; ++i, place += step) {
      for (int64_t line = 0; line < count; ++line) visit(totals[line], place + line);
    }
  });
}

template <class T>
bool beats(T challenger, T holder, bool largest) {
  if (largest ? challenger <= holder : challenger >= holder) return false;
  return !std::isnan(holder);
}

// Unsigned integers in the order of the values, so that one sort serves every type.
template <class T>
uint64_t rank_of(T value) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return ~uint64_t{0};
    const auto bits = std::bit_cast<uint64_t>(value + 0.0);  // The addition turns -0 into 0.
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  } else {
    return static_cast<uint64_t>(value) ^ kSign;
  }
}

struct Ranked {
  uint64_t rank;
  int64_t position;

  bool operator<(const Ranked& other) const {
    return rank != other.rank ? rank < other.rank : position < other.position;
  }
};

void sort_front(Ranked* items, int64_t size, int64_t count) {
  // A small heap turns most items away with one comparison.
  if (count * 32 <= size) return std::partial_sort(items, items + count, items + size);
  std::nth_element(items, items + count, items + size);
  std::sort(items, items + count);
}

}  // namespace

template <class T>
void cumulative_sum(const Scan& scan, const T* in, T* out) {
  run_scan(scan, 0, out, [in](Total<T> total, int64_t place) { return total + in[place]; });
}

template <class T>
void cumulative_product(const Scan& scan, const T* in, T* out) {
  run_scan(scan, 1, out, [in](Total<T> total, int64_t place) { return total * in[place]; });
}

template <class T>
void linear_recurrence(const Scan& scan, const T* factors, const T* terms, T* out) {
  run_scan(scan, 0, out, [=](double total, int64_t place) { return factors[place] * total + terms[place]; });
}

template <class T>
void find_extreme(const AroundAxis& shape, bool largest, const T* in, IndexOutput positions) {
  for_line_groups(shape, [&](int64_t outer, int64_t first, int64_t count) {
    const T* row = in + outer * shape.extent * shape.inner + first;
    T best[kLinesAtOnce];
    int64_t found[kLinesAtOnce];
    std::copy_n(row, count, best);
    std::fill_n(found, count, 0);
    for (int64_t i = 1; i < shape.extent; ++i) {
      row += shape.inner;
      for (int64_t line = 0; line < count; ++line) {
        if (!beats(row[line], best[line], largest)) continue;
        best[line] = row[line];
        found[line] = i;
      }
    }
    for (int64_t line = 0; line < count; ++line) positions.set(outer * shape.inner + first + line, found[line]);
  });
}

template <class T>
void select_sorted(const Selection& selection, const T* in, T* values, IndexOutput positions) {
  if (selection.count == 0) return;
  const int64_t columns = selection.columns, count = selection.count;
  const uint64_t flip = selection.largest ? ~uint64_t{0} : 0;
  parallel_for(selection.rows, (columns + 16 * count) * kScalarCost, [&](int64_t begin, int64_t end) {
    const Scratch<Ranked> items(columns);
    for (int64_t r = begin; r < end; ++r) {
      const T* row = in + r * columns;
      for (int64_t j = 0; j < columns; ++j) items[j] = {rank_of(row[j]) ^ flip, j};
      sort_front(items.data(), columns, count);
      for (int64_t j = 0; j < count; ++j) {
        values[r * count + j] = row[items[j].position];
        positions.set(r * count + j, items[j].position);
      }
    }
  });
}

template void cumulative_sum(const Scan&, const float*, float*);
template void cumulative_sum(const Scan&, const double*, double*);
template void cumulative_sum(const Scan&, const int32_t*, int32_t*);
template void cumulative_sum(const Scan&, const int64_t*, int64_t*);
template void cumulative_sum(const Scan&, const uint8_t*, uint8_t*);
template void cumulative_product(const Scan&, const float*, float*);
template void cumulative_product(const Scan&, const double*, double*);
template void cumulative_product(const Scan&, const int32_t*, int32_t*);
template void cumulative_product(const Scan&, const int64_t*, int64_t*);
template void cumulative_product(const Scan&, const uint8_t*, uint8_t*);
template void linear_recurrence(const Scan&, const float*, const float*, float*);
template void linear_recurrence(const Scan&, const double*, const double*, double*);
template void find_extreme(const AroundAxis&, bool, const float*, IndexOutput);
template void find_extreme(const AroundAxis&, bool, const double*, IndexOutput);
template void find_extreme(const AroundAxis&, bool, const int32_t*, IndexOutput);
template void find_extreme(const AroundAxis&, bool, const int64_t*, IndexOutput);
template void find_extreme(const AroundAxis&, bool, const uint8_t*, IndexOutput);
template void find_extreme(const AroundAxis&, bool, const bool*, IndexOutput);
template void select_sorted(const Selection&, const float*, float*, IndexOutput);
template void select_sorted(const Selection&, const double*, double*, IndexOutput);
template void select_sorted(const Selection&, const int32_t*, int32_t*, IndexOutput);
template void select_sorted(const Selection&, const int64_t*, int64_t*, IndexOutput);
template void select_sorted(const Selection&, const uint8_t*, uint8_t*, IndexOutput);

}  // namespace tapeflow::kernels
