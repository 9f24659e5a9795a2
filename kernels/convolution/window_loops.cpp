#include "kernels/convolution/window_loops.hpp"

#include <type_traits>

#include "kernels/simd/prefetch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution/window_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// A vector's worth of one window's channels.
template <class D>
struct Channels {
  using T = hn::TFromD<D>;
  static constexpr D d = {};

  int64_t window;  // Within the run.
  int64_t first;
  int64_t input, output;  // Where the first lies in the images, at the window's first tap, and in the outputs.

  static HWY_INLINE hn::Vec<D> load(const T* from) { return hn::LoadU(d, from); }
  static HWY_INLINE hn::Vec<D> load_prefetching(const T* from) {
    prefetch_ahead(from);
    return load(from);
  }
  static HWY_INLINE void store(hn::Vec<D> value, T* to) { hn::StoreU(value, d, to); }
  static HWY_INLINE void add(hn::Vec<D> value, T* to) { store(hn::Add(load(to), value), to); }
};

// Channels that are left over go to narrower vectors. Masks would do, but a load waits long for a masked store that it
// overlaps, which with few channels is every one.
template <class T, size_t kLanes, class Body>
HWY_INLINE void for_channels_from(int64_t first, int64_t channels, int64_t window, int64_t input, int64_t output,
                                  const Body& body) {
  for (; first + int64_t{kLanes} <= channels; first += kLanes) {
    body(Channels<hn::CappedTag<T, kLanes>>{window, first, input + first, output + first});
  }
  if constexpr (kLanes > 1) {
    constexpr size_t kNarrower = kLanes > 4 ? kLanes / 2 : 1;
    if (first < channels) for_channels_from<T, kNarrower>(first, channels, window, input, output, body);
  }
}

template <class T, class Body>
HWY_INLINE void for_each_vector(const WindowRun& run, const Body& body) {
  const int64_t count = run.count, channels = run.channels, input_step = run.input_step;
  int64_t input = run.input, output = run.first * channels;
  for (int64_t window = 0; window < count; ++window, input += input_step, output += channels) {
    for_channels_from<T, hn::MaxLanes(hn::ScalableTag<T>())>(0, channels, window, input, output, body);
  }
}

// For loops that go through the run's windows themselves.
template <class T, class Body>
HWY_INLINE void for_each_vector_of_first(const WindowRun& run, const Body& body) {
  for_channels_from<T, hn::MaxLanes(hn::ScalableTag<T>())>(0, run.channels, 0, run.input, run.first * run.channels,
                                                           body);
}

// The offsets of a run's taps. The four of the usual 2 by 2 pool are copied, so that they stay in registers.
struct AnyTaps {
  int64_t count;
  const int64_t* offsets;
};
struct FourTaps {
  static constexpr int64_t count = 4;
  int64_t offsets[4];
};

template <class Body>
HWY_INLINE void with_taps(const WindowRun& run, const Body& body) {
  if (run.taps == FourTaps::count) return body(FourTaps{{0, run.offsets[1], run.offsets[2], run.offsets[3]}});
  body(AnyTaps{run.taps, run.offsets});
}

// The earlier value wins a tie, and a NaN beats every number.
template <class V>
HWY_INLINE auto beats(V later, V best) {
  return hn::AndNot(hn::Le(later, best), hn::Eq(best, best));
}

template <class T>
HWY_FLATTEN void max(const WindowRun& run, const T* images, T* outputs) {
  with_taps(run, [=](const auto taps) HWY_ATTR {
    for_each_vector<T>(run, [=](const auto at) HWY_ATTR {
      auto best = at.load_prefetching(images + at.input);
#pragma GCC unroll 4
      for (int64_t t = 1; t < taps.count; ++t) {
        const auto value = at.load_prefetching(images + at.input + taps.offsets[t]);
        best = hn::IfThenElse(beats(value, best), value, best);
      }
      at.store(best, outputs + at.output);
    });
  });
}

template <class T>
HWY_FLATTEN void scatter_to_max(const WindowRun& run, const T* keys, const T* outputs, T* images, bool overwrite) {
  with_taps(run, [=](const auto taps) HWY_ATTR {
    for_each_vector<T>(run, [=](const auto at) HWY_ATTR {
      using Index = hwy::MakeSigned<T>;
      const hn::Rebind<Index, std::remove_const_t<decltype(at.d)>> indices;
      auto best = at.load_prefetching(keys + at.input);
      auto winner = hn::Zero(indices);
#pragma GCC unroll 4
      for (int64_t t = 1; t < taps.count; ++t) {
        const auto key = at.load_prefetching(keys + at.input + taps.offsets[t]);
        const auto wins = beats(key, best);
        best = hn::IfThenElse(wins, key, best);
        winner = hn::IfThenElse(hn::RebindMask(indices, wins), hn::Set(indices, static_cast<Index>(t)), winner);
      }
      const auto value = at.load(outputs + at.output);
#pragma GCC unroll 4
      for (int64_t t = 0; t < taps.count; ++t) {
        const auto won = hn::RebindMask(at.d, hn::Eq(winner, hn::Set(indices, static_cast<Index>(t))));
        T* const to = images + at.input + taps.offsets[t];
        prefetch_ahead(to);
        const auto share = hn::IfThenElseZero(won, value);
        at.store(overwrite ? share : hn::Add(at.load(to), share), to);
      }
    });
  });
}

