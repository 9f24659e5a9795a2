#include "lib/ops/nn/attention_formula.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "lib/ops/nn/softmax.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/folding.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::attention_formula {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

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

// What a call does to each pair of a query and a key. The tensors broadcast to [..., queries, keys].
struct Pairs {
  // `Use` is FusedCall or Backward.
  template <class Use>
  explicit Pairs(const Use& use) : visible(use.input(kMask)) {
    const LastInputs last(use.op());
    if (use.template attr<bool>("causal")) {
      const Tensor offset = use.num_inputs() > last.offset ? use.input(last.offset) : Tensor();
      visible = visible & causal_mask(use.input(kQuery), use.input(kKey), offset);
    }
    if (!last.is_v2) return;
    bias = use.input(last.bias);
    keep = use.input(last.keep);
    visible = visible & (bias != kMinusInfinity);
  }

  Tensor after_dropout(const Tensor& weights) const { return keep.defined() ? where(keep, weights, 0) : weights; }

  Tensor visible;
  Tensor bias;  // This and `keep` may be empty handles.
  Tensor keep;
};

// Converts between the heads of the keys and those of the queries, of which there may be a multiple.
class HeadGroups {
 public:
  HeadGroups(const Tensor& query, const Tensor& key) : key_(key) {
    if (query.rank() < -kHeads) return;
    const int64_t heads = query.shape().dim(kHeads);
    if (heads != kUnknown && heads == key.shape().dim(kHeads)) return;
    group_size_ = floordiv(extent_of(query, kHeads), maximum(extent_of(key, kHeads), 1));
    key_heads_ = floordiv(range(extent_of(query, kHeads)), group_size_);
  }

  // Repeats each head of the keys or values for the query heads that share it.
  Tensor repeated(const Tensor& x) const { return key_heads_.defined() ? gather(x, key_heads_, x.rank() + kHeads) : x; }

  // The transpose of `repeated`.
  Tensor summed(const Tensor& x) const {
    if (!key_heads_.defined()) return x;
    const int axis = x.rank() + kHeads;
    return reduce_sum(split_axis(x, axis, {extent_of(key_, kHeads), group_size_}), axis + 1);
  }

 private:
  Tensor key_;
  Tensor group_size_;
  Tensor key_heads_;  // The key head of each query head. It is an empty handle if they are known to be the same.
};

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

// What stands for a masked score. It is finite for a query that sees no key, which then gets zeros and not NaN.
Tensor masked_score(const Pairs& pairs, DType dtype) {
  if (!pairs.bias.defined()) {
    return scalar(visit_floating(dtype, []<class T>() -> double { return std::numeric_limits<T>::lowest(); }), dtype);
  }
  // A bias may take visible scores down to the lowest finite number, so masked ones must be lower still.
  const Tensor& visible = pairs.visible;
  const Tensor sees_a_key = visible.rank() == 0 ? visible : reduce_any(visible, -1, {.keepdims = true});
  return where(sees_a_key, scalar(kMinusInfinity, dtype), 0);
}

// The softmax of the visible scores, with zeros for the masked ones.
Tensor attention_weights(const Tensor& query, const Tensor& key, const Tensor& scale, const Pairs& pairs) {
  Tensor scores = pairwise_dots(query, key) * scale;
  if (pairs.bias.defined()) scores = scores + pairs.bias;
  return where(pairs.visible, nn::softmax(where(pairs.visible, scores, masked_score(pairs, scores.dtype()))), 0);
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
  const HeadGroups groups(query, call.input(kKey));
  const Tensor key = groups.repeated(call.input(kKey));
  const Tensor value = groups.repeated(call.input(kValue));

  const Pairs pairs(call);
  const Tensor weights = attention_weights(finite_part(query), finite_part(key), scale_tensor(call, query), pairs);
  const Tensor non_finite_keys = non_finite_rows(key) | non_finite_rows(value);
  const Tensor nans = nan_for_affected_queries(non_finite_rows(query), non_finite_keys, pairs.visible, query.dtype());
  return {matmul(pairs.after_dropout(weights), finite_part(value)) + nans};
}

