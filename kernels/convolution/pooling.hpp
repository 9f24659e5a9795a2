// Max and average pooling of NHWC images, for float and double. Padding takes no part, and every window has at least
// one tap inside the image. A window's maximum is its first NaN, or else the first of its largest values.
#pragma once

#include "kernels/convolution/windows.hpp"

namespace tapeflow::kernels {

/// Also for int32_t, int64_t and uint8_t.
template <class T>
void max_pool(const Windows& windows, const T* input, T* output);

template <class T>
void max_pool_gradient(const Windows& windows, const T* input, const T* upstream, T* gradient);

/// Picks from `values`, shaped as `input`, at each window's maximum of `input`: the transpose of the gradient.
template <class T>
void max_pool_select(const Windows& windows, const T* input, const T* values, T* output);

template <class T>
void average_pool(const Windows& windows, const T* input, T* output);

template <class T>
void average_pool_gradient(const Windows& windows, const T* upstream, T* gradient);

}  // namespace tapeflow::kernels
