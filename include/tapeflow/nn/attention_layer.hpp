// Attention as a layer.
#pragma once

#include "tapeflow/nn/attention.hpp"
#include "tapeflow/nn/layers.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// The options of MultiHeadAttention.
struct MultiHeadAttentionOptions {
  bool causal = false;   ///< Whether query `i` sees only the keys up to its own position.
  bool use_bias = true;  ///< Whether each of the four projections has a bias.
  initializers::Initializer kernel_initializer = initializers::glorot_uniform();  ///< For the four kernels.
  DType dtype = float32;                                                          ///< Of the weights and the input.
  /// How many heads the keys and values have: a divisor of `heads`, by default all. With fewer, a group of query heads
  /// shares each, and the "key" and "value" projections are narrower in proportion.
  std::optional<int64_t> key_heads = {};
  double dropout = 0;  ///< The fraction of the attention weights that is dropped in training mode, in [0, 1).
};

/// The options of `MultiHeadAttention::attend`.
struct AttendOptions {
  Tensor mask = {};               ///< True where a query may see a key.
  QueryOffset query_offset = {};  ///< The first query's position. A causal layer needs it if there are fewer queries.
  Tensor bias = {};  ///< Added to the scaled scores. It is broadcast as the mask is, and minus infinity hides a key.
};

/// Attention in several heads, between sequences [batch, length, width]. Its parts are the Dense layers "query", "key",
/// "value" and "output". Applied to one tensor, it is self-attention.
class MultiHeadAttention : public Cloneable<MultiHeadAttention> {
 public:
  /// Each head takes an equal share of the width.
  MultiHeadAttention(int64_t width, int64_t heads, const MultiHeadAttentionOptions& options = {});

  /// The result has the shape of `query`; `key` and `value` may have another length. `mask` is true where a query may
  /// see a key. It is broadcast to [batch, queries, keys] or, if it has four axes, to [batch, heads, queries, keys].
  /// Positions that the mask or causality hides may hold NaN or infinity.
  Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask = {}) const;
  /// The same with options. It is a template only so that a last argument of `{}` picks the overload above.
  template <class = void>
  Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const AttendOptions& options) const {
    return attend_with(query, key, value, options);
  }

  /// The four projections from `width` features. They give as many, or fewer for keys and values that are shared.
  const Dense& query() const { return query_; }
  const Dense& key() const { return key_; }
  const Dense& value() const { return value_; }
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
