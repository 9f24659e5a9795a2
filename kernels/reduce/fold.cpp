#include "kernels/reduce/fold.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce/fold.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// How many terms one accumulator takes in sequence. Longer inputs are halved recursively, so the rounding error grows
// in proportion to this number, but only with the logarithm of the whole length.
constexpr int64_t kTermsPerAccumulator = 32;

// The inner loops keep this many independent accumulators, to hide the latency of combining two vectors.
constexpr int64_t kAccumulators = 4;

// Each kind of fold is a struct with these members:
//   kIdentity       the result for no terms;
//   term(input)     what is combined for a vector of input elements;
//   combine(a, b)   two partial results combined lane by lane;
//   of_lanes(d, v)  the lanes of one vector combined into a scalar.

struct UnchangedTerms {
  template <class V>
  static V term(V input) {
    return input;
  }
};

struct SumFold : UnchangedTerms {
  static constexpr double kIdentity = 0;

  template <class V>
  static V combine(V a, V b) {
    return hn::Add(a, b);
  }

  template <class D>
  static hn::TFromD<D> of_lanes(D d, hn::Vec<D> v) {
    return hn::GetLane(hn::SumOfLanes(d, v));
  }
};

struct SumOfSquaresFold : SumFold {
  template <class V>
  static V term(V input) {
    return hn::Mul(input, input);
  }
};

struct ProductFold : UnchangedTerms {
  static constexpr double kIdentity = 1;

  template <class V>
  static V combine(V a, V b) {
    return hn::Mul(a, b);
  }

  template <class D>
  static hn::TFromD<D> of_lanes(D d, hn::Vec<D> v) {
    HWY_ALIGN hn::TFromD<D> lanes[hn::MaxLanes(d)];
    hn::Store(v, d, lanes);
    for (size_t i = 1; i < hn::Lanes(d); ++i) lanes[0] *= lanes[i];
    return lanes[0];
  }
};

// Highway's Max and Min treat NaN differently on each target, so `combine` compares and selects instead.
template <bool kLargest>
struct ExtremeFold : UnchangedTerms {
  static constexpr double kIdentity = (kLargest ? -1 : 1) * std::numeric_limits<double>::infinity();

  template <class V>
  static V combine(V a, V b) {
    const auto b_is_more_extreme = kLargest ? hn::Gt(b, a) : hn::Lt(b, a);
    return hn::IfThenElse(hn::Or(b_is_more_extreme, hn::IsNaN(b)), b, a);
  }

  template <class D>
  static hn::TFromD<D> of_lanes(D d, hn::Vec<D> v) {
    if (!hn::AllFalse(d, hn::IsNaN(v))) return std::numeric_limits<hn::TFromD<D>>::quiet_NaN();
    return hn::GetLane(kLargest ? hn::MaxOfLanes(d, v) : hn::MinOfLanes(d, v));
  }
};

using MaxFold = ExtremeFold</*kLargest=*/true>;
using MinFold = ExtremeFold</*kLargest=*/false>;

// The loops for one kind of fold.
//
// They load no partial vectors, whose zero lanes would be wrong for every fold but a sum. A row ends instead with a
// whole vector that overlaps the one before it, and a row shorter than a vector is folded one element at a time.
template <class Kind, class T>
struct Folder {
  using FullTag = hn::ScalableTag<T>;
  using OneLaneTag = hn::CappedTag<T, 1>;

  static int64_t lanes() { return static_cast<int64_t>(hn::Lanes(FullTag())); }
  static int64_t unrolled_width() { return kAccumulators * lanes(); }
  static int64_t longest_short_row() { return kTermsPerAccumulator * unrolled_width(); }

  template <class D>
  static hn::Vec<D> identity(D d) {
    return hn::Set(d, static_cast<T>(Kind::kIdentity));
  }

  template <class D>
  static HWY_INLINE hn::Vec<D> load_terms(D d, const T* in) {
    return Kind::term(hn::LoadU(d, in));
  }

  // Combines, in sequence, `count` vectors that start `stride` elements apart.
  template <class D>
  static HWY_INLINE hn::Vec<D> fold_vectors(D d, const T* in, int64_t count, int64_t stride) {
    auto total = identity(d);
    for (int64_t i = 0; i < count; ++i) total = Kind::combine(total, load_terms(d, in + i * stride));
    return total;
  }

