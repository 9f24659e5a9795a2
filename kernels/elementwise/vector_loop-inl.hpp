// Builds an elementwise Loop from a function of vectors. Include after <hwy/foreach_target.h>.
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
#include "kernels/simd/partial-inl.hpp"

/// Defines `name()` of elementwise.hpp, by dispatching to the function of that name in the best target's namespace.
#define TAPEFLOW_DISPATCH_LOOPS(name) \
  HWY_EXPORT(name);                   \
  const Loops& name() { return HWY_DYNAMIC_DISPATCH(name)(); }

/// The kCostlyLoops of a function template.
#define TAPEFLOW_COSTLY_LOOPS(function, cost) \
  kCostlyLoops<function<Floats>, function<Doubles>, function<OneFloat>, function<OneDouble>, cost>

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {

using Floats = hn::Vec<hn::ScalableTag<float>>;
using Doubles = hn::Vec<hn::ScalableTag<double>>;

using OneFloat = hn::Vec<hn::CappedTag<float, 1>>;
using OneDouble = hn::Vec<hn::CappedTag<double, 1>>;

/// One byte for each lane of `V`.
template <class V>
using Booleans = hn::Vec<hn::Rebind<uint8_t, hn::DFromV<V>>>;

/// Reads one input of a loop a vector at a time. For a repeated input, the row's one value is broadcast into `scratch`,
/// a vector's worth of memory, and read from there with a step of zero. One loop without branches thus serves every mix
/// of repeated and contiguous inputs. `scratch` may be null unless `start_row` is called for a repeated input.
template <class V>
class VectorReader {
  using D = hn::DFromV<V>;
  using T = hn::TFromV<V>;

 public:
  HWY_INLINE VectorReader(const LoopInput& input, void* scratch)
      : row_(static_cast<const T*>(input.data)),
        row_stride_(input.row_stride),
        step_(input.repeated ? 0 : kLanesOf<D>),
        scratch_(static_cast<T*>(scratch)) {}

  /// The first value of the row, in every lane.
  HWY_INLINE V first_value() const { return hn::Set(D(), *row_); }

  /// A whole row that is shorter than a vector.
  HWY_INLINE V narrow_row(int64_t columns) const {
    return step_ == 0 ? first_value() : load_overlapping(D(), row_, columns);
  }

  /// Points `next` at the start of the row, and returns the vector at `column`.
  HWY_INLINE V start_row(int64_t column) {
    next_ = row_;
    if (HWY_LIKELY(step_ != 0)) return hn::LoadU(D(), row_ + column);
    hn::StoreU(first_value(), D(), scratch_);
    next_ = scratch_;
    return first_value();
  }

  HWY_INLINE V next() {
    const V values = hn::LoadU(D(), next_);
    next_ += step_;
    return values;
  }

  HWY_INLINE void end_row() { row_ += row_stride_; }

 private:
  const T* row_;
  int64_t row_stride_;
  int64_t step_;
  T* scratch_;
  const T* next_ = nullptr;
};

/// `run` is the Loop of `function`. A row is called narrow if it is shorter than a vector, and wide otherwise.
template <auto function, class Signature = decltype(function)>
struct VectorLoop;

template <auto function, class Out, class... In>
struct VectorLoop<function, Out (*)(In...)> {
  using D = hn::DFromV<Out>;
  using T = hn::TFromV<Out>;
  static constexpr int64_t kLanes = kLanesOf<D>;

  static void run(const LoopInput* inputs, void* out, int64_t out_stride, int64_t rows, int64_t columns) {
    choose_path(std::index_sequence_for<In...>(), inputs, static_cast<T*>(out), out_stride, rows, columns);
  }

 private:
  // A scalar, or a single row with no repeated input, is computed right here. The set-up of the general paths takes
  // longer than a small tensor's arithmetic.
  template <size_t... kInput>
  static HWY_INLINE void choose_path(std::index_sequence<kInput...> indices, const LoopInput* inputs, T* out,
                                     int64_t out_stride, int64_t rows, int64_t columns) {
    if (rows == 1 && columns == 1) {
      *out = hn::GetLane(function(VectorReader<In>(inputs[kInput], nullptr).first_value()...));
    } else if (columns < kLanes) {
      if (columns > 0) run_narrow(indices, inputs, out, out_stride, rows, columns);
    } else if (sizeof...(In) > 1 && rows == 1 && !(inputs[kInput].repeated || ...)) {
      wide_rows(out, /*out_stride=*/0, /*rows=*/1, columns, VectorReader<In>(single_row(inputs[kInput]), nullptr)...);
    } else {
      run_wide(indices, inputs, out, out_stride, rows, columns);
    }
  }

  // Restates an input with constants, which the compiler can fold into the loop.
  static HWY_INLINE LoopInput single_row(const LoopInput& input) {
    return {.data = input.data, .row_stride = 0, .repeated = false};
  }

  template <size_t... kInput>
  static HWY_NOINLINE void run_wide(std::index_sequence<kInput...> /*indices*/, const LoopInput* inputs, T* out,
                                    int64_t out_stride, int64_t rows, int64_t columns) {
    static_assert(((sizeof(In) <= sizeof(Doubles)) && ...), "an input's vector does not fit in its scratch memory");
    HWY_ALIGN std::byte scratch[sizeof...(In)][sizeof(Doubles)];
    wide_rows(out, out_stride, rows, columns, VectorReader<In>(inputs[kInput], scratch[kInput])...);
  }

  template <size_t... kInput>
  static HWY_NOINLINE void run_narrow(std::index_sequence<kInput...> /*indices*/, const LoopInput* inputs, T* out,
                                      int64_t out_stride, int64_t rows, int64_t columns) {
    narrow_rows(out, out_stride, rows, columns, VectorReader<In>(inputs[kInput], nullptr)...);
  }

  // A row ends with a whole vector, which may overlap the one before it. That last vector is computed first, because
  // `out` may be the memory of an input, which the other stores overwrite.
  static HWY_INLINE void wide_rows(T* out, int64_t out_stride, int64_t rows, int64_t columns, VectorReader<In>... in) {
    for (; rows > 0; --rows) {
      T* const last = out + columns - kLanes;
      const Out last_values = function(in.start_row(columns - kLanes)...);
      for (T* to = out; to < last; to += kLanes) hn::StoreU(function(in.next()...), D(), to);
      hn::StoreU(last_values, D(), last);
      (in.end_row(), ...);
      out += out_stride;
    }
  }

  static HWY_INLINE void narrow_rows(T* out, int64_t out_stride, int64_t rows, int64_t columns,
                                     VectorReader<In>... in) {
    for (; rows > 0; --rows) {
      store_overlapping(function(in.narrow_row(columns)...), D(), out, columns);
      (in.end_row(), ...);
      out += out_stride;
    }
  }
};

template <auto function>
inline constexpr Loop vector_loop = VectorLoop<function>::run;

/// The float32 and float64 loops of a function, given its forms for `Floats` and for `Doubles`.
template <auto for_floats, auto for_doubles, int kCost = 1>
inline constexpr Loops kVectorLoops = {
    .float32 = vector_loop<for_floats>, .float64 = vector_loop<for_doubles>, .cost = kCost};

template <auto function, class V>
hn::TFromV<V> of_single(hn::TFromV<V> x) {
  return hn::GetLane(function(hn::Set(hn::DFromV<V>(), x)));
}

/// kVectorLoops for a costly function of one operand, with its versions for a single number.
template <auto for_floats, auto for_doubles, auto for_one_float, auto for_one_double, int kCost>
inline constexpr Loops kCostlyLoops = {.float32 = vector_loop<for_floats>,
                                       .float64 = vector_loop<for_doubles>,
                                       .cost = kCost,
                                       .single_float32 = of_single<for_one_float, OneFloat>,
                                       .single_float64 = of_single<for_one_double, OneDouble>};

/// kVectorLoops, plus scalar loops of `Integer::apply` for the integer types.
template <auto for_floats, auto for_doubles, class Integer>
inline constexpr Loops kNumericLoops = with_integers<Integer>(kVectorLoops<for_floats, for_doubles>);

/// The loops of a function that has vector code for float32, and scalar code for float64.
template <auto for_floats, auto for_one_double, int kCost>
inline constexpr Loops kFloat32VectorLoops = {
    .float32 = vector_loop<for_floats>, .float64 = scalar_loop<for_one_double>, .cost = kCost};

}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
