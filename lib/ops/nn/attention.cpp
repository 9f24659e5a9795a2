// The ops Attention and AttentionGrad. attention_formula.cpp has the rules that write them out in simpler ops.
#include "tapeflow/nn/attention.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/nn/attention.hpp"
#include "lib/ops/nn/attention_batching.hpp"
#include "lib/ops/nn/attention_formula.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/slicing.hpp"

namespace tapeflow {
namespace {

static_assert(kernels::MaskLayout::kMaxBatchRank + 2 >= Shape::kMaxRank);

using namespace attention_formula;

Shape with_extent(Shape shape, int axis, int64_t extent) {
  shape.set(axis, extent);
  return shape;
}

void check_query_key_value(const Shape& query, const Shape& key, const Shape& value) {
  const bool fit = std::min({query.rank(), key.rank(), value.rank()}) >= 2 &&
                   with_extent(query, -2, key.dim(-2)).is_compatible_with(key) &&
                   with_extent(value, -1, key.dim(-1)).is_compatible_with(key);
  if (!fit) {
    fail(
        "the query {}, key {} and value {} must be [..., queries, depth], [..., keys, depth] and [..., keys, width], "
        "with the same leading axes",
        query, key, value);
  }
}

void check_query_offset(const OpCall& call, int input) {
  const auto causal = call.attr<bool>("causal");
  const int offsets = call.num_inputs() - input;
  if (offsets > 1) fail("takes one query_offset, not {}", offsets);
  if (offsets == 1) {
    if (!causal) fail("query_offset places the queries for causal attention; set .causal = true, or leave it out");
    const Shape& shape = call.shape(input);
    if (shape.rank() > 0 && !shape.is_compatible_with({1})) {
      fail("query_offset must be one number, but has shape {}; give each example its own position with a mask", shape);
    }
    return;
  }

  const int64_t queries = call.shape(kQuery).dim(-2);
  const int64_t keys = call.shape(kKey).dim(-2);
  if (causal && queries != kUnknown && queries < keys) {
    fail(
        "causal attention has fewer queries ({}) than keys ({}), so say where the queries stand: .query_offset = {} if "
        "they are the last positions, as in decoding from a cache, or 0 if they are the first",
        queries, keys, keys - queries);
  }
}

void check_scale(const OpCall& call) {
  const auto scale = call.attr<double>("scale");
  if (scale == kDefaultScale) return;
  const bool fits_dtype =
      visit_floating(call.dtype(kQuery), [&]<class T>() { return std::isnormal(static_cast<T>(scale)); });
  if (scale < 0 || !fits_dtype) fail("the scale is {}, but must be positive and finite", scale);
}

// Checks what the two ops share, and returns the shape of Attention's output.
Shape checked_output_shape(const OpCall& call, int offset_input) {
  const Shape& query = call.shape(kQuery);
  const Shape& key = call.shape(kKey);
  const Shape& value = call.shape(kValue);
  check_query_key_value(query, key, value);
  const Shape scores = with_extent(query, -1, key.dim(-2));
  require_broadcast(call.shape(kMask), scores, "the mask");
  check_query_offset(call, offset_input);
  check_scale(call);
  return with_extent(query, -1, value.dim(-1));
}

kernels::MaskLayout mask_layout(const Shape& mask, const Shape& query) {
  // The mask's stride along each axis of the scores. It stays 0 along the axes over which the mask is broadcast.
  int64_t strides[Shape::kMaxRank] = {};
  int64_t stride = 1;
  for (int axis = -1; axis >= -mask.rank(); --axis) {
    if (mask[axis] != 1) strides[query.rank() + axis] = stride;
    stride *= mask[axis];
  }

  const int batch_rank = query.rank() - 2;
  kernels::MaskLayout layout = {
      .batch_rank = batch_rank, .query_stride = strides[batch_rank], .key_stride = strides[batch_rank + 1]};
  std::copy_n(query.begin(), batch_rank, layout.batch_dims.begin());
  std::copy_n(strides, batch_rank, layout.batch_strides.begin());
  return layout;
}

kernels::Attention attention_of(const OpCall& call) {
  const Shape& query = call.shape(kQuery);
  const Shape& value = call.shape(kValue);
  return {.batches = around_axis(query, -2).outer,
          .queries = query[-2],
          .keys = value[-2],
          .depth = query[-1],
          .value_depth = value[-1],
          .scale = scale_for(call, query[-1]),
          .causal = call.attr<bool>("causal"),
          .mask = mask_layout(call.shape(kMask), query)};
}

// What the kernels of the two ops share: the arguments that are fixed in advance, and how to read the others.
class KernelArguments {
 public:
  KernelArguments(const OpCall& call, int offset_input)
      : attention_(attention_of(call)),
        mask_is_scalar_(call.shape(kMask).rank() == 0),
        offset_input_(offset_input),
        has_offset_(call.num_inputs() > offset_input),
        offset_is_int32_(has_offset_ && call.dtype(offset_input) == int32) {}

