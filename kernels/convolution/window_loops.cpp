#include "kernels/convolution/window_loops.hpp"

#include <algorithm>
#include <type_traits>

#include "kernels/simd/prefetch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution/window_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The position of one vector of channels in one window, with loads and stores of that vector's width.
template <class D>
struct Channels {
  using T = hn::TFromD<D>;
  static constexpr D d = {};

  int64_t window;   // The window's number within the run.
  int64_t channel;  // The vector's first channel.
  int64_t input;    // That channel's offset in the images, at the window's first tap.
  int64_t output;   // That channel's offset in the outputs.

  static HWY_INLINE hn::Vec<D> load(const T* from) { return hn::LoadU(d, from); }
  static HWY_INLINE hn::Vec<D> load_prefetching(const T* from) {
    prefetch_ahead(from);
    return load(from);
  }
  static HWY_INLINE void store(hn::Vec<D> value, T* to) { hn::StoreU(value, d, to); }
  static HWY_INLINE void add(hn::Vec<D> value, T* to) { store(hn::Add(load(to), value), to); }
};

template <size_t kLanes>
constexpr size_t kNarrowerThan = kLanes > 4 ? kLanes / 2 : 1;

// Calls `body(Channels)` for one window's channels from `first` on. Those that do not fill a vector of `kLanes` go to
// narrower vectors, not to a masked one: a load stalls on an earlier masked store that it overlaps, and with few
// channels every load would.
template <class T, size_t kLanes, class Body>
HWY_INLINE void for_channels_from(int64_t first, int64_t channels, int64_t window, int64_t input, int64_t output,
                                  const Body& body) {
  for (; first + int64_t{kLanes} <= channels; first += kLanes) {
    body(Channels<hn::CappedTag<T, kLanes>>{
        .window = window, .channel = first, .input = input + first, .output = output + first});
  }
  if constexpr (kLanes > 1) {
    if (first < channels) for_channels_from<T, kNarrowerThan<kLanes>>(first, channels, window, input, output, body);
  }
}

template <class T>
constexpr size_t kWidestLanes = hn::MaxLanes(hn::ScalableTag<T>());

// Calls `body(Channels)` for all channels of all windows of the run.
template <class T, class Body>
HWY_INLINE void for_each_vector(const WindowRun& run, const Body& body) {
  // Local copies, since the compiler must assume that a vector store changes `run`.
  const int64_t count = run.count;
  const int64_t channels = run.channels;
  const int64_t input_stride = run.input_stride;

  int64_t input = run.input;
  int64_t output = run.first * channels;
  for (int64_t window = 0; window < count; ++window) {
    for_channels_from<T, kWidestLanes<T>>(/*first=*/0, channels, window, input, output, body);
    input += input_stride;
    output += channels;
  }
}

// Like `for_each_vector`, for a `body` that may visit a channel twice. A window's last vector then overlaps the one
// before it, which is faster than ever narrower vectors.
template <class T, size_t kLanes = kWidestLanes<T>, class Body>
HWY_INLINE void for_each_overlapping_vector(const WindowRun& run, const Body& body) {
  const int64_t channels = run.channels;
  if constexpr (kLanes > 1) {
    if (channels < int64_t{kLanes}) return for_each_overlapping_vector<T, kNarrowerThan<kLanes>>(run, body);
  }

  const int64_t count = run.count;
  const int64_t input_stride = run.input_stride;
  const int64_t last = channels - int64_t{kLanes};
  int64_t input = run.input;
  int64_t output = run.first * channels;
  for (int64_t window = 0; window < count; ++window) {
    for (int64_t next = 0; next < channels; next += kLanes) {
      const int64_t first = std::min(next, last);
      body(Channels<hn::CappedTag<T, kLanes>>{
          .window = window, .channel = first, .input = input + first, .output = output + first});
    }
    input += input_stride;
    output += channels;
  }
}

// The same for one window of the run.
template <class T, class Body>
HWY_INLINE void for_overlapping_channels(WindowRun run, int64_t window, const Body& body) {
  run.first += window;
  run.input += window * run.input_stride;
  run.count = 1;
  for_each_overlapping_vector<T>(run, [&](auto at) HWY_ATTR {
    at.window = window;
    body(at);
  });
}

// Like `for_each_vector`, but only for the first window. It is for a `body` that loops over the windows itself.
template <class T, class Body>
HWY_INLINE void for_each_vector_of_first_window(const WindowRun& run, const Body& body) {
  const int64_t output = run.first * run.channels;
  for_channels_from<T, kWidestLanes<T>>(/*first=*/0, run.channels, /*window=*/0, run.input, output, body);
}