template <class T>
HWY_FLATTEN void gather_at_max(const WindowRun& run, const T* keys, const T* images, T* outputs) {
  for_each_vector<T>(run, [=](const auto at) HWY_ATTR {
    auto best = at.load(keys + at.input);
    auto value = at.load(images + at.input);
    for (int64_t t = 1; t < run.taps; ++t) {
      const auto key = at.load(keys + at.input + run.offsets[t]);
      const auto wins = beats(key, best);
      best = hn::IfThenElse(wins, key, best);
      value = hn::IfThenElse(wins, at.load(images + at.input + run.offsets[t]), value);
    }
    at.store(value, outputs + at.output);
  });
}

template <class T>
HWY_FLATTEN void average(const WindowRun& run, const T* images, T* outputs) {
  for_each_vector<T>(run, [=](const auto at) HWY_ATTR {
    auto sum = hn::Zero(at.d);
    for (int64_t t = 0; t < run.taps; ++t) sum = hn::Add(sum, at.load(images + at.input + run.offsets[t]));
    at.store(hn::Div(sum, hn::Set(at.d, static_cast<T>(run.taps))), outputs + at.output);
  });
}

template <class T>
HWY_FLATTEN void scatter_evenly(const WindowRun& run, const T* outputs, T* images) {
  for_each_vector<T>(run, [=](const auto at) HWY_ATTR {
    const auto share = hn::Div(at.load(outputs + at.output), hn::Set(at.d, static_cast<T>(run.taps)));
    for (int64_t t = 0; t < run.taps; ++t) at.add(share, images + at.input + run.offsets[t]);
  });
}

// `kWindows` neighbours, from the run's i-th on, share each weight and hide each other's latency.
template <int kWindows, class At, class T>
HWY_INLINE void weigh_windows(const WindowRun& run, const At& at, int64_t i, const T* images, const T* weights,
                              T* outputs) {
  decltype(at.load(images)) sums[kWindows];
#pragma GCC unroll 4
  for (int j = 0; j < kWindows; ++j) sums[j] = hn::Zero(at.d);
  for (int64_t t = 0; t < run.taps; ++t) {
    const auto weight = at.load(weights + run.indices[t] * run.channels + at.first);
    const T* input = images + at.input + i * run.input_step + run.offsets[t];
#pragma GCC unroll 4
    for (int j = 0; j < kWindows; ++j) sums[j] = hn::MulAdd(weight, at.load(input + j * run.input_step), sums[j]);
  }
#pragma GCC unroll 4
  for (int j = 0; j < kWindows; ++j) at.store(sums[j], outputs + at.output + (i + j) * run.channels);
}

template <class T>
HWY_FLATTEN void weigh(const WindowRun& run, const T* images, const T* weights, T* outputs) {
  for_each_vector_of_first<T>(run, [=](const auto at) HWY_ATTR {
    int64_t i = 0;
    for (; i + 4 <= run.count; i += 4) weigh_windows<4>(run, at, i, images, weights, outputs);
    for (; i < run.count; ++i) weigh_windows<1>(run, at, i, images, weights, outputs);
  });
}

template <class T>
HWY_FLATTEN void scatter_weighted(const WindowRun& run, const T* outputs, const T* weights, T* images) {
  for_each_vector<T>(run, [=](const auto at) HWY_ATTR {
    const auto value = at.load(outputs + at.output);
    for (int64_t t = 0; t < run.taps; ++t) {
      const auto weight = at.load(weights + run.indices[t] * run.channels + at.first);
      at.add(hn::Mul(weight, value), images + at.input + run.offsets[t]);
    }
  });
}

template <class T>
HWY_FLATTEN void add_to_weights(const WindowRun& run, const T* images, const T* outputs, T* weights) {
  for_each_vector_of_first<T>(run, [=](const auto at) HWY_ATTR {
    for (int64_t t = 0; t < run.taps; ++t) {
      const T* input = images + at.input + run.offsets[t];
      auto sum = hn::Zero(at.d);
      for (int64_t i = 0; i < run.count; ++i) {
        sum = hn::MulAdd(at.load(input + i * run.input_step), at.load(outputs + at.output + i * run.channels), sum);
      }
      at.add(sum, weights + run.indices[t] * run.channels + at.first);
    }
  });
}

template <class T>
HWY_FLATTEN void scatter_patches(const WindowRun& run, const T* patches, int64_t stride, T* images) {
  for_each_vector<T>(run, [=](const auto at) HWY_ATTR {
    const T* patch = patches + at.window * stride + at.first;
    for (int64_t t = 0; t < run.taps; ++t) {
      at.add(at.load(patch + run.indices[t] * run.channels), images + at.input + run.offsets[t]);
    }
  });
}

template <class T>
constexpr WindowLoops<T> kLoops = {
    max<T>,   scatter_to_max<T>,   gather_at_max<T>,  average<T>,        scatter_evenly<T>,
    weigh<T>, scatter_weighted<T>, add_to_weights<T>, scatter_patches<T>};

const WindowLoops<float>* float_window_loops() { return &kLoops<float>; }
const WindowLoops<double>* double_window_loops() { return &kLoops<double>; }

}  // namespace
}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

HWY_EXPORT(float_window_loops);
HWY_EXPORT(double_window_loops);

template <>
const WindowLoops<float>& window_loops() {
  return *HWY_DYNAMIC_DISPATCH(float_window_loops)();
}

template <>
const WindowLoops<double>& window_loops() {
  return *HWY_DYNAMIC_DISPATCH(double_window_loops)();
}

}  // namespace tapeflow::kernels
#endif
