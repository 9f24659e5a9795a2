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

// How many terms one accumulator takes in a row. Rounding error grows with this, and only slowly with the whole length.
constexpr int64_t kRun = 32;

struct TakesTermsAsTheyAre {
  template <class V>
  static V term(V input) {
    return input;
  }
};

struct Sum : TakesTermsAsTheyAre {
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

struct SumOfSquares : Sum {
  template <class V>
  static V term(V input) {
    return hn::Mul(input, input);
  }
};

struct Product : TakesTermsAsTheyAre {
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

// Highway's Max and Min treat NaN differently on each target, so these compare and select.
template <bool kLargest>
struct Extreme : TakesTermsAsTheyAre {
  static constexpr double kIdentity = (kLargest ? -1 : 1) * std::numeric_limits<double>::infinity();
  template <class V>
  static V combine(V a, V b) {
    return hn::IfThenElse(hn::Or(kLargest ? hn::Gt(b, a) : hn::Lt(b, a), hn::IsNaN(b)), b, a);
  }
  template <class D>
  static hn::TFromD<D> of_lanes(D d, hn::Vec<D> v) {
    if (!hn::AllFalse(d, hn::IsNaN(v))) return std::numeric_limits<hn::TFromD<D>>::quiet_NaN();
    return hn::GetLane(kLargest ? hn::MaxOfLanes(d, v) : hn::MinOfLanes(d, v));
  }
};

template <class Op, class T>
struct Folder {
  using Wide = hn::ScalableTag<T>;
  using Single = hn::CappedTag<T, 1>;

  static int64_t lanes() { return static_cast<int64_t>(hn::Lanes(Wide())); }

  template <class D>
  static hn::Vec<D> identity(D d) {
    return hn::Set(d, static_cast<T>(Op::kIdentity));
  }

  template <class D>
  static HWY_INLINE hn::Vec<D> load_terms(D d, const T* in) {
    return Op::term(hn::LoadU(d, in));
  }

  // Combines `count` vectors that start `stride` elements apart.
  template <class D>
  static HWY_INLINE hn::Vec<D> run(D d, const T* in, int64_t count, int64_t stride) {
    auto total = identity(d);
    for (int64_t i = 0; i < count; ++i) total = Op::combine(total, load_terms(d, in + i * stride));
    return total;
  }

  // Needs a whole vector before `in + count`, since the last one reaches back.
  static HWY_INLINE T short_row(const T* in, int64_t count) {
    const Wide d;
    const int64_t n = lanes();
    auto a = identity(d);
    int64_t i = 0;
    if (count >= 4 * n) {
      auto b = a, c = a, e = a;
      for (; i + 4 * n <= count; i += 4 * n) {
        a = Op::combine(a, load_terms(d, in + i));
        b = Op::combine(b, load_terms(d, in + i + n));
        c = Op::combine(c, load_terms(d, in + i + 2 * n));
        e = Op::combine(e, load_terms(d, in + i + 3 * n));
      }
      a = Op::combine(Op::combine(a, b), Op::combine(c, e));
    }
    for (; i + n <= count; i += n) a = Op::combine(a, load_terms(d, in + i));
    if (i < count) {
      const auto already_counted = hn::FirstN(d, i + n - count);
      a = Op::combine(a, hn::IfThenElse(already_counted, identity(d), load_terms(d, in + count - n)));
    }
    return Op::of_lanes(d, a);
  }

  static T long_row(const T* in, int64_t count) {
    const int64_t step = 4 * lanes();
    if (count <= kRun * step) return short_row(in, count);
    const int64_t half = count / 2 / step * step;
    const auto first = hn::Set(Single(), long_row(in, half));
    return hn::GetLane(Op::combine(first, hn::Set(Single(), long_row(in + half, count - half))));
  }

  static void each_row(const T* in, int64_t rows, int64_t columns, T* out) {
    if (columns < lanes()) {
      for (int64_t r = 0; r < rows; ++r) out[r] = hn::GetLane(run(Single(), in + r * columns, columns, 1));
    } else if (columns <= kRun * 4 * lanes()) {
      for (int64_t r = 0; r < rows; ++r) out[r] = short_row(in + r * columns, columns);
    } else {
      for (int64_t r = 0; r < rows; ++r) out[r] = long_row(in + r * columns, columns);
    }
  }

