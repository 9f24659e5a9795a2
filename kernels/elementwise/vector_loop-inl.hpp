// Makes a Loop of a function of vectors. Include after <hwy/foreach_target.h>.
#if defined(TAPEFLOW_KERNELS_VECTOR_LOOP_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEFLOW_KERNELS_VECTOR_LOOP_INL
#undef TAPEFLOW_KERNELS_VECTOR_LOOP_INL
#else
#define TAPEFLOW_KERNELS_VECTOR_LOOP_INL
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <utility>

#include "kernels/elementwise/loop.hpp"
#include "kernels/elementwise/scalar_loop.hpp"

/// Defines `name()` of elementwise.hpp as the function of that name in the current target's namespace.
#define TAPEFLOW_DISPATCH_LOOPS(name) \
  HWY_EXPORT(name);                   \
  const Loops& name() { return HWY_DYNAMIC_DISPATCH(name)(); }

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::Vec<hn::ScalableTag<float>>;
using Doubles = hn::Vec<hn::ScalableTag<double>>;

/// One byte for each lane of `V`.
template <class V>
using Booleans = hn::Vec<hn::Rebind<uint8_t, hn::DFromV<V>>>;

// Rows shorter than a vector move as two overlapping halves, or quarters and so on. That stays in bounds, puts only
// real values in the lanes, and avoids masked stores, which take some 40 operations on Zen 3.
template <class D>
HWY_INLINE hn::Vec<D> load_few(D d, const hn::TFromD<D>* from, [[maybe_unused]] int64_t count) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (constexpr int64_t kHalf = hn::MaxLanes(D()) / 2; kHalf > 1) {
    const hn::Half<D> half;
    if (count >= kHalf) return hn::Combine(d, hn::LoadU(half, from + count - kHalf), hn::LoadU(half, from));
    const auto lower = load_few(half, from, count);
    return hn::Combine(d, lower, lower);
  }
#endif
  return hn::Set(d, *from);
}

template <class D>
HWY_INLINE void store_few(hn::Vec<D> values, D /*d*/, hn::TFromD<D>* to, [[maybe_unused]] int64_t count) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (constexpr int64_t kHalf = hn::MaxLanes(D()) / 2; kHalf > 1) {
    const hn::Half<D> half;
    if (count < kHalf) return store_few(hn::LowerHalf(half, values), half, to, count);
    hn::StoreU(hn::UpperHalf(half, values), half, to + count - kHalf);
    return hn::StoreU(hn::LowerHalf(half, values), half, to);
  }
#endif
  *to = hn::GetLane(values);
}

/// Reads one input a vector at a time. A repeated value is spread over `scratch` and read from there with a step of
/// zero, so one loop without branches serves every mix of repeated and plain inputs.
template <class V>
class VectorReader {
  using D = hn::DFromV<V>;
  using T = hn::TFromV<V>;

 public:
  HWY_INLINE VectorReader(const LoopInput& input, void* scratch)
      : row_(static_cast<const T*>(input.data)),
        row_stride_(input.row_stride),
        step_(input.repeated ? 0 : hn::MaxLanes(D())),
        scratch_(static_cast<T*>(scratch)) {}

  HWY_INLINE V first_value() const { return hn::Set(D(), *row_); }
  HWY_INLINE V few(int64_t count) const { return step_ == 0 ? first_value() : load_few(D(), row_, count); }

  /// Starts the row for `next`, and returns the vector at `column`.
  HWY_INLINE V start_row(int64_t column) {
    next_ = row_;
    if (HWY_LIKELY(step_ != 0)) return hn::LoadU(D(), row_ + column);
    hn::StoreU(first_value(), D(), scratch_);
    next_ = scratch_;
    return first_value();
  }

  HWY_INLINE V next() { return hn::LoadU(D(), std::exchange(next_, next_ + step_)); }
  HWY_INLINE void end_row() { row_ += row_stride_; }

 private:
  const T* row_;
  int64_t row_stride_;
  int64_t step_;
  T* scratch_;
  const T* next_ = nullptr;
};

template <auto function, class Signature = decltype(function)>
struct VectorLoop;