  static HWY_INLINE T fold_scalars(const T* in, int64_t count, int64_t stride) {
    return hn::GetLane(fold_vectors(OneLaneTag(), in, count, stride));
  }

  // Folds a row of at least lanes() and at most longest_short_row() elements.
  static HWY_INLINE T short_row(const T* in, int64_t count) {
    const FullTag d;
    auto total = identity(d);
    int64_t i = 0;
    if (count >= unrolled_width()) {
      auto total1 = total;
      auto total2 = total;
      auto total3 = total;
      for (; i + unrolled_width() <= count; i += unrolled_width()) {
        total = Kind::combine(total, load_terms(d, in + i));
        total1 = Kind::combine(total1, load_terms(d, in + i + lanes()));
        total2 = Kind::combine(total2, load_terms(d, in + i + 2 * lanes()));
        total3 = Kind::combine(total3, load_terms(d, in + i + 3 * lanes()));
      }
      total = Kind::combine(Kind::combine(total, total1), Kind::combine(total2, total3));
    }

    for (; i + lanes() <= count; i += lanes()) total = Kind::combine(total, load_terms(d, in + i));
    if (i < count) {
      const auto already_counted = hn::FirstN(d, i + lanes() - count);
      total = Kind::combine(total, hn::IfThenElse(already_counted, identity(d), load_terms(d, in + count - lanes())));
    }
    return Kind::of_lanes(d, total);
  }

  static T long_row(const T* in, int64_t count) {
    if (count <= longest_short_row()) return short_row(in, count);
    const int64_t half = count / 2 / unrolled_width() * unrolled_width();
    const auto first_half = hn::Set(OneLaneTag(), long_row(in, half));
    const auto second_half = hn::Set(OneLaneTag(), long_row(in + half, count - half));
    return hn::GetLane(Kind::combine(first_half, second_half));
  }

  static void each_row(const T* in, int64_t rows, int64_t columns, T* out) {
    if (columns < lanes()) {
      for (int64_t r = 0; r < rows; ++r) out[r] = fold_scalars(in + r * columns, columns, /*stride=*/1);
    } else if (columns <= longest_short_row()) {
      for (int64_t r = 0; r < rows; ++r) out[r] = short_row(in + r * columns, columns);
    } else {
      for (int64_t r = 0; r < rows; ++r) out[r] = long_row(in + r * columns, columns);
    }
  }

  // Combines `values` into `totals`, element by element. By default the values are partial results; for elements of the
  // input, pass `Kind` as `Terms`. An overlapping last vector would combine some values twice, so the tail is scalar.
  template <class Terms = UnchangedTerms>
  static void combine_into(T* totals, const T* values, int64_t count) {
    int64_t i = 0;
    for (; i + lanes() <= count; i += lanes()) {
      const FullTag d;
      hn::StoreU(Kind::combine(hn::LoadU(d, totals + i), Terms::term(hn::LoadU(d, values + i))), d, totals + i);
    }
    for (; i < count; ++i) {
      const OneLaneTag d;
      totals[i] = hn::GetLane(Kind::combine(hn::Set(d, totals[i]), Terms::term(hn::Set(d, values[i]))));
    }
  }

  // Folds the columns of at most kTermsPerAccumulator rows.
  static void short_columns(const T* in, int64_t rows, int64_t columns, int64_t stride, T* out) {
    if (columns < lanes()) {
      for (int64_t j = 0; j < columns; ++j) out[j] = fold_scalars(in + j, rows, stride);
      return;
    }

    const FullTag d;
    int64_t j = 0;
    for (; j + unrolled_width() <= columns; j += unrolled_width()) {
      auto total0 = identity(d);
      auto total1 = total0;
      auto total2 = total0;
      auto total3 = total0;
      for (int64_t r = 0; r < rows; ++r) {
        const T* row = in + r * stride + j;
        total0 = Kind::combine(total0, load_terms(d, row));
        total1 = Kind::combine(total1, load_terms(d, row + lanes()));
        total2 = Kind::combine(total2, load_terms(d, row + 2 * lanes()));
        total3 = Kind::combine(total3, load_terms(d, row + 3 * lanes()));
      }
      hn::StoreU(total0, d, out + j);
      hn::StoreU(total1, d, out + j + lanes());
      hn::StoreU(total2, d, out + j + 2 * lanes());
      hn::StoreU(total3, d, out + j + 3 * lanes());
    }

    for (; j < columns; j += lanes()) {
      const int64_t start = std::min(j, columns - lanes());  // The last vector overlaps its neighbour.
      hn::StoreU(fold_vectors(d, in + start, rows, stride), d, out + start);
    }
  }

