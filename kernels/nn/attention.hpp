// Scaled dot-product attention, for float and double. The weights are never held whole, so memory is linear in the
// length of the sequences; the backward pass computes them again.
#pragma once

#include <array>
#include <cstdint>

namespace tapeflow::kernels {

/// How a mask is broadcast over the scores. A stride of 0 repeats it along that axis.
struct MaskLayout {
  int batch_rank = 0;
  std::array<int64_t, 6> batch_dims{}, batch_strides{};
  int64_t query_stride = 0, key_stride = 0;
};

/// softmax(scale * query * transpose(key)) * value, for each of `batches` contiguous problems.
struct Attention {
  int64_t batches, queries, keys;
  int64_t depth;        // The width of a query and of a key.
  int64_t value_depth;  // The width of a value and of a result.
  double scale;         // Positive.
  bool causal;          // Query `i` sees the keys up to `query_offset + i`.
  MaskLayout mask;
  int64_t query_offset = 0;  // From 0 to `keys`.
};

template <class T>
struct AttentionInputs {
  const T *query, *key, *value;
  const bool* mask;  // True where a query may see a key; may be null.
};

template <class T>
struct AttentionGradients {
  T *query, *key, *value;
};

/// A query that sees no key gives zeros. A key or value that is hidden from a query does not reach it, even if it is
/// NaN or infinite.
template <class T>
void attend(const Attention& shape, const AttentionInputs<T>& in, T* out);

/// With a mask or causality, a query whose upstream is all zeros adds nothing, whatever it holds or sees.
template <class T>
void attend_backward(const Attention& shape, const AttentionInputs<T>& in, const T* upstream,
                     const AttentionGradients<T>& out);

}  // namespace tapeflow::kernels
