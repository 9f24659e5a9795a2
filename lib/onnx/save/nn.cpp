// Softmax, cross-entropy, normalisation and attention.
#include <cmath>

#include "lib/onnx/save/call.hpp"
#include "lib/ops/nn/attention_formula.hpp"
#include "lib/ops/nn/cross_entropy_formula.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/autodiff/tape.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::onnx::save {
namespace {

Value along_last_axis(const Call& call, std::string_view op) {
  const Value& x = call.input(0);
  const Layout layout = x.full_layout();
  const Attrs attrs = {{"axis", position_in(layout, x.rank() - 1)}};
  return call.result(call.out().add(op, {call.out().arranged(x, layout)}, attrs), layout);
}

Tensor row_sums(const Tensor& x) { return reduce_sum(x, -1, {.keepdims = true}); }

Tensors sparse_cross_entropy(const Operands& x) {
  const Tensor losses = -gather(nn::log_softmax(x[0]), x[1], {.batch_dims = x[1].rank()});
  return {losses, nn::softmax(x[0]) - one_hot(x[1], cast(extent(x[0], -1), int32), x[0].dtype())};
}

Value layer_norm(const Call& call) {
  const Names inputs = {call.plain(0), call.plain(1), call.plain(2)};
  return call.result(call.out().add("LayerNormalization", inputs, {{"epsilon", call.attr<double>("epsilon")}}));
}

// The inputs of the batch norms. BatchNormGrad has dy in place of the offset.
enum : uint8_t { kX, kScale, kOffset, kMean, kVariance, kDy = kOffset };

Layout channels_first(int rank) { return concatenated({{0, rank - 1}, axis_range(1, rank - 1)}); }

bool has_channels_first(const Call& call) { return call.attr<std::string>("data_format").starts_with("NC"); }

Tensors as_channels_last_batch_norm(const Operands& x) {
  const int rank = x[kX].rank();
  const Layout order = has_channels_first(x.call) ? channels_first(rank) : plain_layout(rank);
  Tensors inputs = x.all;
  inputs[kX] = transpose(x[kX], inverse(order));
  Attrs attrs = x.call.named_attrs();
  attrs["data_format"] = "NHWC";
  Tensors outputs = execute_op("BatchNorm", inputs, attrs);
  outputs[0] = transpose(outputs[0], order);
  return outputs;
}

bool is_training(const Call& call) { return call.attr<bool>("is_training"); }

Tensor channel_sums(const Tensor& x) { return reduce_sum(x, plain_layout(x.rank() - 1)); }

Tensor values_per_channel(const Tensor& x) { return cast(product_of(extents(x, 0, x.rank() - 1)), x.dtype()); }

// ONNX's own training mode averages the biased variance.
Tensors batch_norm_in_training(const Operands& x) {
  const Tensor count = values_per_channel(x[kX]);
  const Tensor mean = channel_sums(x[kX]) / count;
  const Tensor variance = channel_sums(square(x[kX] - mean)) / count;
  const Tensor y = (x[kX] - mean) * (x[kScale] * rsqrt(variance + x.attr<double>("epsilon"))) + x[kOffset];

  // With a factor of 1 the old moments may be absent. An empty batch leaves them as they are.
  const auto factor = x.attr<double>("exponential_avg_factor");
  const auto running = [&](const Tensor& old, const Tensor& of_batch) {
    if (factor == 1) {
      const Tensor old_if_present = slice(concat({reshape(old, {-1}), of_batch}, 0), {0}, shape(of_batch));
      return where((count == 0) & (size(old) == size(of_batch)), old_if_present, of_batch);
    }
    return factor == 0 ? old : where(count == 0, old, old * (1 - factor) + of_batch * factor);
  };
  return {y,
          running(x[kMean], mean),
          running(x[kVariance], variance * (count / maximum(count - 1, 1))),
          where(count == 0, 0, mean),
          where(count == 0, 1, variance),
          zeros({0}, y.dtype())};
}

Values batch_norm(const Call& call) {
  Writer& out = call.out();
  const Layout layout = channels_first(call.input(kX).rank());
  const Names inputs = {out.arranged(call.input(kX), layout), call.plain(kScale), call.plain(kOffset),
                        call.plain(kMean), call.plain(kVariance)};
  const Value y =
      call.result(out.add("BatchNormalization", inputs, {{"epsilon", call.attr<double>("epsilon")}}), layout);
  const Value& mean = call.input(kMean);
  const Value& variance = call.input(kVariance);
  return {y, mean, variance, mean, variance, out.constant_value(zeros({0}, y.dtype))};
}

Tensors batch_norm_gradients(const Operands& x) {
  const Tensor inverse_stddev = rsqrt(x[kVariance] + x.attr<double>("epsilon"));
  const Tensor normalized = (x[kX] - x[kMean]) * inverse_stddev;
  const Tensor dscale = channel_sums(x[kDy] * normalized);
  const Tensor doffset = channel_sums(x[kDy]);
  Tensor residual = x[kDy];
  if (is_training(x.call)) residual = residual - (doffset + normalized * dscale) / values_per_channel(x[kX]);
  return {residual * (x[kScale] * inverse_stddev), dscale, doffset};
}

using attention_formula::kHeads;
using attention_formula::kKey;
using attention_formula::kMask;
using attention_formula::kQuery;
using attention_formula::kValue;
using attention_formula::LastInputs;

// The op's decomposition takes care that masked keys and values have no effect even if they are NaN. Without a mask
// that is needless, and this is the pattern that runtimes fuse.
bool is_plain_attention(const Call& call) {
  const Tensor mask = call.input(kMask).known();
  const Shape& query = call.input(kQuery).shape;
  const bool shares_heads = query.rank() >= -kHeads && (query.dim(kHeads) == Shape::kUnknown ||
                                                        query.dim(kHeads) != call.input(kKey).shape.dim(kHeads));
  const bool sees_all = mask.defined() && reduce_all(mask).item<bool>() && !call.attr<bool>("causal");
  return sees_all && !shares_heads && query.dim(-1) > 0;
}

Tensor plain_attention(const Operands& x) {
  const auto given = x.attr<double>("scale");
  const double scale = given != 0 ? given : 1 / std::sqrt(x[kQuery].shape()[-1]);
  return matmul(nn::softmax(matmul(x[kQuery], x[kKey], {.transpose_b = true}) * scale), x[kValue]);
}

// It differentiates the decomposition of the forward op. The gradient of the scores is that of a bias of their shape.
Tensors attention_gradients(const Operands& x) {
  const LastInputs last(x.call.op());
  const Tensor rows = list_of({extents(x[kQuery], 0, x[kQuery].rank() - 1)});
  const bool gives_dscores = last.is_v2 && x.attr<bool>("compute_dscores");
  Tensors inputs = x.all;
  if (gives_dscores) {
    inputs[last.bias] = broadcast_to(x[last.bias], concat({rows, list_of({{extent(x[kKey], -2)}})}, 0));
  }

  Layout differentiated = {kQuery, kKey, kValue};
  if (gives_dscores) differentiated.push_back(last.bias);
  Sources sources;
  for (const int input : differentiated) {
    inputs[input] = identity(inputs[input]);  // One tensor may be several of the inputs.
    sources.emplace_back(inputs[input]);
  }
  inputs.erase(inputs.begin() + attention_formula::kDy);

  GradientTape tape;
  tape.watch(sources);
  const OpDef& forward = find_op(last.is_v2 ? "AttentionV2" : "Attention");
  const Tensor output = forward.decompose(inputs, {x.attr<bool>("causal"), x.attr<double>("scale")})[0];
  // The decomposition adds NaN to its result where an input has one, which would leave the gradients finite.
  const Tensor& given = x[attention_formula::kDy];
  const Tensor dy = where(is_nan(output) & (given != 0), output, given);
  Tensors results;
  for (const Gradient& gradient : tape.gradient(output, sources, {.output_gradients = dy})) {
    results.push_back(gradient.dense());
  }
  if (last.is_v2 && !gives_dscores) results.push_back(expand_dims(zeros(rows, x[kQuery].dtype()), -1));
  return results;
}

}  // namespace

