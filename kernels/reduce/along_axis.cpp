#include "kernels/reduce/along_axis.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <type_traits>

#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

// Neighbouring lines are processed together, so that memory is read in order even when the axis is not the last.
constexpr int64_t kLinesAtOnce = 256;

// The work for one element, in the units of parallel.hpp.
constexpr int64_t kElementCost = 8;

// Calls `body(outer, first, count)` in parallel for groups of lines with the inner indices [first, first + count).
template <class Body>
void for_each_line_group(const AroundAxis& shape, const Body& body) {
  const int64_t cost = shape.extent * std::min(shape.inner, kLinesAtOnce) * kElementCost;
  const int64_t groups = (shape.inner + kLinesAtOnce - 1) / kLinesAtOnce;
  parallel_for(shape.outer * groups, cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % groups * kLinesAtOnce;
      body(task / groups, first, std::min(kLinesAtOnce, shape.inner - first));
    }
  });
}

// The types whose values a double or a uint64_t can stand for.
template <class T>
concept BuiltInNumber = std::is_arithmetic_v<T> && sizeof(T) <= sizeof(uint64_t);

// The type of a running total. It is unsigned for integers, so that overflow wraps.
template <BuiltInNumber T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;

// `advance(total, offset)` returns the total after taking in the element at `offset`.
template <class T, class Advance>
void run_scan(const Scan& scan, Total<T> start, T* out, const Advance& advance) {
  const AroundAxis& shape = scan.shape;
  const int64_t stride = scan.reverse ? -shape.inner : shape.inner;
  const auto visit = [&](Total<T>& total, int64_t offset) {
    const Total<T> next = advance(total, offset);
    out[offset] = static_cast<T>(scan.exclusive ? total : next);
    total = next;
  };

  for_each_line_group(shape, [&](int64_t outer, int64_t first, int64_t count) {
    const int64_t start_position = scan.reverse ? shape.extent - 1 : 0;
    int64_t offset = (outer * shape.extent + start_position) * shape.inner + first;
    if (count == 1) {  // The total of a single line can stay in a register.
      Total<T> total = start;
      for (int64_t i = 0; i < shape.extent; ++i) {
        visit(total, offset);
        offset += stride;
      }
      return;
    }

    Total<T> totals[kLinesAtOnce];
    std::fill_n(totals, count, start);
    for (int64_t i = 0; i < shape.extent; ++i) {
      for (int64_t line = 0; line < count; ++line) visit(totals[line], offset + line);
      offset += stride;
    }
  });
}

// Whether `value` replaces `best` as the extreme so far. A NaN replaces any number, and nothing replaces a NaN.
template <class T>
bool is_more_extreme(T value, T best, bool largest) {
  if (largest ? value <= best : value >= best) return false;
  return !std::isnan(best);
}

// Maps values to unsigned integers in the same order, with NaN last, so that one sort serves every type.
template <BuiltInNumber T>
uint64_t sort_key(T value) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return ~uint64_t{0};
    const auto bits = std::bit_cast<uint64_t>(value + 0.0);  // The addition widens to double, and turns -0 into 0.
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  } else {
    static_assert(std::is_signed_v<T> || sizeof(T) < sizeof(int64_t), "the values must fit in int64_t");
    return static_cast<uint64_t>(value) ^ kSign;
  }
}

// Ties are broken by position, which makes any sort stable.
struct SortItem {
  uint64_t key;
  int64_t position;

  bool operator<(const SortItem& other) const { return key != other.key ? key < other.key : position < other.position; }
};

// Moves the `count` least items to the front, in order.
void sort_front(SortItem* items, int64_t size, int64_t count) {
  // std::partial_sort keeps a heap of `count` items. While that is small, one comparison rejects most of the others.
  constexpr int64_t kItemsPerHeapEntry = 32;
  if (count * kItemsPerHeapEntry <= size) {
    std::partial_sort(items, items + count, items + size);
  } else {
    std::nth_element(items, items + count, items + size);
    std::sort(items, items + count);
  }
}

}  // namespace

template <class T>
void cumulative_sum(const Scan& scan, const T* in, T* out) {
  run_scan(scan, /*start=*/0, out, [in](Total<T> total, int64_t offset) { return total + in[offset]; });
}

template <class T>
void cumulative_product(const Scan& scan, const T* in, T* out) {
  run_scan(scan, /*start=*/1, out, [in](Total<T> total, int64_t offset) { return total * in[offset]; });
}

template <class T>
void linear_recurrence(const Scan& scan, const T* factors, const T* terms, T* out) {
  run_scan(scan, /*start=*/0, out,
           [=](double total, int64_t offset) { return factors[offset] * total + terms[offset]; });
}

template <class T>
void find_extreme(const AroundAxis& shape, bool largest, const T* in, IndexOutput positions) {
  for_each_line_group(shape, [&](int64_t outer, int64_t first, int64_t count) {
    const T* row = in + outer * shape.extent * shape.inner + first;
    T best[kLinesAtOnce];
    int64_t best_position[kLinesAtOnce];
    std::copy_n(row, count, best);
    std::fill_n(best_position, count, 0);

    for (int64_t i = 1; i < shape.extent; ++i) {
      row += shape.inner;
      for (int64_t line = 0; line < count; ++line) {
        if (!is_more_extreme(row[line], best[line], largest)) continue;
        best[line] = row[line];
        best_position[line] = i;
      }
    }

    for (int64_t line = 0; line < count; ++line) positions.set(outer * shape.inner + first + line, best_position[line]);
  });
}

template <class T>
void select_sorted(const Selection& selection, const T* in, T* values, IndexOutput positions) {
  if (selection.count == 0) return;
  const int64_t columns = selection.columns;
  const int64_t count = selection.count;
  const uint64_t flip = selection.largest ? ~uint64_t{0} : 0;  // Inverting the keys reverses their order.

  constexpr int64_t kComparisonsPerSortedItem = 16;
  const int64_t row_cost = (columns + kComparisonsPerSortedItem * count) * kElementCost;
  parallel_for(selection.rows, row_cost, [&](int64_t begin, int64_t end) {
    const Scratch<SortItem> items(columns);
    for (int64_t r = begin; r < end; ++r) {
      const T* row = in + r * columns;
      for (int64_t j = 0; j < columns; ++j) items[j] = {.key = sort_key(row[j]) ^ flip, .position = j};
      sort_front(items.data(), columns, count);
      for (int64_t j = 0; j < count; ++j) {
        const int64_t position = items[j].position;
        values[r * count + j] = row[position];
        positions.set(r * count + j, position);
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
