// Scaled dot-product attention.
#include "tapeflow/nn/attention.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/nn/attention.hpp"
#include "lib/ops/nn/attention_formula.hpp"
#include "lib/ops/nn/softmax.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

// The inputs of both ops. Only the gradient op has the last. After them comes the query offset, if there is one.
enum : uint8_t { kQuery, kKey, kValue, kMask, kDy };
constexpr int kForwardOffset = kMask + 1;
constexpr int kBackwardOffset = kDy + 1;

// The value of `scale` that stands for 1 / sqrt(depth), which a graph may not know yet.
constexpr double kDefaultScale = 0;

Shape with_extent(Shape shape, int axis, int64_t extent) {
  shape.set(axis, extent);
  return shape;
}

void check_query_offset(const OpCall& call, int input) {
  const auto causal = call.attr<bool>("causal");
  if (call.num_inputs() > input + 1) fail("takes one query_offset, not {}", call.num_inputs() - input);
  if (call.num_inputs() > input) {
    if (!causal) fail("query_offset places the queries for causal attention; set .causal = true, or leave it out");
    const Shape& shape = call.shape(input);
    if (shape.rank() > 0 && !shape.is_compatible_with({1})) {
      fail("query_offset must be one number, but has shape {}; give each example its own position with a mask", shape);
    }
    return;
  }
  const int64_t queries = call.shape(kQuery).dim(-2), keys = call.shape(kKey).dim(-2);
  if (causal && queries != kUnknown && queries < keys) {
    fail(
        "causal attention has fewer queries ({}) than keys ({}), so say where the queries stand: .query_offset = {} if "
        "they are the last positions, as in decoding from a cache, or 0 if they are the first",
        queries, keys, keys - queries);
  }
}

Shape attention_shape(const OpCall& call, int offset_input) {
  const Shape &query = call.shape(kQuery), &key = call.shape(kKey), &value = call.shape(kValue);
  const bool fit = std::min({query.rank(), key.rank(), value.rank()}) >= 2 &&
                   with_extent(query, -2, key.dim(-2)).is_compatible_with(key) &&
                   with_extent(value, -1, key.dim(-1)).is_compatible_with(key);
  if (!fit) {
    fail(
        "the query {}, key {} and value {} must be [..., queries, depth], [..., keys, depth] and [..., keys, width], "
        "with the same leading axes",
        query, key, value);
  }
  const Shape scores = with_extent(query, -1, key.dim(-2));
  require_broadcast(call.shape(kMask), scores, "the mask");
  check_query_offset(call, offset_input);
  const auto scale = call.attr<double>("scale");
  const bool usable =
      visit_floating(call.dtype(kQuery), [&]<class T>() { return std::isnormal(static_cast<T>(scale)); });
  if (scale != kDefaultScale && (scale < 0 || !usable)) fail("the scale is {}, but must be positive and finite", scale);
  return with_extent(query, -1, value.dim(-1));
}

kernels::MaskLayout mask_layout(const Shape& mask, const Shape& query) {
  int64_t strides[Shape::kMaxRank] = {};
  const int batch_rank = query.rank() - 2;
  for (int64_t axis = -1, stride = 1; axis >= -mask.rank(); stride *= mask[axis--]) {
    if (mask[axis] != 1) strides[query.rank() + axis] = stride;
  }
  kernels::MaskLayout layout = {
      .batch_rank = batch_rank, .query_stride = strides[batch_rank], .key_stride = strides[batch_rank + 1]};
  std::copy_n(query.begin(), batch_rank, layout.batch_dims.begin());
  std::copy_n(strides, batch_rank, layout.batch_strides.begin());
  return layout;
}

double scale_for(const OpAttributes& op, int64_t depth) {
  const auto scale = op.attr<double>("scale");
  return scale != kDefaultScale ? scale : 1 / std::sqrt(std::max<int64_t>(depth, 1));
}

kernels::Attention plan(const OpCall& call) {
  const Shape &query = call.shape(kQuery), &value = call.shape(kValue);
  return {.batches = around_axis(query, -2).outer,
          .queries = query[-2],
          .keys = value[-2],
          .depth = query[-1],
          .value_depth = value[-1],
          .scale = scale_for(call, query[-1]),
          .causal = call.attr<bool>("causal"),
          .mask = mask_layout(call.shape(kMask), query)};
}

