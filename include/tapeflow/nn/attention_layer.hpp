// Multi-head attention as a layer.
//
// See docs/guide/sequences.md for examples.
#pragma once

#include "tapeflow/nn/attention.hpp"
#include "tapeflow/nn/layers.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// The options of MultiHeadAttention.
struct MultiHeadAttentionOptions {
  bool causal = false;   ///< Whether each query attends only to the keys up to its own position.
  bool use_bias = true;  ///< Whether each of the four projections has a bias.
  initializers::Initializer kernel_initializer = initializers::glorot_uniform();  ///< Initialises the four kernels.
  DType dtype = float32;  ///< The dtype of the weights and of the input.
  /// How many heads the keys and values have, for grouped-query attention. It must divide `heads`, and defaults to it.
  /// With fewer, the "key" and "value" projections are narrower in proportion.
  std::optional<int64_t> key_heads = {};
  double dropout = 0;  ///< The fraction of the attention weights that is dropped in training mode, in [0, 1).
};

/// The options of `MultiHeadAttention::attend`.
struct AttendOptions {
  Tensor mask = {};  ///< Booleans that are true where a query may attend to a key.
  /// The position of the first query among the keys. A causal layer needs it if there are fewer queries than keys.
  QueryOffset query_offset = {};
  Tensor bias = {};  ///< Added to the scaled scores. It broadcasts as the mask does, and minus infinity masks a key.
};

/// Multi-head attention between sequences, [batch, length, width]. Calling the layer on one tensor computes
/// self-attention. Its sub-modules are the Dense layers "query", "key", "value" and "output".
class MultiHeadAttention : public Cloneable<MultiHeadAttention> {
 public:
  /// Creates a layer for sequences with `width` features. Throws unless `heads` divides `width`.
  MultiHeadAttention(int64_t width, int64_t heads, const MultiHeadAttentionOptions& options = {});

  /// Attends from `query` to `key` and `value`, which may have another length. The result has the shape of `query`.
  ///
  /// `mask` is true where a query may attend to a key. It broadcasts to [batch, queries, keys] or, if it has four axes,
  /// to [batch, heads, queries, keys]. So a padding mask is [batch, 1, keys]. Positions that the mask or causality
  /// hides may hold NaN or infinity.
  Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask = {}) const;
  // This is a template only so that a last argument of `{}` picks the overload above.
  /// The same with options.
  template <class = void>
  Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const AttendOptions& options) const {
    return attend_with(query, key, value, options);
  }

  /// The projection of the queries, from `width` features to as many.
  const Dense& query() const { return query_; }
  /// The projection of the keys, from `width` features to width * key_heads / heads.
  const Dense& key() const { return key_; }
  /// The projection of the values, with the same sizes as that of the keys.
  const Dense& value() const { return value_; }
  /// The projection of the concatenated heads, from `width` features to as many.
  const Dense& output() const { return output_; }

 protected:
  void list_parts(Parts& parts) const override;
  Tensor forward(const Tensor& x) const override { return attend(x, x, x); }
  MultiHeadAttention rebuild() const override;

 private:
  int64_t width() const { return output_.kernel().shape()[0]; }
  Tensor attend_with(const Tensor& query, const Tensor& key, const Tensor& value, const AttendOptions& options) const;

  int64_t heads_;
  int64_t key_heads_;
  bool causal_;
  double dropout_;
  Dense query_;
  Dense key_;
  Dense value_;
  Dense output_;
};

}  // namespace tapeflow::nn
#pragma GCC visibility pop