Rules nn_rules() {
  // ONNX's epsilon is a float32, so the normalisations of float64 are decomposed.
  return {
      {"Softmax", [](const Call& call) { return along_last_axis(call, "Softmax"); }},
      {"LogSoftmax", [](const Call& call) { return along_last_axis(call, "LogSoftmax"); }},
      {"SoftmaxGrad", [](const Operands& x) { return x[0] * (x[1] - row_sums(x[0] * x[1])); }},
      {"SoftmaxCrossEntropyWithLogits", [](const Operands& x) { return cross_entropy_formula(x[0], x[1]); }},
      {"SparseSoftmaxCrossEntropyWithLogits", sparse_cross_entropy},

      {"LayerNorm", layer_norm, takes<float32>},
      {"FusedBatchNormV3", as_channels_last_batch_norm},
      {"BatchNorm", as_channels_last_batch_norm, has_channels_first},
      {"BatchNorm", batch_norm_in_training, is_training},
      {"BatchNorm", batch_norm, takes<float32>},
      {"BatchNormGrad", batch_norm_gradients},

      {"Attention", plain_attention, is_plain_attention},
      {"AttentionGrad", attention_gradients},
      {"AttentionGradV2", attention_gradients},
  };
}

}  // namespace tapeflow::onnx::save
