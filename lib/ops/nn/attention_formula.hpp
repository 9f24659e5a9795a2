// Attention written out in simpler ops, for its higher derivatives and for exporters. It is inline and uses only the
// public API, since exporters are libraries of their own.
#pragma once

#include <limits>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::attention_formula {

inline Tensor length_of(const Tensor& sequence) {
  const int64_t known = sequence.shape().dim(-2);
  return known != Shape::kUnknown ? constant(known) : shape(sequence, int64)(-2);
}

/// Which keys causality lets each query see, as [queries, keys]. `query_offset` may be an empty handle. The slices fail
/// wherever the fused op would refuse: for a negative offset, and for fewer queries than keys without one.
inline Tensor causal_mask(const Tensor& query, const Tensor& key, const Tensor& query_offset) {
  const Tensor queries = length_of(query);
  const Tensor keys = length_of(key);
  const auto as_list = [](const Tensor& number) { return reshape(number, {1}); };
  if (!query_offset.defined()) {
    const Tensor positions = range(queries);
    return slice(positions, as_list(zeros_like(keys)), as_list(keys)) <= expand_dims(positions, -1);
  }
  const Tensor first = minimum(cast(reshape(query_offset, Shape()), int64), keys);
  return range(keys) <= expand_dims(slice(range(keys + queries), as_list(first), as_list(queries)), -1);
}

/// The softmax of the visible scores. A hidden score is finite, so that a query that sees nothing gets no NaN.
inline Tensor weights(const Tensor& scores, const Tensor& visible) {
  const double lowest =
      visit_floating(scores.dtype(), []<class T>() -> double { return std::numeric_limits<T>::lowest(); });
  return where(visible, nn::softmax(where(visible, scores, lowest)), 0);
}

// A product would multiply a hidden NaN by a weight of zero. So it takes the `finite_part` of its operands, and NaN is
// added afterwards for the queries that do see one.

inline Tensor finite_part(const Tensor& x) { return where(is_finite(x), x, 0); }

/// For [..., length, width], whether each row holds NaN or infinity, as [..., length].
inline Tensor has_non_finite(const Tensor& x) { return ~reduce_all(is_finite(x), -1); }

/// For a [..., queries, keys] condition, NaN for each query where it holds and else zero, as [..., queries, 1].
inline Tensor nan_where_any(const Tensor& condition, DType dtype) {
  const Tensor nan = Operand(std::numeric_limits<double>::quiet_NaN()).tensor(dtype);
  return where(reduce_any(condition, -1, {.keepdims = true}), nan, 0);
}

}  // namespace tapeflow::attention_formula
