// Attention.
#pragma once

#include <concepts>
#include <optional>

#include "tapeflow/operand.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// Where the first query stands among the keys: a number, or an int32 or int64 tensor of one element. A traced function
/// reads a tensor on each call, so one trace serves every step of a decoder.
class QueryOffset {
 public:
  /// From nothing, or from either of those.
  QueryOffset() = default;
  template <std::integral T>
  QueryOffset(T position) : tensor_(IntList(position).tensor()) {}
  QueryOffset(Tensor position) : tensor_(std::move(position)) {}
  QueryOffset(const Variable& position) : tensor_(Operand(position).tensor()) {}

  /// An empty handle if none was given.
  const Tensor& tensor() const { return tensor_; }

 private:
  Tensor tensor_;
};

/// The options of `scaled_dot_product_attention`.
struct AttentionOptions {
  Tensor mask = {};     ///< Booleans that broadcast to [..., queries, keys]: true where a query may see a key.
  bool causal = false;  ///< Whether query `i` sees only the keys up to `query_offset + i`. It combines with `mask`.
  std::optional<double> scale = {};  ///< A positive factor for the scores; by default 1 / sqrt(depth).
  QueryOffset query_offset = {};     ///< For `causal`, which needs it with fewer queries than keys, and else takes 0.
};

/// softmax(scale * query * transpose(key)) * value, for query [..., queries, depth], key [..., keys, depth] and value
/// [..., keys, width] with the same leading axes, such as batch and heads. A query that sees no key gives zeros.
/// Hidden keys and values may be NaN or infinite.
/// It and its gradient need memory that is linear in the length; higher derivatives hold all the weights.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

}  // namespace tapeflow::nn
#pragma GCC visibility pop
