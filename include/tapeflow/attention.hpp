// Attention.
#pragma once

#include <optional>

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::nn {

/// The options of `scaled_dot_product_attention`.
struct AttentionOptions {
  Tensor mask = {};     ///< Booleans that broadcast to [..., queries, keys]: true where a query may see a key.
  bool causal = false;  ///< Whether query `i` sees only the keys up to `i`. It combines with `mask`.
  std::optional<double> scale = {};  ///< A positive factor for the scores; by default 1 / sqrt(depth).
};

/// softmax(scale * query * transpose(key)) * value, for query [..., queries, depth], key [..., keys, depth] and value
/// [..., keys, width] with the same leading axes, such as batch and heads. A query that sees no key gives zeros.
/// It and its gradient need memory that is linear in the length; higher derivatives hold all the weights.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

}  // namespace tapeflow::nn
#pragma GCC visibility pop