// A scalar true is how a caller gives no mask.
template <class T>
kernels::AttentionInputs<T> inputs(Buffers buffers, bool scalar_mask) {
  const bool* mask = buffers.in<bool>(kMask);
  return {buffers.in<T>(kQuery), buffers.in<T>(kKey), buffers.in<T>(kValue), scalar_mask && *mask ? nullptr : mask};
}

// The offset is read when the kernel runs, so that one plan serves every position.
kernels::Attention with_query_offset(kernels::Attention shape, const void* stored, DType dtype) {
  const int64_t offset = dtype == int32 ? *static_cast<const int32_t*>(stored) : *static_cast<const int64_t*>(stored);
  if (offset < 0) fail("query_offset is {}, but counts from the first key and so cannot be negative", offset);
  shape.query_offset = std::min(offset, shape.keys);
  return shape;
}

template <bool kBackward>
Kernel attention_kernel(const OpCall& call) {
  constexpr int kOffset = kBackward ? kBackwardOffset : kForwardOffset;
  const bool scalar_mask = call.shape(kMask).rank() == 0;
  const bool has_offset = call.num_inputs() > kOffset;
  const DType offset_type = has_offset ? call.dtype(kOffset) : int64;
  return visit_floating(call.dtype(kQuery), [&, planned = plan(call)]<class T>() -> Kernel {
    return [=](Buffers buffers) {
      const kernels::Attention shape =
          has_offset ? with_query_offset(planned, buffers.in<void>(kOffset), offset_type) : planned;
      if (!kBackward) return kernels::attend(shape, inputs<T>(buffers, scalar_mask), buffers.out<T>());
      kernels::attend_backward<T>(shape, inputs<T>(buffers, scalar_mask), buffers.in<T>(kDy),
                                  {buffers.out<T>(kQuery), buffers.out<T>(kKey), buffers.out<T>(kValue)});
    };
  });
}

constexpr OpDef attention_op(std::string_view name) {
  return OpDef(name)
      .input("query", "T")
      .input("key", "T")
      .input("value", "T")
      .input("mask", boolean)
      .attr("causal", false)
      .attr("scale", kDefaultScale)
      .attr("N", AttrKind::integer)
      .at_least(0)
      .type("T", kFloating)
      .type("Toffset", kIndex, int64);
}

Tensor scale_tensor(const Backward& b) {
  const int64_t depth = b.input_shape(kQuery).dim(-1);
  const DType dtype = b.input_dtype(kQuery);
  if (depth != Shape::kUnknown || b.attr<double>("scale") != kDefaultScale) return scalar(scale_for(b, depth), dtype);
  return rsqrt(cast(extent_of(b.input(kQuery), -1), dtype));
}

// Which keys each query of the gradient op sees.
Tensor visible_pairs(const Backward& b) {
  if (!b.attr<bool>("causal")) return b.input(kMask);
  const Tensor offset = b.num_inputs() > kBackwardOffset ? b.input(kBackwardOffset) : Tensor();
  return b.input(kMask) & attention_formula::causal_mask(b.input(kQuery), b.input(kKey), offset);
}

// NaN for each query that holds or sees something that is not finite, and else zero.
Tensor nan_for_spoiled_queries(const Backward& b, const Tensor& visible) {
  using attention_formula::has_non_finite;
  const auto spoiled = [&](int input) { return has_non_finite(b.input(input)) | has_non_finite(b.upstream(input)); };
  const Tensor pairs = expand_dims(spoiled(kQuery), -1) | expand_dims(spoiled(kKey) | spoiled(kValue), -2);
  return attention_formula::nan_where_any(visible & pairs, b.input_dtype(kQuery));
}