template <auto function, class Out, class... In>
struct VectorLoop<function, Out (*)(In...)> {
  using D = hn::DFromV<Out>;
  using T = hn::TFromV<Out>;
  using Inputs = std::index_sequence_for<In...>;
  static constexpr int64_t kLanes = hn::MaxLanes(D());

  static void run(const LoopInput* inputs, void* out, int64_t out_stride, int64_t rows, int64_t columns) {
    choose_path(Inputs(), inputs, static_cast<T*>(out), out_stride, rows, columns);
  }

 private:
  // Scalars and single plain rows skip the general set-up, which takes longer than a small tensor's arithmetic.
  template <size_t... kInput>
  static HWY_INLINE void choose_path(std::index_sequence<kInput...> each, const LoopInput* inputs, T* out,
                                     int64_t out_stride, int64_t rows, int64_t columns) {
    if (rows == 1 && columns == 1) {
      *out = hn::GetLane(function(VectorReader<In>(inputs[kInput], nullptr).first_value()...));
    } else if (columns < kLanes) {
      if (columns > 0) run_narrow(each, inputs, out, out_stride, rows, columns);
    } else if (sizeof...(In) > 1 && rows == 1 && !(inputs[kInput].repeated || ...)) {
      wide_rows(out, 0, 1, columns, VectorReader<In>({inputs[kInput].data, 0, false}, nullptr)...);
    } else {
      run_wide(each, inputs, out, out_stride, rows, columns);
    }
  }

  template <size_t... kInput>
  static HWY_NOINLINE void run_wide(std::index_sequence<kInput...> /*inputs*/, const LoopInput* inputs, T* out,
                                    int64_t out_stride, int64_t rows, int64_t columns) {
    HWY_ALIGN std::byte scratch[sizeof...(In)][sizeof(Doubles)];
    wide_rows(out, out_stride, rows, columns, VectorReader<In>(inputs[kInput], scratch[kInput])...);
  }

  template <size_t... kInput>
  static HWY_NOINLINE void run_narrow(std::index_sequence<kInput...> /*inputs*/, const LoopInput* inputs, T* out,
                                      int64_t out_stride, int64_t rows, int64_t columns) {
    narrow_rows(out, out_stride, rows, columns, VectorReader<In>(inputs[kInput], nullptr)...);
  }

  // A row ends with a whole vector that overlaps the one before. It is computed first, as `out` may be an input.
  static HWY_INLINE void wide_rows(T* out, int64_t out_stride, int64_t rows, int64_t columns, VectorReader<In>... in) {
    for (; rows > 0; --rows, out += out_stride) {
      T* const last = out + columns - kLanes;
      const Out last_values = function(in.start_row(columns - kLanes)...);
      for (T* to = out; to < last; to += kLanes) hn::StoreU(function(in.next()...), D(), to);
      hn::StoreU(last_values, D(), last);
      (in.end_row(), ...);
    }
  }

  static HWY_INLINE void narrow_rows(T* out, int64_t out_stride, int64_t rows, int64_t columns,
                                     VectorReader<In>... in) {
    for (; rows > 0; --rows, out += out_stride) {
      store_few(function(in.few(columns)...), D(), out, columns);
      (in.end_row(), ...);
    }
  }
};

template <auto function>
inline constexpr Loop vector_loop = VectorLoop<function>::run;

/// The floating loops of a function, given its forms for `Floats` and for `Doubles`.
template <auto for_floats, auto for_doubles, int kCost = 1>
inline constexpr Loops kVectorLoops = {
    .float32 = vector_loop<for_floats>, .float64 = vector_loop<for_doubles>, .cost = kCost};

/// Those, and scalar loops of `Integer::apply` for the integer types.
template <auto for_floats, auto for_doubles, class Integer>
inline constexpr Loops kNumericLoops = with_integers<Integer>(kVectorLoops<for_floats, for_doubles>);

/// The loops of a function that has vector code for float32 alone.
template <auto for_floats, auto for_one_double, int kCost>
inline constexpr Loops kFloat32VectorLoops = {
    .float32 = vector_loop<for_floats>, .float64 = scalar_loop<for_one_double>, .cost = kCost};

}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
