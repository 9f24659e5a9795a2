#include "lib/ops/nn/attention_formula.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "lib/ops/nn/softmax.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::attention_formula {
namespace {

// Which keys each query may see in causal attention, as [queries, keys]. `query_offset` may be an empty handle.
// The slices are there to fail at run time wherever the fused op would: for a negative offset, and for fewer queries
// than keys without an offset.
Tensor causal_mask(const Tensor& query, const Tensor& key, const Tensor& query_offset) {
  const Tensor queries = extent_of(query, -2);
  const Tensor keys = extent_of(key, -2);
  const auto as_list = [](const Tensor& number) { return reshape(number, {1}); };

  if (!query_offset.defined()) {
    const Tensor query_positions = range(queries);
    const Tensor key_positions = slice(query_positions, as_list(zeros_like(keys)), as_list(keys));
    return key_positions <= expand_dims(query_positions, -1);
  }
  const Tensor first = minimum(cast(reshape(query_offset, Shape()), int64), keys);
  const Tensor query_positions = slice(range(keys + queries), as_list(first), as_list(queries));
  return range(keys) <= expand_dims(query_positions, -1);
}

// Which keys each query may see, in a shape that broadcasts to [..., queries, keys]. `Use` is FusedCall or Backward.
template <class Use>
Tensor visible_pairs(const Use& use, int offset_input) {
  if (!use.template attr<bool>("causal")) return use.input(kMask);
  const Tensor offset = use.num_inputs() > offset_input ? use.input(offset_input) : Tensor();
  return use.input(kMask) & causal_mask(use.input(kQuery), use.input(kKey), offset);
}

// Like `scale_for`, but a graph computes it at run time if it depends on a depth that is unknown.
Tensor scale_tensor(const OpAttributes& op, const Tensor& query) {
  const int64_t depth = query.shape().dim(-1);
  const bool is_known = depth != kUnknown || op.attr<double>("scale") != kDefaultScale;
  if (is_known) return scalar(scale_for(op, depth), query.dtype());
  return rsqrt(cast(extent_of(query, -1), query.dtype()));
}

// The dot product of each query's row with each key's row, as [..., queries, keys].
Tensor pairwise_dots(const Tensor& per_query, const Tensor& per_key) {
  return matmul(per_query, per_key, {.transpose_b = true});
}

// For each key, the sum of the queries' rows, weighted by [..., queries, keys] factors.
Tensor sum_over_queries(const Tensor& factors, const Tensor& per_query) {
  return matmul(factors, per_query, {.transpose_a = true});
}

// The softmax of the visible scores, with zeros for the masked ones. A masked score is the lowest finite number rather
// than minus infinity, so that a query that sees no key gets zeros and not NaN.
Tensor attention_weights(const Tensor& query, const Tensor& key, const Tensor& scale, const Tensor& visible) {
  const Tensor scores = pairwise_dots(query, key) * scale;
  const double lowest =
      visit_floating(scores.dtype(), []<class T>() -> double { return std::numeric_limits<T>::lowest(); });
  return where(visible, nn::softmax(where(visible, scores, lowest)), 0);
}

// A matrix product would multiply a masked NaN or infinity by its weight of zero, and give NaN. So products take only
// the `finite_part` of their operands, and `nan_for_affected_queries` is added to the result.
Tensor finite_part(const Tensor& x) { return where(is_finite(x), x, 0); }

// Which rows of [..., length, width] hold a NaN or an infinity, as [..., length].
Tensor non_finite_rows(const Tensor& x) { return ~reduce_all(is_finite(x), -1); }

// NaN for each query that sees a key where either of the two is marked as not finite, and zero for the other queries.
// The result is [..., queries, 1].
Tensor nan_for_affected_queries(const Tensor& non_finite_queries, const Tensor& non_finite_keys, const Tensor& visible,
                                DType dtype) {
  const Tensor non_finite_pairs = expand_dims(non_finite_queries, -1) | expand_dims(non_finite_keys, -2);
  const Tensor is_affected = reduce_any(visible & non_finite_pairs, -1, {.keepdims = true});
  return where(is_affected, scalar(std::numeric_limits<double>::quiet_NaN(), dtype), 0);
}

}  // namespace