// The op gives dquery = scale * slopes * key, dkey = scale * transpose(slopes) * query
// and dvalue = transpose(weights) * dy.
void grad_gradients(Backward& b) {
  const auto pairs = [](const Tensor& per_query, const Tensor& per_key) {
    return matmul(per_query, per_key, {.transpose_b = true});
  };
  const auto to_keys = [](const Tensor& factors, const Tensor& per_query) {
    return matmul(factors, per_query, {.transpose_a = true});
  };
  using attention_formula::finite_part;
  const Tensor query = finite_part(b.input(kQuery)), of_dquery = finite_part(b.upstream(kQuery));
  const Tensor key = finite_part(b.input(kKey)), of_dkey = finite_part(b.upstream(kKey));
  const Tensor value = finite_part(b.input(kValue)), of_dvalue = finite_part(b.upstream(kValue));
  const Tensor visible = visible_pairs(b);
  const Tensor spoiled = nan_for_spoiled_queries(b, visible);
  // As in the kernel, a query with no upstream spoils nothing but its own result.
  const Tensor dy = b.input(kDy) + where(b.input(kDy) == 0, 0, spoiled);
  // Hidden products of finite operands can still overflow.
  const auto if_visible = [&](const Tensor& products) { return where(visible, products, 0); };

  const Tensor scale = scale_tensor(b);
  const Tensor weights = attention_formula::weights(pairs(query, key) * scale, visible);
  const Tensor dweights = if_visible(pairs(dy, value));
  const Tensor slopes = softmax_grad(weights, dweights);

  const Tensor of_slopes = if_visible((pairs(of_dquery, key) + pairs(query, of_dkey)) * scale);
  const Tensor of_dweights = softmax_grad(weights, of_slopes);
  const Tensor of_weights = if_visible(pairs(dy, of_dvalue)) + softmax_grad_to_softmax(weights, dweights, of_slopes);
  const Tensor of_scores = softmax_grad(weights, of_weights);
  if (b.needs(kQuery)) b.set(kQuery, (matmul(slopes, of_dkey) + matmul(of_scores, key)) * scale);
  if (b.needs(kKey)) b.set(kKey, (to_keys(slopes, of_dquery) + to_keys(of_scores, query)) * scale);
  if (b.needs(kValue)) b.set(kValue, to_keys(of_dweights, dy));
  if (b.needs(kDy)) b.set(kDy, matmul(of_dweights, value) + matmul(weights, of_dvalue) + spoiled);
}

constexpr OpDef kAttentionGrad = attention_op("AttentionGrad")
                                     .input("dy", "T")
                                     .inputs("query_offset", "Toffset", "N")
                                     .output("dquery", "T")
                                     .output("dkey", "T")
                                     .output("dvalue", "T")
                                     .shapes([](const OpCall& call) {
                                       merge_shapes(attention_shape(call, kBackwardOffset), call.shape(kDy));
                                       return Shapes{call.shape(kQuery), call.shape(kKey), call.shape(kValue)};
                                     })
                                     .kernel(attention_kernel<true>)
                                     .gradients(kInputs, grad_gradients);

void attention_gradients(Backward& b) {
  const Input inputs[] = {b.input(kQuery), b.input(kKey), b.input(kValue),
                          b.input(kMask),  b.upstream(),  b.input(b.num_inputs() - 1)};
  // The last is the query offset, if there is one.
  Tensors gradients = execute_all(kAttentionGrad, std::span(inputs).first(b.num_inputs() + 1), b.attrs());
  for (const int input : {kQuery, kKey, kValue}) b.set(input, std::move(gradients[input]));
}

constexpr OpDef kAttention = attention_op("Attention")
                                 .inputs("query_offset", "Toffset", "N")
                                 .output("output", "T")
                                 .shape([](const OpCall& call) { return attention_shape(call, kForwardOffset); })
                                 .kernel(attention_kernel<false>)
                                 .gradients(kInputs, attention_gradients);

}  // namespace

OpList attention_ops() {
  static constexpr const OpDef* kOps[] = {&kAttention, &kAttentionGrad};
  return kOps;
}

Tensor nn::scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                        const AttentionOptions& options) {
  if (options.scale == kDefaultScale) fail("Attention: the scale is 0, but must be positive and finite");
  const Tensor mask = options.mask.defined() ? options.mask : scalar(true, boolean);
  const Attr attrs[] = {options.causal, options.scale.value_or(kDefaultScale)};
  const Tensor& offset = options.query_offset.tensor();
  if (!offset.defined()) return execute(kAttention, {query, key, value, mask}, attrs);
  return execute(kAttention, {query, key, value, mask, offset}, attrs);
}

}  // namespace tapeflow
