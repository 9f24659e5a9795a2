// Two-dimensional convolutions of NHWC images, and their gradients. As in TensorFlow, the filter is not flipped.
#pragma once

#include <cstdint>

#include "kernels/convolution/windows.hpp"
#include "kernels/product/gemm.hpp"

namespace tapeflow::kernels {

/// The shape of a convolution. The filter is [rows.taps, columns.taps, channels, filters].
struct Convolution {
  Windows windows;
  int64_t filters;

  int64_t patch_size() const { return windows.taps() * windows.channels; }
  int64_t filter_size() const { return patch_size() * filters; }
  int64_t window_count() const { return windows.batch * windows.image_windows(); }

  /// The shape of one group of a grouped convolution.
  Convolution one_group(int64_t groups) const {
    Convolution group = *this;
    group.windows.channels /= groups;
    group.filters /= groups;
    return group;
  }
};

// An epilogue sees the output as a matrix with a row for each window. Its addend must not overlap the output.

/// Applies an epilogue in a pass of its own, for the methods that cannot apply it in registers.
template <class T>
void apply_epilogue(const Convolution& shape, const Epilogue<T>& epilogue, T* output);

// Ordinary convolutions, whose output has `filters` channels. For float, double and int32_t, which wraps on overflow.

template <class T>
void convolve(const Convolution& shape, const T* input, const T* filter, T* output, const Epilogue<T>& epilogue = {});

template <class T>
void convolve_input_gradient(const Convolution& shape, const T* filter, const T* upstream, T* gradient);

template <class T>
void convolve_filter_gradient(const Convolution& shape, const T* input, const T* upstream, T* gradient);

// Grouped convolutions: the channels and the filters are cut into `groups` equal runs, and each run of filters sees
// only its own run of channels. `shape` counts the channels and filters of all groups, and the filter is
// [rows.taps, columns.taps, channels / groups, filters]. For float, double and int32_t.

template <class T>
void grouped_convolve(const Convolution& shape, int64_t groups, const T* input, const T* filter, T* output,
                      const Epilogue<T>& epilogue = {});

/// Whether `grouped_convolve` works by `multiply_patches` (patches.hpp). For float and double.
template <class T>
bool groups_suit_tile(const Convolution& shape, int64_t groups);

template <class T>
void grouped_input_gradient(const Convolution& shape, int64_t groups, const T* filter, const T* upstream, T* gradient);

template <class T>
void grouped_filter_gradient(const Convolution& shape, int64_t groups, const T* input, const T* upstream, T* gradient);

// Depthwise convolutions: each channel has `filters` filters of its own, so the output has channels * filters channels.
// For float and double.

template <class T>
void depthwise_convolve(const Convolution& shape, const T* input, const T* filter, T* output,
                        const Epilogue<T>& epilogue = {});

template <class T>
void depthwise_input_gradient(const Convolution& shape, const T* filter, const T* upstream, T* gradient);

template <class T>
void depthwise_filter_gradient(const Convolution& shape, const T* input, const T* upstream, T* gradient);

}  // namespace tapeflow::kernels
