// Softmax and cross-entropy over the rows of a matrix of logits, for float and double. A logit of minus infinity has
// probability zero. No output overlaps an input.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

template <class T>
void softmax(const T* logits, int64_t rows, int64_t columns, T* out);

template <class T>
void log_softmax(const T* logits, int64_t rows, int64_t columns, T* out);

/// The gradient of the logits, given their softmax and its gradient.
template <class T>
void softmax_backward(const T* probabilities, const T* upstream, int64_t rows, int64_t columns, T* out);

/// One loss for each row, and in `slopes` its gradient. A label of zero adds nothing, whatever its logit.
template <class T>
void cross_entropy(const T* logits, const T* labels, int64_t rows, int64_t columns, T* losses, T* slopes);

/// The same with one int32_t or int64_t class for each row, which must be in [0, columns).
template <class T, class Index>
void sparse_cross_entropy(const T* logits, const Index* labels, int64_t rows, int64_t columns, T* losses, T* slopes);

}  // namespace tapeflow::kernels
