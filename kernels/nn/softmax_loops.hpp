// The vector loops under softmax, cross-entropy and attention. They run on the calling thread.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// Attention's scores for a few queries, with a row for each key and a column for each query. That way round, a softmax
/// never has to look across the lanes of a vector.
struct ScoreBlock {
  int64_t keys, queries;
  int64_t stride;    // A multiple of 16; the padding is read and overwritten.
  int64_t diagonal;  // Column `c` sees the keys up to `diagonal + c`.
};

template <class T>
struct SoftmaxLoops {
  /// Gives each row's softmax, its largest logit and log(sum(exp(logit - largest))). The rows should fit in cache.
  void (*softmax)(const T* logits, int64_t rows, int64_t columns, T* out, T* largest, T* log_totals);
  /// Gives (logit - largest) - log_total.
  void (*log_softmax)(const T* logits, int64_t rows, int64_t columns, const T* largest, const T* log_totals, T* out);
  void (*backward)(const T* probabilities, const T* upstream, int64_t rows, int64_t columns, T* out);
  /// Returns one row's loss, and turns its softmax into the gradient of that loss.
  T (*cross_entropy)(const T* logits, const T* labels, int64_t columns, T largest, T log_total, T* softmax);

  /// Turns each column into softmax(scale * column), or zeros if all it sees is minus infinity. `scale` is positive.
  void (*weigh)(const ScoreBlock& block, T scale, T* scores);
  /// Turns the gradient of those weights into the gradient of the scores.
  void (*weigh_backward)(const ScoreBlock& block, T scale, const T* weights, T* slopes);
};

template <class T>
const SoftmaxLoops<T>& softmax_loops();

}  // namespace tapeflow::kernels
