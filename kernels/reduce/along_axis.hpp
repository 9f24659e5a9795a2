// Kernels that work along one axis: running totals, the place of an extreme, and sorting.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// An array seen as [outer, extent, inner], with the axis in the middle.
struct AroundAxis {
  int64_t outer, extent, inner;
};

/// Where to write positions, as int64_t if `wide` and else as int32_t.
struct IndexOutput {
  void* data;
  bool wide;

  void set(int64_t place, int64_t index) const {
    if (wide) {
      static_cast<int64_t*>(data)[place] = index;
    } else {
      static_cast<int32_t*>(data)[place] = static_cast<int32_t>(index);
    }
  }
};

struct Scan {
  AroundAxis shape;
  bool exclusive;  // A result leaves out its own element.
  bool reverse;
};

// These two take float, double, int32_t, int64_t and uint8_t. Floats are carried in double; integers wrap.

template <class T>
void cumulative_sum(const Scan& scan, const T* in, T* out);

template <class T>
void cumulative_product(const Scan& scan, const T* in, T* out);

/// Scans with `total = factor * total + term`, from zero. For float and double.
template <class T>
void linear_recurrence(const Scan& scan, const T* factors, const T* terms, T* out);

/// The position of the first largest or smallest value along an axis that is not empty, or of the first NaN.
/// For the types above and bool.
template <class T>
void find_extreme(const AroundAxis& shape, bool largest, const T* in, IndexOutput positions);

struct Selection {
  int64_t rows, columns, count;
  bool largest;
};

/// The `count` largest or smallest values of each row, in order, and their positions. Equal values keep their order,
/// and NaN ranks above infinity. For float, double, int32_t, int64_t and uint8_t.
template <class T>
void select_sorted(const Selection& selection, const T* in, T* values, IndexOutput positions);

}  // namespace tapeflow::kernels
