// Kernels that work along one axis: cumulative scans, argmax and argmin, and sorting.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// An array seen as [outer, extent, inner], with the axis in the middle. A line is the `extent` elements that share
/// their outer and inner indices.
struct AroundAxis {
  int64_t outer;
  int64_t extent;
  int64_t inner;
};

/// An output array of indices, whose elements are int64_t if `wide` and int32_t otherwise.
struct IndexOutput {
  void* data;
  bool wide;

  void set(int64_t offset, int64_t index) const {
    if (wide) {
      static_cast<int64_t*>(data)[offset] = index;
    } else {
      static_cast<int32_t*>(data)[offset] = static_cast<int32_t>(index);
    }
  }
};

struct Scan {
  AroundAxis shape;
  bool exclusive;  // Each result leaves out the element at its own position.
  bool reverse;    // The scan runs from the end of the axis to its start.
};

// The cumulative sum and product take float, double, int32_t, int64_t and uint8_t. Floating totals are kept in double,
// and integer totals wrap.

template <class T>
void cumulative_sum(const Scan& scan, const T* in, T* out);

template <class T>
void cumulative_product(const Scan& scan, const T* in, T* out);

/// Scans with `total = factor * total + term`, starting from a total of zero. For float and double.
template <class T>
void linear_recurrence(const Scan& scan, const T* factors, const T* terms, T* out);

/// Gives the position in each line of its first NaN, or else of its first largest or smallest value. The axis must not
/// be empty. For float, double, int32_t, int64_t, uint8_t and bool.
template <class T>
void find_extreme(const AroundAxis& shape, bool largest, const T* in, IndexOutput positions);

struct Selection {
  int64_t rows;
  int64_t columns;
  int64_t count;  // How many values to select from each row.
  bool largest;
};

/// The `count` largest or smallest values of each row, in order, and their positions. Equal values keep their order,
/// and NaN ranks above infinity. For float, double, int32_t, int64_t and uint8_t.
template <class T>
void select_sorted(const Selection& selection, const T* in, T* values, IndexOutput positions);

}  // namespace tapeflow::kernels
