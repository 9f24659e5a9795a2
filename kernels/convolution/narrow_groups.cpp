#include "kernels/convolution/narrow_groups.hpp"

#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution/narrow_groups.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/for_each_vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

// For each member of a group, that member's lane in the group of each lane. It is a constant, because GCC would
// otherwise compute it again in the innermost loop.
template <class T, int kWidth, int kLanes>
constexpr auto kSourceLanes = [] {
  std::array<std::array<hwy::MakeSigned<T>, kLanes>, kWidth> table = {};
  for (int member = 0; member < kWidth; ++member) {
    for (int lane = 0; lane < kLanes; ++lane) table[member][lane] = lane - lane % kWidth + member;
  }
  return table;
}();

// Gives each lane the value of lane `member` of its group.
template <class T, int kWidth>
HWY_INLINE VectorOf<T> spread(VectorOf<T> values, int member) {
  constexpr int kLanes = VectorSlice<T>::kLanes;
  return hn::TableLookupLanes(
      values, hn::SetTableIndices(hn::ScalableTag<T>(), kSourceLanes<T, kWidth, kLanes>[member].data()));
}

// Computes `kWindows` consecutive windows, from the run's i-th on. Their independent sums hide the latency of the
// multiply-adds.
template <class T, int kWidth, int kWindows>
HWY_INLINE void sum_windows(const WindowRun& run, VectorSlice<T> at, int64_t i, const T* images, const T* weights,
                            T* outputs) {
  VectorOf<T> sums[kWindows];
#pragma GCC unroll 8
  for (int j = 0; j < kWindows; ++j) sums[j] = splat(T{0});
  for (int64_t t = 0; t < run.taps; ++t) {
    const T* input = images + run.input + i * run.input_stride + run.offsets[t];
    const T* tap_weights = weights + run.indices[t] * kWidth * run.channels;
#pragma GCC unroll 8
    for (int j = 0; j < kWindows; ++j) {
      const auto values = at.load(input + j * run.input_stride);
#pragma GCC unroll 8
      for (int c = 0; c < kWidth; ++c) {
        sums[j] = hn::MulAdd(spread<T, kWidth>(values, c), at.load(tap_weights + c * run.channels), sums[j]);
      }
    }
  }
#pragma GCC unroll 8
  for (int j = 0; j < kWindows; ++j) at.store(sums[j], outputs + (run.first + i + j) * run.channels);
}

// The loops take a copy of the run, since the compiler must assume that a vector store changes the original.
template <class T, int kWidth>
HWY_FLATTEN void weighted_sum(const WindowRun& given, const T* images, const T* weights, T* outputs) {
  constexpr int kWindowsAtOnce = 4;
  const WindowRun run = given;
  int64_t i = 0;
  for (; i + kWindowsAtOnce <= run.count; i += kWindowsAtOnce) {
    for_each_vector<T>(0, run.channels, [&](VectorSlice<T> at) HWY_ATTR {
      sum_windows<T, kWidth, kWindowsAtOnce>(run, at, i, images, weights, outputs);
    });
  }
  for (; i < run.count; ++i) {
    for_each_vector<T>(0, run.channels, [&](VectorSlice<T> at) HWY_ATTR {
      sum_windows<T, kWidth, 1>(run, at, i, images, weights, outputs);
    });
  }
}

template <class T, int kWidth>
HWY_FLATTEN void scatter_weighted(const WindowRun& given, const T* outputs, const T* weights, T* images) {
  const WindowRun run = given;
  for (int64_t i = 0; i < run.count; ++i) {
    for_each_vector<T>(0, run.channels, [&](VectorSlice<T> at) HWY_ATTR {
      const auto values = at.load(outputs + (run.first + i) * run.channels);
      VectorOf<T> of_filter[kWidth];
#pragma GCC unroll 8
      for (int f = 0; f < kWidth; ++f) of_filter[f] = spread<T, kWidth>(values, f);

      for (int64_t t = 0; t < run.taps; ++t) {
        T* const pixel = images + run.input + i * run.input_stride + run.offsets[t];
        const T* tap_weights = weights + run.indices[t] * kWidth * run.channels;
        auto sum = at.load(pixel);
#pragma GCC unroll 8
        for (int f = 0; f < kWidth; ++f) sum = hn::MulAdd(of_filter[f], at.load(tap_weights + f * run.channels), sum);
        at.store(sum, pixel);
      }
    });
  }
}

template <class T, int kWidth>
HWY_FLATTEN void add_to_weights(const WindowRun& given, const T* images, const T* outputs, T* weights) {
  const WindowRun run = given;
  for_each_vector<T>(0, run.channels, [&](VectorSlice<T> at) HWY_ATTR {
    for (int64_t t = 0; t < run.taps; ++t) {
      VectorOf<T> sums[kWidth];
#pragma GCC unroll 8
      for (int c = 0; c < kWidth; ++c) sums[c] = splat(T{0});
      for (int64_t i = 0; i < run.count; ++i) {
        const auto values = at.load(images + run.input + i * run.input_stride + run.offsets[t]);
        const auto upstream = at.load(outputs + (run.first + i) * run.channels);
#pragma GCC unroll 8
        for (int c = 0; c < kWidth; ++c) sums[c] = hn::MulAdd(spread<T, kWidth>(values, c), upstream, sums[c]);
      }
#pragma GCC unroll 8
      for (int c = 0; c < kWidth; ++c) {
        T* const row = weights + (run.indices[t] * kWidth + c) * run.channels;
        at.store(hn::Add(at.load(row), sums[c]), row);
      }
    }
  });
}

template <class T, int kWidth = 2>
const NarrowGroupLoops<T>* find_loops(int64_t width) {
  if constexpr (kWidth < VectorSlice<T>::kLanes) {
    static constexpr NarrowGroupLoops<T> kLoops = {.weighted_sum = weighted_sum<T, kWidth>,
                                                   .scatter_weighted = scatter_weighted<T, kWidth>,
                                                   .add_to_weights = add_to_weights<T, kWidth>};
    return width == kWidth ? &kLoops : find_loops<T, 2 * kWidth>(width);
  } else {
    return nullptr;
  }
}

const NarrowGroupLoops<float>* float_narrow_group_loops(int64_t width) { return find_loops<float>(width); }
const NarrowGroupLoops<double>* double_narrow_group_loops(int64_t width) { return find_loops<double>(width); }

}  // namespace
}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

HWY_EXPORT(float_narrow_group_loops);
HWY_EXPORT(double_narrow_group_loops);

template <>
const NarrowGroupLoops<float>* narrow_group_loops(int64_t width) {
  return HWY_DYNAMIC_DISPATCH(float_narrow_group_loops)(width);
}

template <>
const NarrowGroupLoops<double>* narrow_group_loops(int64_t width) {
  return HWY_DYNAMIC_DISPATCH(double_narrow_group_loops)(width);
}

}  // namespace tapeflow::kernels
#endif
