// The vector loops under layer and batch normalisation. They run on the calling thread.
#pragma once

#include <cstdint>

#include "kernels/nn/normalization.hpp"

namespace tapeflow::kernels {

/// The most rows that the layer norm loops take at once, and that any sum down a column takes in a row.
inline constexpr int64_t kNormBlockRows = 32;

template <class T>
struct NormalizationLoops {
  void (*layer_norm)(const Normalization& block, const T* x, const T* gain, const T* bias, T* out);
  /// Adds to the gradients of the gain and the bias.
  void (*layer_norm_backward)(const Normalization& block, const T* x, const T* gain, const T* upstream,
                              const NormGradients<T>& out);

  // These take `count` elements in rows of `width`, of which the last may be short, and parameters for each column.

  /// Adds (x - mean)^2 to `squares`.
  void (*add_squares)(int64_t count, int64_t width, const T* x, const T* mean, T* squares);
  /// Adds `upstream` to `sums`, and upstream * (x - mean) to `products`.
  void (*add_products)(int64_t count, int64_t width, const T* x, const T* mean, const T* upstream, T* sums,
                       T* products);
  /// Gives (x - mean) * slope + offset.
  void (*rescale)(int64_t count, int64_t width, const T* x, const T* mean, const T* slope, const T* offset, T* out);
  /// Adds terms * factor to `out`.
  void (*add_scaled)(int64_t count, int64_t width, const T* terms, const T* factor, T* out);
};

template <class T>
const NormalizationLoops<T>& normalization_loops();

}  // namespace tapeflow::kernels
