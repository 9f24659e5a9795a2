// Scaled dot-product attention, for float and double. The matrix of weights is never stored whole, so memory is linear
// in the length of the sequences. The backward pass computes the weights again.
#pragma once

#include <array>
#include <cstdint>

namespace tapeflow::kernels {

/// The strides of a mask or a bias that is broadcast to the scores, [batch_dims..., queries, keys]. They are 0 along
/// the axes where it repeats. Otherwise the stride of the keys is 1.
struct MaskLayout {
  static constexpr int kMaxBatchRank = 6;

  int batch_rank = 0;
  std::array<int64_t, kMaxBatchRank> batch_dims{};  // Outermost first.
  std::array<int64_t, kMaxBatchRank> batch_strides{};
  int64_t query_stride = 0;
  int64_t key_stride = 0;
};

/// The shape of softmax(scale * query * transpose(key) + bias) * value, over `batches` contiguous matrices of queries.
struct Attention {
  int64_t batches;
  int64_t queries;
  int64_t keys;
  int64_t depth;        // The width of a query and of a key.
  int64_t value_depth;  // The width of a value and of a result.
  double scale;         // Positive.
  bool causal;          // Query `i` sees only the keys up to and including `query_offset + i`.
  MaskLayout mask;
  int64_t query_offset = 0;  // From 0 to `keys`.
  int64_t group_size = 1;    // How many consecutive batches share one matrix of keys and one of values.
  MaskLayout bias = {};
  MaskLayout keep = {};
};

template <class T>
struct AttentionInputs {
  const T* query;
  const T* key;
  const T* value;
  const bool* mask;            // True where a query may see a key; may be null.
  const T* bias = nullptr;     // Added to the scaled scores. Minus infinity hides a key, as the mask does.
  const bool* keep = nullptr;  // For dropout: false where a weight is set to zero after the softmax.
  bool bias_may_hide = true;   // False if the bias is known to hold no minus infinity.
};

template <class T>
struct AttentionGradients {
  T* query;
  T* key;
  T* value;
  T* scores = nullptr;  // Optional: the gradient of the biased scores, [batches, queries, keys].
};

/// A query that sees no key gives zeros. A key or value that is hidden from a query has no effect on that query's
/// result, even if it is NaN or infinite.
template <class T>
void attend(const Attention& shape, const AttentionInputs<T>& in, T* out);

/// With a mask, a bias or causality, a query whose upstream gradient is all zeros adds nothing to any gradient, even if
/// the query or a key that it sees is NaN or infinite.
template <class T>
void attend_backward(const Attention& shape, const AttentionInputs<T>& in, const T* upstream,
                     const AttentionGradients<T>& out);

}  // namespace tapeflow::kernels