  // The query offset is read on each run, so that one plan serves every position of a decoder.
  kernels::Attention attention(Buffers buffers) const {
    if (!has_offset_) return attention_;
    // The signature allows only int32 and int64.
    const int64_t offset = offset_is_int32_ ? *buffers.in<int32_t>(offset_input_) : *buffers.in<int64_t>(offset_input_);
    if (offset < 0) fail("query_offset is {}, but counts from the first key and so cannot be negative", offset);
    kernels::Attention at_offset = attention_;
    at_offset.query_offset = std::min(offset, attention_.keys);
    return at_offset;
  }

  template <class T>
  kernels::AttentionInputs<T> inputs(Buffers buffers) const {
    const bool* mask = buffers.in<bool>(kMask);
    const bool is_unmasked = mask_is_scalar_ && *mask;  // A caller who has no mask passes a scalar true.
    return {.query = buffers.in<T>(kQuery),
            .key = buffers.in<T>(kKey),
            .value = buffers.in<T>(kValue),
            .mask = is_unmasked ? nullptr : mask};
  }

 private:
  kernels::Attention attention_;
  bool mask_is_scalar_;
  int offset_input_;
  bool has_offset_;
  bool offset_is_int32_;
};

// Both ops divide along the leading axes. `products` is how many each has of the size of query * transpose(key).
Slicings slice_batch_axes(const OpCall& call, int products) {
  const Shape& query = call.shape(kQuery);
  const auto keys = static_cast<double>(call.shape(kKey)[-2]);
  Slicings slicings{.multiply_adds = products * keys * static_cast<double>(query.num_elements())};
  for (int axis = 0; axis < query.rank() - 2; ++axis) {
    Slicing way = along_axis(call, axis, {kQuery, kKey, kValue});
    way.inputs[kMask] = axis_before_broadcast(call.shape(kMask), query.rank(), axis);
    slicings.ways.push_back(std::move(way));
  }
  return slicings;
}

Slicings slice_attention(const OpCall& call) { return slice_batch_axes(call, /*products=*/2); }

Slicings slice_attention_grad(const OpCall& call) {
  Slicings slicings = slice_batch_axes(call, /*products=*/5);
  for (Slicing& way : slicings.ways) way.inputs[kDy] = way.inputs[kQuery];
  return slicings;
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

Shapes attention_grad_shapes(const OpCall& call) {
  merge_shapes(checked_output_shape(call, kBackwardOffsetInput), call.shape(kDy));  // Called only for its check.
  return {call.shape(kQuery), call.shape(kKey), call.shape(kValue)};
}

Kernel attention_grad_kernel(const OpCall& call) {
  const KernelArguments arguments(call, kBackwardOffsetInput);
  return visit_floating(call.dtype(kQuery), [&]<class T>() -> Kernel {
    return [arguments](Buffers buffers) {
      const kernels::AttentionGradients<T> gradients = {
          .query = buffers.out<T>(kQuery), .key = buffers.out<T>(kKey), .value = buffers.out<T>(kValue)};
      kernels::attend_backward(arguments.attention(buffers), arguments.inputs<T>(buffers), buffers.in<T>(kDy),
                               gradients);
    };
  });
}

constexpr OpDef kAttentionGrad = attention_op("AttentionGrad")
                                     .input("dy", "T")
                                     .inputs("query_offset", "Toffset", "N")
                                     .output("dquery", "T")
                                     .output("dkey", "T")
                                     .output("dvalue", "T")
                                     .shapes(attention_grad_shapes)
                                     .kernel(attention_grad_kernel)
                                     .batching(batch_attention_grad)
                                     .slicing(slice_attention_grad)
                                     .gradients(kInputs, attention_grad_gradients);

Shape attention_shape(const OpCall& call) { return checked_output_shape(call, kForwardOffsetInput); }

Kernel attention_kernel(const OpCall& call) {
  const KernelArguments arguments(call, kForwardOffsetInput);
  return visit_floating(call.dtype(kQuery), [&]<class T>() -> Kernel {
    return [arguments](Buffers buffers) {
      kernels::attend(arguments.attention(buffers), arguments.inputs<T>(buffers), buffers.out<T>());
    };
  });
}

Tensors run_attention_grad(const Backward& b) {
  const Tensor& query = b.input(kQuery);
  const Tensor& key = b.input(kKey);
  const Tensor& value = b.input(kValue);
  const Tensor& mask = b.input(kMask);
  const bool has_offset = b.num_inputs() > kForwardOffsetInput;
  if (!has_offset) return execute_all(kAttentionGrad, {query, key, value, mask, b.upstream()}, b.attrs());
  return execute_all(kAttentionGrad, {query, key, value, mask, b.upstream(), b.input(kForwardOffsetInput)}, b.attrs());
}

void attention_gradients(Backward& b) {
  Tensors gradients = run_attention_grad(b);
  for (const int input : {kQuery, kKey, kValue}) b.set(input, std::move(gradients[input]));
}

constexpr OpDef kAttention = attention_op("Attention")
                                 .inputs("query_offset", "Toffset", "N")
                                 .output("output", "T")
                                 .shape(attention_shape)
                                 .kernel(attention_kernel)
                                 .batching(batch_attention)
                                 .slicing(slice_attention)
                                 .gradients(kInputs, attention_gradients)
                                 .decomposition(decompose_attention);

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