double scale_for(const OpAttributes& op, int64_t depth) {
  const auto scale = op.attr<double>("scale");
  return scale != kDefaultScale ? scale : 1 / std::sqrt(std::max<int64_t>(depth, 1));
}

Tensors decompose_attention(const FusedCall& call) {
  const Tensor& query = call.input(kQuery);
  const Tensor& key = call.input(kKey);
  const Tensor& value = call.input(kValue);

  const Tensor visible = visible_pairs(call, kForwardOffsetInput);
  const Tensor weights = attention_weights(finite_part(query), finite_part(key), scale_tensor(call, query), visible);
  const Tensor non_finite_keys = non_finite_rows(key) | non_finite_rows(value);
  const Tensor nans = nan_for_affected_queries(non_finite_rows(query), non_finite_keys, visible, query.dtype());
  return {matmul(weights, finite_part(value)) + nans};
}

// AttentionGrad computes the following, and this rule goes through it backwards. `grad_z` is the gradient of z.
//   dweights = dy * transpose(value)
//   dscores  = softmax_grad(weights, dweights)
//   dquery   = scale * dscores * key
//   dkey     = scale * transpose(dscores) * query
//   dvalue   = transpose(weights) * dy
void attention_grad_gradients(Backward& b) {
  const Tensor query = finite_part(b.input(kQuery));
  const Tensor grad_dquery = finite_part(b.upstream(kQuery));
  const Tensor key = finite_part(b.input(kKey));
  const Tensor grad_dkey = finite_part(b.upstream(kKey));
  const Tensor value = finite_part(b.input(kValue));
  const Tensor grad_dvalue = finite_part(b.upstream(kValue));

  const Tensor visible = visible_pairs(b, kBackwardOffsetInput);
  const auto non_finite = [&](int input) {
    return non_finite_rows(b.input(input)) | non_finite_rows(b.upstream(input));
  };
  const Tensor nans =
      nan_for_affected_queries(non_finite(kQuery), non_finite(kKey) | non_finite(kValue), visible, query.dtype());
  // The products of masked pairs can overflow although their operands are finite, so they are set to zero.
  const auto masked = [&](const Tensor& products) { return where(visible, products, 0); };

  const Tensor scale = scale_tensor(b, b.input(kQuery));
  const Tensor weights = attention_weights(query, key, scale, visible);
  const Tensor grad_dscores = masked((pairwise_dots(grad_dquery, key) + pairwise_dots(query, grad_dkey)) * scale);
  const Tensor grad_dweights = softmax_grad(weights, grad_dscores);
  if (b.needs(kDy)) b.set(kDy, matmul(grad_dweights, value) + matmul(weights, grad_dvalue) + nans);
  if (!b.needs(kQuery) && !b.needs(kKey) && !b.needs(kValue)) return;  // As in `jvp`, which must not read dy.

  // As in the kernel, the NaN of a query whose dy is zero reaches nothing but that query's own result.
  const Tensor dy = b.input(kDy) + where(b.input(kDy) == 0, 0, nans);
  const Tensor dweights = masked(pairwise_dots(dy, value));
  const Tensor dscores = softmax_grad(weights, dweights);
  const Tensor grad_weights =
      masked(pairwise_dots(dy, grad_dvalue)) + softmax_grad_to_softmax(weights, dweights, grad_dscores);
  const Tensor grad_scores = softmax_grad(weights, grad_weights);

  if (b.needs(kQuery)) b.set(kQuery, (matmul(dscores, grad_dkey) + matmul(grad_scores, key)) * scale);
  if (b.needs(kKey)) {
    b.set(kKey, (sum_over_queries(dscores, grad_dquery) + sum_over_queries(grad_scores, query)) * scale);
  }
  if (b.needs(kValue)) b.set(kValue, sum_over_queries(grad_dweights, dy));
}

}  // namespace tapeflow::attention_formula
