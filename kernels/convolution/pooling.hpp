// Max and average pooling of NHWC images, for float and double. Taps in the padding are ignored, and every window must
// have at least one tap inside the image. A window's maximum is its first NaN, or else the first of its largest values.
#pragma once

#include "kernels/convolution/windows.hpp"

namespace tapeflow::kernels {

/// Also for int32_t, int64_t and uint8_t.
template <class T>
void max_pool(const Windows& windows, const T* input, T* output);

template <class T>
void max_pool_gradient(const Windows& windows, const T* input, const T* upstream, T* gradient);

/// For each window, takes the element of `values` at the position where `input` has its maximum. Both have one shape.
/// This is the transpose of `max_pool_gradient`, and so serves for second derivatives.
template <class T>
void max_pool_select(const Windows& windows, const T* input, const T* values, T* output);

template <class T>
void average_pool(const Windows& windows, const T* input, T* output);

template <class T>
void average_pool_gradient(const Windows& windows, const T* upstream, T* gradient);

}  // namespace tapeflow::kernels