  // Takes in partial results, or with `Source` = Op elements of the input.
  template <class Source = TakesTermsAsTheyAre>
  static void absorb(T* totals, const T* terms, int64_t count) {
    const Wide d;
    const Single d1;
    int64_t i = 0;
    for (; i + lanes() <= count; i += lanes()) {
      hn::StoreU(Op::combine(hn::LoadU(d, totals + i), Source::term(hn::LoadU(d, terms + i))), d, totals + i);
    }
    for (; i < count; ++i) {
      totals[i] = hn::GetLane(Op::combine(hn::Set(d1, totals[i]), Source::term(hn::Set(d1, terms[i]))));
    }
  }

  static void short_columns(const T* in, int64_t rows, int64_t columns, int64_t stride, T* out) {
    const Wide d;
    const int64_t n = lanes();
    if (columns < n) {
      for (int64_t j = 0; j < columns; ++j) out[j] = hn::GetLane(run(Single(), in + j, rows, stride));
      return;
    }
    int64_t j = 0;
    for (; j + 4 * n <= columns; j += 4 * n) {
      auto a = identity(d), b = a, c = a, e = a;
      for (int64_t r = 0; r < rows; ++r) {
        const T* row = in + r * stride + j;
        a = Op::combine(a, load_terms(d, row));
        b = Op::combine(b, load_terms(d, row + n));
        c = Op::combine(c, load_terms(d, row + 2 * n));
        e = Op::combine(e, load_terms(d, row + 3 * n));
      }
      hn::StoreU(a, d, out + j);
      hn::StoreU(b, d, out + j + n);
      hn::StoreU(c, d, out + j + 2 * n);
      hn::StoreU(e, d, out + j + 3 * n);
    }
    for (; j < columns; j += n) {
      const int64_t start = std::min(j, columns - n);  // The last vector overlaps its neighbour.
      hn::StoreU(run(d, in + start, rows, stride), d, out + start);
    }
  }

  static void long_columns(const T* in, int64_t rows, int64_t columns, int64_t stride, T* out) {
    if (rows <= kRun) return short_columns(in, rows, columns, stride, out);
    const int64_t half = (rows / 2 + kRun - 1) / kRun * kRun;
    HWY_ALIGN T rest[kFoldPanel];
    long_columns(in, half, columns, stride, out);
    long_columns(in + half * stride, rows - half, columns, stride, rest);
    absorb(out, rest, columns);
  }

  // A narrow matrix would leave lanes and adders idle, so `group` of its rows are read as one and folded at the end.
  static void each_column(const T* in, int64_t rows, int64_t columns, int64_t stride, T* out) {
    const bool narrow = stride == columns && columns < 8 * lanes() && columns % (4 * lanes()) != 0 && rows >= 16;
    if (!narrow) return long_columns(in, rows, columns, stride, out);
    const auto group = static_cast<int64_t>(std::bit_floor<uint64_t>(std::min(rows / 4, kFoldPanel / columns)));
    const int64_t width = group * columns;
    HWY_ALIGN T totals[kFoldPanel];
    long_columns(in, rows / group, width, width, totals);
    const T* leftover = in + rows / group * width;
    absorb<Op>(totals, leftover, rows % group * columns);
    for (int64_t half = width / 2; half >= columns; half /= 2) absorb(totals, totals + half, half);
    std::copy_n(totals, columns, out);
  }

  static constexpr Fold<T> kLoops{each_row, each_column};
};

template <class T>
Fold<T> select_fold(Reducer reducer) {
  if (reducer == Reducer::sum || reducer == Reducer::mean) return Folder<Sum, T>::kLoops;
  if (reducer == Reducer::sum_of_squares) return Folder<SumOfSquares, T>::kLoops;
  if (reducer == Reducer::product) return Folder<Product, T>::kLoops;
  if (reducer == Reducer::max || reducer == Reducer::any) return Folder<Extreme<true>, T>::kLoops;
  return Folder<Extreme<false>, T>::kLoops;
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
    return HWY_DYNAMIC_DISPATCH(double_fold)(reducer);
  }
}

template Fold<float> fold_for(Reducer);
template Fold<double> fold_for(Reducer);

}  // namespace tapeflow::kernels
#endif
