// Random draws. An element depends only on the key and its position: not on the number of threads, the instruction set
// or how many elements follow it. A template parameter T is float or double.
#pragma once

#include <cstdint>

#include "kernels/random/philox.hpp"
#include "kernels/reduce/along_axis.hpp"

namespace tapeflow::kernels {

/// Uniform values that lie in [low, high) even after rounding. Needs low < high, and high - low to be finite.
template <class T>
void draw_uniform(RandomKey key, T low, T high, int64_t count, T* out);

/// Normal values. If `truncated`, those two standard deviations or more from the mean are drawn again.
template <class T>
void draw_normal(RandomKey key, double mean, double deviation, bool truncated, int64_t count, T* out);

/// A gamma value of rate 1 for each shape parameter in `alphas`, which must be positive and finite.
void draw_gamma(RandomKey key, const double* alphas, int64_t count, double* out);

/// The derivative of each gamma value by its shape parameter, with its cumulative probability held fixed.
template <class T>
void gamma_draw_slopes(const T* alphas, const T* draws, int64_t count, T* out);

/// The highest Poisson rate whose counts are all at most `largest_count`, which may be up to 2^53.
double highest_poisson_rate(double largest_count);

/// A Poisson count for each of the `rates`, which must be from 0 to the highest rate for T. For int32_t and int64_t
/// too.
template <class T>
void draw_poisson(RandomKey key, const double* rates, int64_t count, T* out);

/// Integers in [low, high), all equally likely. Needs low < high.
void draw_integers(RandomKey key, int64_t low, int64_t high, int64_t count, IndexOutput out);

/// The numbers from 0 to `count` - 1, with all orders equally likely. For int32_t and int64_t.
template <class Index>
void draw_permutation(RandomKey key, int64_t count, Index* out);

/// Draws `samples` class indices for each row, from the softmax of its logits. A row's largest logit must be finite.
template <class T>
void draw_categorical(RandomKey key, const T* logits, int64_t rows, int64_t classes, int64_t samples, IndexOutput out);

/// Zeroes each element with probability `rate`, in [0, 1), and divides the others by 1 - `rate`. The elements may be
/// a part of a tensor, which starts at its element number `position`.
template <class T>
void dropout(RandomKey key, double rate, int64_t position, int64_t count, const T* in, T* out);

}  // namespace tapeflow::kernels
