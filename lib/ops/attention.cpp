// Scaled dot-product attention.
#include "tapeflow/attention.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/attention.hpp"
#include "lib/ops/axis.hpp"
#include "lib/ops/extents.hpp"
#include "lib/ops/softmax.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/cumulative.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/softmax.hpp"

namespace tapeflow {
namespace {

// The inputs of both ops. Only the gradient op has the last.
enum : uint8_t { kQuery, kKey, kValue, kMask, kDy };

// The value of `scale` that stands for 1 / sqrt(depth), which a graph may not know yet.
constexpr double kDefaultScale = 0;

Shape with_extent(Shape shape, int axis, int64_t extent) {
  shape.set(axis, extent);
  return shape;
}

Shape attention_shape(const OpCall& call) {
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

template <bool kBackward>
Kernel attention_kernel(const OpCall& call) {
  const bool scalar_mask = call.shape(kMask).rank() == 0;
  return visit_floating(call.dtype(kQuery), [&, shape = plan(call)]<class T>() -> Kernel {
    return [=](Buffers buffers) {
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
      .type("T", kFloating);
}

Tensor scale_tensor(const Backward& b) {
  const int64_t depth = b.input_shape(kQuery).dim(-1);
  const DType dtype = b.input_dtype(kQuery);
  if (depth != Shape::kUnknown || b.attr<double>("scale") != kDefaultScale) return scalar(scale_for(b, depth), dtype);
  return rsqrt(cast(extent_of(b.input(kQuery), -1), dtype));
}

// The weights, from simpler ops. A hidden score is finite, so that a query that sees nothing gets no NaN on the way.
Tensor weights_of(const Backward& b, const Tensor& scores) {
  Tensor visible = b.input(kMask);
  if (b.attr<bool>("causal")) {
    const Tensor steps = ones(dims_of(scores), int32);
    visible = logical_and(visible, less_equal(cumsum(steps, -1), cumsum(steps, -2)));
  }
  const double lowest =
      scores.dtype() == float32 ? std::numeric_limits<float>::lowest() : std::numeric_limits<double>::lowest();
  return where(visible, nn::softmax(where(visible, scores, lowest)), 0);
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
  const Tensor &query = b.input(kQuery), &key = b.input(kKey), &value = b.input(kValue), &dy = b.input(kDy);
  const Tensor &of_dquery = b.upstream(kQuery), &of_dkey = b.upstream(kKey), &of_dvalue = b.upstream(kValue);
  const Tensor scale = scale_tensor(b);
  const Tensor weights = weights_of(b, pairs(query, key) * scale);
  const Tensor dweights = pairs(dy, value);
  const Tensor slopes = softmax_grad(weights, dweights);

  const Tensor of_slopes = (pairs(of_dquery, key) + pairs(query, of_dkey)) * scale;
  const Tensor of_dweights = softmax_grad(weights, of_slopes);
  const Tensor of_weights = pairs(dy, of_dvalue) + softmax_grad_to_softmax(weights, dweights, of_slopes);
  const Tensor of_scores = softmax_grad(weights, of_weights);
  if (b.needs(kQuery)) b.set(kQuery, (matmul(slopes, of_dkey) + matmul(of_scores, key)) * scale);
  if (b.needs(kKey)) b.set(kKey, (to_keys(slopes, of_dquery) + to_keys(of_scores, query)) * scale);
  if (b.needs(kValue)) b.set(kValue, to_keys(of_dweights, dy));
  if (b.needs(kDy)) b.set(kDy, matmul(of_dweights, value) + matmul(weights, of_dvalue));
}

constexpr OpDef kAttentionGrad = attention_op("AttentionGrad")
                                     .input("dy", "T")
                                     .output("dquery", "T")
                                     .output("dkey", "T")
                                     .output("dvalue", "T")
                                     .shapes([](const OpCall& call) {
                                       merge_shapes(attention_shape(call), call.shape(kDy));
                                       return Shapes{call.shape(kQuery), call.shape(kKey), call.shape(kValue)};
                                     })
                                     .kernel(attention_kernel<true>)
                                     .gradients(kInputs, grad_gradients);

void attention_gradients(Backward& b) {
  Tensors gradients = execute_all(
      kAttentionGrad, {b.input(kQuery), b.input(kKey), b.input(kValue), b.input(kMask), b.upstream()}, b.attrs());
  for (const int input : {kQuery, kKey, kValue}) b.set(input, std::move(gradients[input]));
}

constexpr OpDef kAttention = attention_op("Attention")
                                 .output("output", "T")
                                 .shape(attention_shape)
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
  return execute(kAttention, {query, key, value, mask}, {options.causal, options.scale.value_or(kDefaultScale)});
}

}  // namespace tapeflow
