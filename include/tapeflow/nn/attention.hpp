// Scaled dot-product attention.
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
};

/// softmax(scale * query * transpose(key)) * value, for query [..., queries, depth], key [..., keys, depth] and value
/// [..., keys, width] with the same leading axes, such as batch and heads. A query that sees no key gives zeros.
/// Masked keys and values may be NaN or infinite. The op and its gradient need memory that is linear in the length of
/// the sequences; higher derivatives hold all queries * keys weights at once.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

}  // namespace tapeflow::nn
#pragma GCC visibility pop