// The gradient ops compute the following, and this rule goes through it backwards. `grad_z` is the gradient of z.
//   dweights = keep * (dy * transpose(value))
//   dscores  = softmax_grad(weights, dweights)
//   dquery   = scale * dscores * key
//   dkey     = scale * transpose(dscores) * query
//   dvalue   = transpose(keep * weights) * dy
void attention_grad_gradients(Backward& b) {
  const LastInputs last(b.op());
  const HeadGroups groups(b.input(kQuery), b.input(kKey));
  const Tensor query = finite_part(b.input(kQuery));
  const Tensor grad_dquery = finite_part(b.upstream(kQuery));
  const Tensor key = groups.repeated(finite_part(b.input(kKey)));
  const Tensor grad_dkey = groups.repeated(finite_part(b.upstream(kKey)));
  const Tensor value = groups.repeated(finite_part(b.input(kValue)));
  const Tensor grad_dvalue = groups.repeated(finite_part(b.upstream(kValue)));

  const Pairs pairs(b);
  const auto non_finite = [&](int input) {
    if (input == kQuery) return non_finite_rows(b.input(input)) | non_finite_rows(b.upstream(input));
    return non_finite_rows(groups.repeated(b.input(input))) | non_finite_rows(groups.repeated(b.upstream(input)));
  };
  const Tensor nans =
      nan_for_affected_queries(non_finite(kQuery), non_finite(kKey) | non_finite(kValue), pairs.visible, query.dtype());
  // The products of masked pairs can overflow although their operands are finite, so they are set to zero.
  const auto masked = [&](const Tensor& products) { return where(pairs.visible, products, 0); };

  const Tensor scale = scale_tensor(b, b.input(kQuery));
  const Tensor weights = attention_weights(query, key, scale, pairs);
  Tensor grad_dscores = (pairwise_dots(grad_dquery, key) + pairwise_dots(query, grad_dkey)) * scale;
  const bool gave_dscores = last.is_v2 && b.attr<bool>("compute_dscores");
  if (gave_dscores && b.has_upstream(kDscores)) grad_dscores = grad_dscores + b.upstream(kDscores);
  grad_dscores = masked(grad_dscores);
  const Tensor grad_dweights = pairs.after_dropout(softmax_grad(weights, grad_dscores));
  if (b.needs(kDy)) b.set(kDy, matmul(grad_dweights, value) + matmul(pairs.after_dropout(weights), grad_dvalue) + nans);
  const bool needs_bias = last.is_v2 && b.needs(last.bias);
  // As in `jvp`, which must not read dy.
  if (!b.needs(kQuery) && !b.needs(kKey) && !b.needs(kValue) && !needs_bias) return;

  // As in the kernel, the NaN of a query whose dy is zero reaches nothing but that query's own result.
  const Tensor dy = b.input(kDy) + where(b.input(kDy) == 0, 0, nans);
  const Tensor dweights = pairs.after_dropout(masked(pairwise_dots(dy, value)));
  const Tensor dscores = softmax_grad(weights, dweights);
  const Tensor grad_weights = pairs.after_dropout(masked(pairwise_dots(dy, grad_dvalue))) +
                              softmax_grad_to_softmax(weights, dweights, grad_dscores);
  const Tensor grad_scores = softmax_grad(weights, grad_weights);

  if (b.needs(kQuery)) b.set(kQuery, (matmul(dscores, grad_dkey) + matmul(grad_scores, key)) * scale);
  if (b.needs(kKey)) {
    b.set(kKey, groups.summed(sum_over_queries(dscores, grad_dquery) + sum_over_queries(grad_scores, query)) * scale);
  }
  if (b.needs(kValue)) b.set(kValue, groups.summed(sum_over_queries(grad_dweights, dy)));
  if (needs_bias) b.set(last.bias, sum_to_shape(masked(grad_scores), b.input_dims(last.bias)));
}

}  // namespace tapeflow::attention_formula
