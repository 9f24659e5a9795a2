// Layer and batch normalisation of a matrix, for float and double: (x - mean) / sqrt(variance + epsilon) * gain + bias,
// with a gain and a bias for each column. Results do not depend on the number of threads.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

struct Normalization {
  int64_t rows;
  int64_t columns;
  double epsilon;
};

/// Where a backward pass writes the gradient of each input.
template <class T>
struct NormGradients {
  T* x;
  T* gain;
  T* bias;
};

/// Each row is normalised by its own mean and variance.
template <class T>
void layer_norm(const Normalization& shape, const T* x, const T* gain, const T* bias, T* out);

template <class T>
void layer_norm_backward(const Normalization& shape, const T* x, const T* gain, const T* upstream,
                         const NormGradients<T>& out);

/// The mean and the biased variance of each column. A variance is NaN if its sum of squares overflows.
template <class T>
void column_moments(const T* x, int64_t rows, int64_t columns, T* mean, T* variance);

template <class T>
struct ColumnStatistics {
  const T* mean;
  const T* variance;
};

/// Each column is normalised by the statistics given.
template <class T>
void batch_norm(const Normalization& shape, const T* x, ColumnStatistics<T> statistics, const T* gain, const T* bias,
                T* out);

/// If `training`, the statistics must be the moments of `x`, and the gradient of `x` includes its effect on them.
template <class T>
void batch_norm_backward(const Normalization& shape, bool training, const T* x, ColumnStatistics<T> statistics,
                         const T* gain, const T* upstream, const NormGradients<T>& out);

}  // namespace tapeflow::kernels
