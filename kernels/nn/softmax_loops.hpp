// The vector loops of softmax, cross-entropy and attention. They run on the calling thread.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// The shape of attention's scores for a few queries, stored with a row for each key and a column for each query. Each
/// lane of a vector then belongs to one query, so a softmax over the keys never combines different lanes.
struct ScoreBlock {
  static constexpr int64_t kStrideMultiple = 16;

  int64_t keys;
  int64_t queries;
  int64_t stride;    // Between rows; a multiple of kStrideMultiple. The padding is read and overwritten.
  int64_t diagonal;  // The causal mask: column `c` attends to the keys up to and including `diagonal + c`.
};

template <class T>
struct SoftmaxLoops {
  /// Gives each row's softmax, its largest logit and log(sum(exp(logit - largest))). The rows should fit in cache.
  void (*softmax)(const T* logits, int64_t rows, int64_t columns, T* out, T* largest, T* log_totals);
  /// Gives (logit - largest) - log_total.
  void (*log_softmax)(const T* logits, int64_t rows, int64_t columns, const T* largest, const T* log_totals, T* out);
  /// Gives the gradient of the logits.
  void (*backward)(const T* probabilities, const T* upstream, int64_t rows, int64_t columns, T* out);
  /// Returns one row's loss, and turns its softmax into the gradient of that loss.
  T (*cross_entropy)(const T* logits, const T* labels, int64_t columns, T largest, T log_total, T* softmax);

  /// These set each score to scale * score + bias, or to minus infinity where the bias is that, even if the score is
  /// NaN. Each key's bias starts at a multiple of `key_stride`. It is one value for all queries, or a row of whole
  /// vectors.
  void (*add_bias_of_keys)(const ScoreBlock& block, T scale, const T* bias, int64_t key_stride, T* scores);
  void (*add_bias_of_pairs)(const ScoreBlock& block, T scale, const T* bias, int64_t key_stride, T* scores);
  /// Turns each column of scores into attention weights, softmax(scale * column), for a positive `scale`. Masked keys
  /// get a weight of zero, and so does a whole column whose other scores are all minus infinity.
  void (*attention_weights)(const ScoreBlock& block, T scale, T* scores);
  /// Turns `gradients` from the gradient of the attention weights into the gradient of the scores.
  void (*attention_weights_backward)(const ScoreBlock& block, T scale, const T* weights, T* gradients);
};

/// The loops for this CPU, for float or double.
template <class T>
const SoftmaxLoops<T>& softmax_loops();

}  // namespace tapeflow::kernels