  static void long_columns(const T* in, int64_t rows, int64_t columns, int64_t stride, T* out) {
    if (rows <= kTermsPerAccumulator) {
      short_columns(in, rows, columns, stride, out);
      return;
    }
    const int64_t half = (rows / 2 + kTermsPerAccumulator - 1) / kTermsPerAccumulator * kTermsPerAccumulator;
    HWY_ALIGN T second_half[kFoldPanel];
    long_columns(in, half, columns, stride, out);
    long_columns(in + half * stride, rows - half, columns, stride, second_half);
    combine_into(out, second_half, columns);
  }

  // A contiguous matrix with few columns would leave lanes and accumulators idle. It is read as a wider matrix, in
  // which each row is a group of the original rows, and the results for the rows of a group are combined at the end.
  static void narrow_columns(const T* in, int64_t rows, int64_t columns, T* out) {
    constexpr int64_t kLeastGroups = 4;
    const int64_t largest_group = std::min(rows / kLeastGroups, kFoldPanel / columns);
    const auto group = static_cast<int64_t>(std::bit_floor<uint64_t>(largest_group));
    const int64_t width = group * columns;

    HWY_ALIGN T totals[kFoldPanel];
    long_columns(in, rows / group, width, width, totals);
    const T* leftover_rows = in + rows / group * width;
    combine_into<Kind>(totals, leftover_rows, rows % group * columns);

    for (int64_t half = width / 2; half >= columns; half /= 2) combine_into(totals, totals + half, half);
    std::copy_n(totals, columns, out);
  }

  static void each_column(const T* in, int64_t rows, int64_t columns, int64_t stride, T* out) {
    constexpr int64_t kLeastRowsToGroup = 16;
    const bool is_narrow = columns < 2 * unrolled_width() && columns % unrolled_width() != 0;
    if (stride == columns && is_narrow && rows >= kLeastRowsToGroup) {
      narrow_columns(in, rows, columns, out);
    } else {
      long_columns(in, rows, columns, stride, out);
    }
  }

  static constexpr Fold<T> kLoops = {.each_row = each_row, .each_column = each_column};
};

template <class T>
Fold<T> select_fold(Reducer reducer) {
  switch (reducer) {
    case Reducer::sum:
    case Reducer::mean:
      return Folder<SumFold, T>::kLoops;
    case Reducer::sum_of_squares:
      return Folder<SumOfSquaresFold, T>::kLoops;
    case Reducer::product:
      return Folder<ProductFold, T>::kLoops;
    case Reducer::max:
    case Reducer::any:
      return Folder<MaxFold, T>::kLoops;
    case Reducer::min:
    case Reducer::all:
      return Folder<MinFold, T>::kLoops;
  }
  __builtin_unreachable();
}

}  // namespace

Fold<float> float_fold(Reducer reducer) { return select_fold<float>(reducer); }
Fold<double> double_fold(Reducer reducer) { return select_fold<double>(reducer); }

}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

HWY_EXPORT(float_fold);
HWY_EXPORT(double_fold);

template <class T>
Fold<T> fold_for(Reducer reducer) {
  if constexpr (std::is_same_v<T, float>) {
    return HWY_DYNAMIC_DISPATCH(float_fold)(reducer);
  } else {
    static_assert(std::is_same_v<T, double>);
    return HWY_DYNAMIC_DISPATCH(double_fold)(reducer);
  }
}

template Fold<float> fold_for(Reducer);
template Fold<double> fold_for(Reducer);

}  // namespace tapeflow::kernels
#endif
