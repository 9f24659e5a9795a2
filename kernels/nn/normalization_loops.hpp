// The vector loops of layer and batch normalisation. They run on the calling thread.
#pragma once

#include <cstdint>

#include "kernels/nn/normalization.hpp"

namespace tapeflow::kernels {

/// The most rows in a block. The layer norm loops keep each row's statistics on the stack, and a sum down a column adds
/// at most this many terms in sequence, which limits its rounding error.
inline constexpr int64_t kNormBlockRows = 32;

template <class T>
struct NormalizationLoops {
  void (*layer_norm)(const Normalization& block, const T* x, const T* gain, const T* bias, T* out);
  /// Writes the gradient of x, and adds to the gradients of the gain and the bias.
  void (*layer_norm_backward)(const Normalization& block, const T* x, const T* gain, const T* upstream,
                              const NormGradients<T>& out);

  // The loops of batch normalisation. `x`, `upstream`, `terms` and `out` have `count` elements in rows of `width`, and
  // the last row may be short. The other arrays have one value for each of the `width` columns.

  /// Adds (x - mean)^2 to `squares`.
  void (*add_squares)(int64_t count, int64_t width, const T* x, const T* mean, T* squares);
  /// Adds `upstream` to `sums`, and upstream * (x - mean) to `products`.
  void (*add_products)(int64_t count, int64_t width, const T* x, const T* mean, const T* upstream, T* sums,
                       T* products);
  /// Gives (x - mean) * factor + offset.
  void (*rescale)(int64_t count, int64_t width, const T* x, const T* mean, const T* factor, const T* offset, T* out);
  /// Adds terms * factor to `out`.
  void (*add_scaled)(int64_t count, int64_t width, const T* terms, const T* factor, T* out);
};

/// The loops for this CPU, for float or double.
template <class T>
const NormalizationLoops<T>& normalization_loops();

}  // namespace tapeflow::kernels