// Two forms of a run's tap offsets. FourTaps is for the common 2 by 2 pool, and holds the offsets by value so that they
// can stay in registers.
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
  if (run.taps == FourTaps::count) {
    body(FourTaps{.offsets = {0, run.offsets[1], run.offsets[2], run.offsets[3]}});
  } else {
    body(AnyTaps{.count = run.taps, .offsets = run.offsets});
  }
}

// The lanes in which a later tap replaces the maximum so far. The earlier value wins a tie, and NaN beats any number.
template <class V>
HWY_INLINE auto beats(V later, V best) {
  return hn::AndNot(hn::Le(later, best), hn::Eq(best, best));
}

template <class T>
HWY_FLATTEN void max(const WindowRun& run, const T* images, T* outputs) {
  with_taps(run, [=](const auto taps) HWY_ATTR {
    for_each_overlapping_vector<T>(run, [=](const auto at) HWY_ATTR {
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
    const auto scatter = [=](const auto at, bool adds) HWY_ATTR {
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
        at.store(adds ? hn::Add(at.load(to), share) : share, to);
      }
    };
    if (overwrite) {
      for_each_overlapping_vector<T>(run, [=](const auto at) HWY_ATTR { scatter(at, /*adds=*/false); });
    } else {
      for_each_vector<T>(run, [=](const auto at) HWY_ATTR { scatter(at, /*adds=*/true); });
    }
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
  for_each_overlapping_vector<T>(run, [=](const auto at) HWY_ATTR {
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

// Applies the epilogue to the sums of `kWindows` consecutive windows, and stores them.
template <int kWindows, class At, class V, class T>
HWY_INLINE void finish_windows(const WindowRun& run, const At& at, const Epilogue<T>& epilogue, V* sums, T* outputs) {
  const auto update = [&](const auto& function) HWY_ATTR {
#pragma GCC unroll 4
    for (int j = 0; j < kWindows; ++j) sums[j] = function(sums[j], j);
  };
  if (epilogue.bias != nullptr) {
    const V bias = at.load(epilogue.bias + at.channel);
    update([&](V sum, int) HWY_ATTR { return hn::Add(sum, bias); });
  }
  if (epilogue.addend != nullptr) {
    const T* first = epilogue.addend + (run.first + at.window) * epilogue.addend_stride + at.channel;
    update([&](V sum, int j) HWY_ATTR { return hn::Add(sum, at.load(first + j * epilogue.addend_stride)); });
  }
  if (epilogue.relu) update([&](V sum, int) HWY_ATTR { return math::at_least(sum, hn::Zero(at.d)); });
  if (epilogue.ceiling)
    update([&](V sum, int) HWY_ATTR { return math::at_most(sum, hn::Set(at.d, *epilogue.ceiling)); });
#pragma GCC unroll 4
  for (int j = 0; j < kWindows; ++j) at.store(sums[j], outputs + at.output + j * run.channels);
}

// Computes `kWindows` consecutive windows, `kColumns` neighbouring taps at a time. The windows share each load of a
// weight, and their independent sums hide the latency of the multiply-adds. With several columns, the windows are
// `kStride` pixels apart, and share the loads of the pixels in which they overlap.
template <int kWindows, int kColumns, int kStride, class At, class T>
HWY_INLINE void sum_windows(const WindowRun& run, const At& at, const T* images, const T* weights, T* outputs,
                            const Epilogue<T>& epilogue) {
  using V = decltype(at.load(images));
  constexpr int kPixels = (kWindows - 1) * kStride + kColumns;
  const int64_t pixel_stride = kColumns == 1 ? run.input_stride : run.channels;

  V sums[kWindows];
#pragma GCC unroll 4
  for (int j = 0; j < kWindows; ++j) sums[j] = hn::Zero(at.d);
  for (int64_t t = 0; t < run.taps; t += kColumns) {
    V row[kColumns];
    const T* first_weight = weights + run.indices[t] * run.channels + at.channel;
#pragma GCC unroll 8
    for (int column = 0; column < kColumns; ++column) row[column] = at.load(first_weight + column * run.channels);

    const T* first_pixel = images + at.input + run.offsets[t];
#pragma GCC unroll 16
    for (int pixel = 0; pixel < kPixels; ++pixel) {
      const V value = at.load(first_pixel + pixel * pixel_stride);
      if constexpr (kColumns > 1) HWY_FENCE;  // Otherwise GCC loads the pixel again for each window.
#pragma GCC unroll 4
      for (int j = 0; j < kWindows; ++j) {
        const int column = pixel - j * kStride;
        if (column >= 0 && column < kColumns) sums[j] = hn::MulAdd(row[column], value, sums[j]);
      }
    }
  }
  finish_windows<kWindows>(run, at, epilogue, sums, outputs);
}

// With `kColumns` of 1 this suits any windows. Otherwise they must have that many columns, that stride, and no
// dilation. A run of several windows then has all their columns.
template <class T, int kColumns, int kStride>
HWY_FLATTEN void weighted_sum(const WindowRun& given_run, const T* images, const T* weights, T* outputs,
                              const Epilogue<T>& given_epilogue) {
  constexpr int kWindowsAtOnce = 4;
  // Local copies, since the compiler must assume that a vector store changes the originals.
  const WindowRun run = given_run;
  const Epilogue<T> epilogue = given_epilogue;

  int64_t window = 0;
  for (; window + kWindowsAtOnce <= run.count; window += kWindowsAtOnce) {
    for_overlapping_channels<T>(run, window, [&](const auto at) HWY_ATTR {
      sum_windows<kWindowsAtOnce, kColumns, kStride>(run, at, images, weights, outputs, epilogue);
    });
  }
  for (; window < run.count; ++window) {
    for_overlapping_channels<T>(run, window, [&](const auto at) HWY_ATTR {
      sum_windows<1, 1, 1>(run, at, images, weights, outputs, epilogue);
    });
  }
}

template <class T>
typename WindowLoops<T>::WeightedSum weighted_sum_for(const WindowAxis& columns) {
  if constexpr (std::is_same_v<T, float>) {  // The filters of published networks.
    if (columns.dilation == 1 && columns.stride == 1) {
      if (columns.taps == 3) return weighted_sum<T, 3, 1>;
      if (columns.taps == 5) return weighted_sum<T, 5, 1>;
      if (columns.taps == 7) return weighted_sum<T, 7, 1>;
    }
    if (columns.dilation == 1 && columns.stride == 2 && columns.taps == 3) return weighted_sum<T, 3, 2>;
  }
  return weighted_sum<T, 1, 1>;
}

template <class T>
HWY_FLATTEN void scatter_weighted(const WindowRun& run, const T* outputs, const T* weights, T* images) {
  for_each_vector<T>(run, [=](const auto at) HWY_ATTR {
    const auto value = at.load(outputs + at.output);
    for (int64_t t = 0; t < run.taps; ++t) {
      const auto weight = at.load(weights + run.indices[t] * run.channels + at.channel);
      at.add(hn::Mul(weight, value), images + at.input + run.offsets[t]);
    }
  });
}

template <class T>
HWY_FLATTEN void add_to_weights(const WindowRun& run, const T* images, const T* outputs, T* weights) {
  for_each_vector_of_first_window<T>(run, [=](const auto at) HWY_ATTR {
    for (int64_t t = 0; t < run.taps; ++t) {
      const T* input = images + at.input + run.offsets[t];
      auto sum = hn::Zero(at.d);
      for (int64_t i = 0; i < run.count; ++i) {
        sum = hn::MulAdd(at.load(input + i * run.input_stride), at.load(outputs + at.output + i * run.channels), sum);
      }
      at.add(sum, weights + run.indices[t] * run.channels + at.channel);
    }
  });
}

template <class T>
HWY_FLATTEN void scatter_patches(const WindowRun& run, const T* patches, int64_t stride, T* images) {
  for_each_vector<T>(run, [=](const auto at) HWY_ATTR {
    const T* patch = patches + at.window * stride + at.channel;
    for (int64_t t = 0; t < run.taps; ++t) {
      at.add(at.load(patch + run.indices[t] * run.channels), images + at.input + run.offsets[t]);
    }
  });
}

template <class T>
constexpr WindowLoops<T> kLoops = {
    .max = max<T>,
    .scatter_to_max = scatter_to_max<T>,
    .gather_at_max = gather_at_max<T>,
    .average = average<T>,
    .scatter_evenly = scatter_evenly<T>,
    .weighted_sum_for = weighted_sum_for<T>,
    .scatter_weighted = scatter_weighted<T>,
    .add_to_weights = add_to_weights<T>,
    .scatter_patches = scatter_patches<T>,
};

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
