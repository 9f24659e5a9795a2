// Softmax and cross-entropy over the rows of a matrix of logits, for float and double. A logit of minus infinity has
// probability zero. No output overlaps an input.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

template <class T>
void softmax(const T* logits, int64_t rows, int64_t columns, T* out);

template <class T>
void log_softmax(const T* logits, int64_t rows, int64_t columns, T* out);

/// The gradient of the logits, given their softmax and the upstream gradient of that softmax.
template <class T>
void softmax_backward(const T* probabilities, const T* upstream, int64_t rows, int64_t columns, T* out);

/// Gives one loss for each row, and in `gradients` its gradient with respect to the row's logits. A label of zero adds
/// nothing to the loss, whatever its logit.
template <class T>
void cross_entropy(const T* logits, const T* labels, int64_t rows, int64_t columns, T* losses, T* gradients);

/// Like `cross_entropy`, but each row's label is one class index in [0, columns), an int32_t or an int64_t.
template <class T, class Index>
void sparse_cross_entropy(const T* logits, const Index* labels, int64_t rows, int64_t columns, T* losses, T* gradients);

}  // namespace tapeflow::kernels
