// Scaled dot-product attention, and rotary positions for its queries and keys.
#pragma once

#include <concepts>
#include <optional>

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// The position of the first query among the keys: a number, or an int32 or int64 tensor of one element. A traced
/// function reads the tensor on each call, so one trace serves every step of a decoder.
class QueryOffset {
 public:
  /// No offset, or an offset from a number, a tensor or a variable.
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
  Tensor mask = {};     ///< Booleans that broadcast to [..., queries, keys]: true where a query may see a key.
  bool causal = false;  ///< Whether query `i` sees only the keys up to `query_offset + i`. It combines with `mask`.
  std::optional<double> scale = {};  ///< A positive factor for the scores; by default 1 / sqrt(depth).
  QueryOffset query_offset = {};     ///< Only with `causal`. Required with fewer queries than keys; otherwise 0.
  Tensor bias = {};    ///< Added to the scaled scores, to which it broadcasts. Minus infinity hides a key.
  double dropout = 0;  ///< The fraction of the weights to drop, in [0, 1). Pass 0 when not training.
};

/// softmax(scale * query * transpose(key) + bias) * value, for query [..., queries, depth], key [..., keys, depth] and
/// value [..., keys, width] with the same leading axes, such as batch and heads. Along the last leading axis the query
/// may have `n` times as many heads, and its head `h` then uses head `h / n` of the key and value.
///
/// A query that sees no key gives zeros. Masked keys and values may be NaN or infinite. The op and its gradient need
/// memory that is linear in the length of the sequences. Dropout, the gradient of a bias and higher derivatives hold
/// something for all queries * keys weights at once.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

/// The options of `rotary_embedding`.
struct RotaryOptions {
  /// Integers or fractions, by default 0, 1, 2 and so on. They are [length], or have an axis for each of x's but the
  /// last, as [batch, 1, length] does for [batch, heads, length, depth].
  Tensor positions = {};
  QueryOffset offset = {};            ///< In place of `positions`: the first of consecutive ones.
  double base = 10000;                ///< Pair `i` turns by position * base^(-2 * i / width).
  bool interleaved = false;           ///< Whether pair `i` is features 2i and 2i + 1, rather than i and i + width / 2.
  std::optional<int64_t> width = {};  ///< How many of the first features turn: an even number, by default all.
};

/// Rotary position embedding (RoPE) of queries or keys [..., length, depth]: turns pairs of features by angles that
/// grow with the position. The angles are computed in float64, so late positions are as accurate as early ones.
Tensor rotary_embedding(const Tensor& x, const RotaryOptions& options = {});

}  // namespace tapeflow::nn
#pragma GCC visibility pop
