// Scaled dot-product attention, and rotary position embeddings.
//
// See docs/guide/sequences.md for examples.
#pragma once

#include <concepts>
#include <optional>

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// The position of the first query among the keys, for decoding from a cache. It is a number, or an int32 or int64
/// tensor of one element. A traced function reads the tensor on each call, so one trace serves every step of a decoder.
class QueryOffset {
 public:
  /// Makes an unset offset, or converts from a number, a tensor or a variable.
  QueryOffset() = default;
  template <std::integral T>
  QueryOffset(T position) : tensor_(IntList(position).tensor()) {}
  QueryOffset(Tensor position) : tensor_(std::move(position)) {}
  QueryOffset(const Variable& position) : tensor_(Operand(position).tensor()) {}

  /// The offset, or an empty handle if none was given.
  const Tensor& tensor() const { return tensor_; }

 private:
  Tensor tensor_;
};

/// The options of `scaled_dot_product_attention`.
struct AttentionOptions {
  Tensor mask = {};  ///< Booleans that broadcast to [..., queries, keys]: true where a query may attend to a key.
  /// Whether query `i` attends only to the keys up to `query_offset + i`. It combines with `mask`.
  bool causal = false;
  std::optional<double> scale = {};  ///< A positive factor for the scores; by default 1 / sqrt(depth).
  /// The position of the first query among the keys, only with `causal`. It is required if there are fewer queries than
  /// keys, and otherwise defaults to 0.
  QueryOffset query_offset = {};
  Tensor bias = {};    ///< Added to the scaled scores. It broadcasts as the mask does, and minus infinity masks a key.
  double dropout = 0;  ///< The fraction of the attention weights to drop, in [0, 1). Pass 0 when not training.
};

/// Computes softmax(scale * query * transpose(key) + bias) * value, with matrix products. `query` is
/// [..., queries, depth], `key` is [..., keys, depth] and `value` is [..., keys, width]. The result is
/// [..., queries, width].
///
/// The leading axes, such as batch and heads, must be equal, with one exception for grouped-query attention. Along the
/// last leading axis the query may have `n` times as many heads, and its head `h` then uses head `h / n` of the key and
/// value.
///
/// A query for which every key is masked returns zeros. Masked keys and values may be NaN or infinite. The op and its
/// gradient need memory that is linear in the length of the sequences. With dropout, for the gradient of a bias, and
/// for higher derivatives, the memory is proportional to queries * keys.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

/// The options of `rotary_embedding`.
struct RotaryOptions {
  /// The position of each element of the sequence, by default 0, 1, 2 and so on. They may be fractions. The shape is
  /// [length], or has an axis for each of x's but the last, such as [batch, 1, length] for
  /// [batch, heads, length, depth].
  Tensor positions = {};
  QueryOffset offset = {};            ///< The first of consecutive positions. Give either this or `positions`.
  double base = 10000;                ///< Pair `i` rotates by the angle position * base^(-2 * i / width).
  bool interleaved = false;           ///< Whether pair `i` is features 2i and 2i + 1, rather than i and i + width / 2.
  std::optional<int64_t> width = {};  ///< How many of the first features rotate: an even number, by default all.
};

/// Applies the rotary position embedding (RoPE) to queries or keys, [..., length, depth]. It rotates pairs of features
/// by angles that grow with the position. The angles are computed in float64, so late positions are as accurate as
/// early ones.
Tensor rotary_embedding(const Tensor& x, const RotaryOptions& options = {});

}  // namespace tapeflow::nn
#pragma GCC visibility pop
