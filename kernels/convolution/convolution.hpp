// Two-dimensional convolutions of NHWC images, and their gradients. As in TensorFlow, the filter is not flipped.
#pragma once

#include <cstdint>

#include "kernels/convolution/windows.hpp"

namespace tapeflow::kernels {

/// The shape of a convolution. The filter is [rows.taps, columns.taps, channels, filters].
struct Convolution {
  Windows windows;
  int64_t filters;

  int64_t patch_size() const { return windows.taps() * windows.channels; }
  int64_t filter_size() const { return patch_size() * filters; }
};

// Ordinary convolutions, whose output has `filters` channels. For float, double and int32_t, which wraps on overflow.

/// Adds `bias`, one value for each filter, unless it is null; then applies ReLU if asked to.
template <class T>
void convolve(const Convolution& shape, const T* input, const T* filter, T* output, const T* bias = nullptr,
              bool relu = false);

template <class T>
void convolve_input_gradient(const Convolution& shape, const T* filter, const T* upstream, T* gradient);

template <class T>
void convolve_filter_gradient(const Convolution& shape, const T* input, const T* upstream, T* gradient);

// Grouped convolutions: the channels and the filters are cut into `groups` equal runs, and each run of filters sees
// only its own run of channels. `shape` counts the channels and filters of all groups, and the filter is
// [rows.taps, columns.taps, channels / groups, filters]. For float, double and int32_t.

template <class T>
void grouped_convolve(const Convolution& shape, int64_t groups, const T* input, const T* filter, T* output);

template <class T>
void grouped_input_gradient(const Convolution& shape, int64_t groups, const T* filter, const T* upstream, T* gradient);

template <class T>
void grouped_filter_gradient(const Convolution& shape, int64_t groups, const T* input, const T* upstream, T* gradient);

// Depthwise convolutions: each channel has `filters` filters of its own, so the output has channels * filters channels.
// For float and double.

template <class T>
void depthwise_convolve(const Convolution& shape, const T* input, const T* filter, T* output);

template <class T>
void depthwise_input_gradient(const Convolution& shape, const T* filter, const T* upstream, T* gradient);

template <class T>
void depthwise_filter_gradient(const Convolution& shape, const T* input, const T* upstream, T* gradient);

}  // namespace tapeflow::kernels
