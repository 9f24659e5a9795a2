// The ops Attention and AttentionGrad, and their V2 forms, which also take a bias and the mask of a dropout.
// attention_formula.cpp has the rules that write them out in simpler ops.
#include "tapeflow/nn/attention.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/nn/attention.hpp"
#include "lib/ops/nn/attention_batching.hpp"
#include "lib/ops/nn/attention_formula.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/folding.hpp"
#include "lib/ops/support/slicing.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/random.hpp"

namespace tapeflow {
namespace {

static_assert(kernels::MaskLayout::kMaxBatchRank + 2 >= Shape::kMaxRank);

using namespace attention_formula;

Shape with_extent(Shape shape, int axis, int64_t extent) {
  shape.set(axis, extent);
  return shape;
}

// The query's shape, with the key's number of heads if each of those can serve an equal group of the query's.
Shape with_heads_of_key(const Shape& query, const Shape& key) {
  if (std::min(query.rank(), key.rank()) < -kHeads) return query;
  const int64_t heads = query.dim(kHeads);
  const int64_t key_heads = key.dim(kHeads);
  const bool divides = heads > 0 && key_heads > 0 && heads % key_heads == 0;
  return divides ? with_extent(query, kHeads, key_heads) : query;
}

void check_query_key_value(const Shape& query, const Shape& key, const Shape& value) {
  const bool fit = std::min({query.rank(), key.rank(), value.rank()}) >= 2 &&
                   with_extent(with_heads_of_key(query, key), -2, key.dim(-2)).is_compatible_with(key) &&
                   with_extent(value, -1, key.dim(-1)).is_compatible_with(key);
  if (!fit) {
    fail(
        "the query {}, key {} and value {} must be [..., queries, depth], [..., keys, depth] and [..., keys, width], "
        "with the same leading axes, except that the query may have a multiple of the heads, the last of those axes",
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

Shape scores_shape(const OpCall& call) { return with_extent(call.shape(kQuery), -1, call.shape(kKey).dim(-2)); }

// Checks what the ops share, and returns the shape of Attention's output.
Shape checked_output_shape(const OpCall& call) {
  const LastInputs last(call.op());
  const Shape& query = call.shape(kQuery);
  const Shape& key = call.shape(kKey);
  const Shape& value = call.shape(kValue);
  check_query_key_value(query, key, value);
  const Shape scores = scores_shape(call);
  require_broadcast(call.shape(kMask), scores, "the mask");
  if (last.is_v2) {
    require_broadcast(call.shape(last.bias), scores, "the bias");
    require_broadcast(call.shape(last.keep), scores, "keep");
  }
  check_query_offset(call, last.offset);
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
  kernels::Attention attention = {.batches = around_axis(query, -2).outer,
                                  .queries = query[-2],
                                  .keys = value[-2],
                                  .depth = query[-1],
                                  .value_depth = value[-1],
                                  .scale = scale_for(call, query[-1]),
                                  .causal = call.attr<bool>("causal"),
                                  .mask = mask_layout(call.shape(kMask), query)};
  if (attention.batches > 0) attention.group_size = attention.batches / around_axis(value, -2).outer;
  if (const LastInputs last(call.op()); last.is_v2) {
    attention.bias = mask_layout(call.shape(last.bias), query);
    attention.keep = mask_layout(call.shape(last.keep), query);
  }
  return attention;
}

// What the kernels of the ops share: the arguments that are fixed in advance, and how to read the others.
class KernelArguments {
 public:
  explicit KernelArguments(const OpCall& call)
      : attention_(attention_of(call)),
        last_(call.op()),
        mask_is_scalar_(call.shape(kMask).rank() == 0),
        bias_is_scalar_(last_.is_v2 && call.shape(last_.bias).rank() == 0),
        keep_is_scalar_(last_.is_v2 && call.shape(last_.keep).rank() == 0),
        has_offset_(call.num_inputs() > last_.offset),
        offset_is_int32_(has_offset_ && call.dtype(last_.offset) == int32) {}

  // The query offset is read on each run, so that one plan serves every position of a decoder.
  kernels::Attention attention(Buffers buffers) const {
    if (!has_offset_) return attention_;
    // The signature allows only int32 and int64.
    const int64_t offset = offset_is_int32_ ? *buffers.in<int32_t>(last_.offset) : *buffers.in<int64_t>(last_.offset);
    if (offset < 0) fail("query_offset is {}, but counts from the first key and so cannot be negative", offset);
    kernels::Attention at_offset = attention_;
    at_offset.query_offset = std::min(offset, attention_.keys);
    return at_offset;
  }

  template <class T>
  kernels::AttentionInputs<T> inputs(Buffers buffers) const {
    kernels::AttentionInputs<T> in = {.query = buffers.in<T>(kQuery),
                                      .key = buffers.in<T>(kKey),
                                      .value = buffers.in<T>(kValue),
                                      .mask = unless_neutral(buffers.in<bool>(kMask), mask_is_scalar_, true)};
    if (last_.is_v2) {
      in.bias = unless_neutral(buffers.in<T>(last_.bias), bias_is_scalar_, T{0});
      in.keep = unless_neutral(buffers.in<bool>(last_.keep), keep_is_scalar_, true);
    }
    return in;
  }

 private:
  // A caller who has no mask, bias or dropout passes a scalar that changes nothing, and the kernel gets null.
  template <class T>
  static const T* unless_neutral(const T* values, bool is_scalar, T neutral) {
    return is_scalar && *values == neutral ? nullptr : values;
  }

  kernels::Attention attention_;
  LastInputs last_;
  bool mask_is_scalar_;
  bool bias_is_scalar_;
  bool keep_is_scalar_;
  bool has_offset_;
  bool offset_is_int32_;
};

// The ops divide along the leading axes, apart from heads that share keys. `products` is how many the op has of the
// size of query * transpose(key).
Slicings slice_batch_axes(const OpCall& call, int products) {
  const LastInputs last(call.op());
  const Shape& query = call.shape(kQuery);
  const Shape& key = call.shape(kKey);
  Slicings slicings{.multiply_adds =
                        products * static_cast<double>(key[-2]) * static_cast<double>(query.num_elements())};
  for (int axis = 0; axis < query.rank() - 2 && query[axis] == key[axis]; ++axis) {
    Slicing way = along_axis(call, axis, {kQuery, kKey, kValue});
    for (int input = kMask; input < last.offset; ++input) {
      if (last.is_per_score(input)) way.inputs[input] = axis_before_broadcast(call.shape(input), query.rank(), axis);
    }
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

constexpr OpDef with_bias_and_keep(const OpDef& op) { return op.input("bias", "T").input("keep", boolean); }

bool computes_dscores(const OpCall& call) { return LastInputs(call.op()).is_v2 && call.attr<bool>("compute_dscores"); }

Shapes attention_grad_shapes(const OpCall& call) {
  merge_shapes(checked_output_shape(call), call.shape(kDy));  // Called only for its check.
  Shapes shapes = {call.shape(kQuery), call.shape(kKey), call.shape(kValue)};
  if (LastInputs(call.op()).is_v2) {
    shapes.push_back(computes_dscores(call) ? scores_shape(call) : with_extent(scores_shape(call), -1, 1));
  }
  return shapes;
}

Kernel attention_grad_kernel(const OpCall& call) {
  const KernelArguments arguments(call);
  const bool has_dscores = computes_dscores(call);
  const bool has_zeros = call.num_outputs() > kDscores && !has_dscores;
  const int64_t zeros = has_zeros ? call.output_shape(kDscores).num_elements() : 0;
  return visit_floating(call.dtype(kQuery), [&]<class T>() -> Kernel {
    return [arguments, has_dscores, zeros](Buffers buffers) {
      if (zeros > 0) std::fill_n(buffers.out<T>(kDscores), zeros, T{0});
      const kernels::AttentionGradients<T> gradients = {.query = buffers.out<T>(kQuery),
                                                        .key = buffers.out<T>(kKey),
                                                        .value = buffers.out<T>(kValue),
                                                        .scores = has_dscores ? buffers.out<T>(kDscores) : nullptr};
      kernels::attend_backward(arguments.attention(buffers), arguments.inputs<T>(buffers), buffers.in<T>(kDy),
                               gradients);
    };
  });
}

constexpr OpDef as_gradient_op(const OpDef& op) {
  return op.inputs("query_offset", "Toffset", "N")
      .output("dquery", "T")
      .output("dkey", "T")
      .output("dvalue", "T")
      .shapes(attention_grad_shapes)
      .kernel(attention_grad_kernel)
      .batching(batch_attention_grad)
      .slicing(slice_attention_grad)
      .gradients(kInputs, attention_grad_gradients);
}

constexpr OpDef kAttentionGrad = as_gradient_op(attention_op("AttentionGrad").input("dy", "T"));

// Only the gradient of a bias needs `dscores`, which has an element for each query and key. Otherwise it holds
// a zero for each query, since an empty output would keep a plan from slicing the op.
constexpr OpDef kAttentionGradV2 = as_gradient_op(with_bias_and_keep(attention_op("AttentionGradV2").input("dy", "T")))
                                       .attr("compute_dscores", true)
                                       .output("dscores", "T");

Kernel attention_kernel(const OpCall& call) {
  const KernelArguments arguments(call);
  return visit_floating(call.dtype(kQuery), [&]<class T>() -> Kernel {
    return [arguments](Buffers buffers) {
      kernels::attend(arguments.attention(buffers), arguments.inputs<T>(buffers), buffers.out<T>());
    };
  });
}

Tensors run_attention_grad(const Backward& b) {
  Tensors inputs;
  for (int input = 0; input < b.num_inputs(); ++input) inputs.push_back(b.input(input));
  inputs.insert(inputs.begin() + kDy, b.upstream());

  const LastInputs last(b.op());
  if (!last.is_v2) return execute_all(kAttentionGrad, inputs_of(inputs), b.attrs());
  return execute_all(kAttentionGradV2, inputs_of(inputs),
                     {b.attr<bool>("causal"), b.attr<double>("scale"), b.needs(last.bias)});
}

void attention_gradients(Backward& b) {
  Tensors gradients = run_attention_grad(b);
  for (const int input : {kQuery, kKey, kValue}) b.set(input, std::move(gradients[input]));
  if (const LastInputs last(b.op()); last.is_v2 && b.needs(last.bias)) {
    b.set(last.bias, sum_to_shape(gradients[kDscores], b.input_dims(last.bias)));
  }
}

constexpr OpDef as_forward_op(const OpDef& op) {
  return op.inputs("query_offset", "Toffset", "N")
      .output("output", "T")
      .shape(checked_output_shape)
      .kernel(attention_kernel)
      .batching(batch_attention)
      .slicing(slice_attention)
      .gradients(kInputs, attention_gradients)
      .decomposition(decompose_attention);
}

constexpr OpDef kAttention = as_forward_op(attention_op("Attention"));
constexpr OpDef kAttentionV2 = as_forward_op(with_bias_and_keep(attention_op("AttentionV2")));

// Which weights a dropout keeps, as [..., queries, keys].
Tensor draw_kept_weights(const Tensor& query, const Tensor& key, double rate) {
  if (std::min(query.rank(), key.rank()) < 2) return scalar(true, boolean);  // The op refuses these.
  Tensors extents = extents_between(query, 0);
  extents.back() = extent_of(key, -2);
  return random::uniform(dims_from_extents(extents)) >= rate;
}

}  // namespace

OpList attention_ops() {
  static constexpr const OpDef* kOps[] = {&kAttention, &kAttentionGrad, &kAttentionV2, &kAttentionGradV2};
  return kOps;
}

Tensor nn::scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                        const AttentionOptions& options) {
  const double rate = options.dropout;
  if (options.scale == kDefaultScale) fail("Attention: the scale is 0, but must be positive and finite");
  if (!(rate >= 0 && rate < 1)) fail("Attention: the dropout is {}, but must be in [0, 1)", rate);

  Tensors inputs = {query, key, value, options.mask.defined() ? options.mask : scalar(true, boolean)};
  const bool needs_v2 = options.bias.defined() || rate > 0;
  if (needs_v2) {
    inputs.push_back(options.bias.defined() ? options.bias : scalar(0, query.dtype()));
    inputs.push_back(rate > 0 ? draw_kept_weights(query, key, rate) : scalar(true, boolean));
  }
  if (options.query_offset.tensor().defined()) inputs.push_back(options.query_offset.tensor());

  const Tensor output = execute(needs_v2 ? kAttentionV2 : kAttention, inputs_of(inputs),
                                {options.causal, options.scale.value_or(kDefaultScale)});
  return rate > 0 ? output / (1 - rate) : output;
}

}  // namespace tapeflow
