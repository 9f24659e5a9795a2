// Attention, and the rotary positions of its queries and keys.

#include "tapeflow/nn/attention.hpp"

#include <cmath>

#include "lib/onnx/load/ops/checks.hpp"
#include "lib/onnx/load/ops/shape.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/matmul.hpp"
#include "tapeflow/nn/softmax.hpp"
#include "tapeflow/transform/scan.hpp"

namespace tapeflow::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The axes of queries, keys and values.
enum Axis : uint8_t { kBatch, kHeads, kLength, kDepth };

std::optional<int64_t> count_of_heads(Attributes& attributes, const std::string& name) {
  const std::optional<int64_t> heads = attributes.find<int64_t>(name);
  if (heads && *heads < 0) fail("{} = {}", name, *heads);
  return heads == 0 ? std::nullopt : heads;
}

// Returns [batch, heads, length, depth], for that or for [batch, length, heads * depth].
Value with_heads(const Value& x, std::optional<int64_t> heads, std::string_view name) {
  if (x.rank() != 3) {
    require_rank(x, 4, name);
    return heads ? with_extents(x, {x.extent(kBatch), *heads, x.extent(kLength), x.extent(kDepth)}, name) : x;
  }
  if (!heads) fail("{} is {}, so its number of heads must be given", name, x.shape());
  return reshaped(x, {x.extent(0), x.extent(1), *heads, x.extent(2) / *heads}).transposed({0, 2, 1, 3});
}

Value with_heads_joined(const Value& x) {
  return reshaped(x.transposed({0, 2, 1, 3}),
                  {x.extent(kBatch), x.extent(kLength), x.extent(kHeads) * x.extent(kDepth)});
}

// Multiplies each head of `a` by the head of `b` that its group shares.
Tensor grouped_product(const Tensor& a, const Tensor& b, bool transpose_b) {
  const Extents extents = extents_of(a);
  const Extent groups = extent_at(b, kHeads);
  const Extent rows = extents[kHeads] / groups * extents[kLength];
  const Tensor product =
      matmul(reshape_to(a, {extents[kBatch], groups, rows, extents[kDepth]}), b, {.transpose_b = transpose_b});
  return reshape_to(product, {extents[kBatch], extents[kHeads], extents[kLength], extent_at(product, -1)});
}

Tensor scaled_query(const Tensor& query, std::optional<double> scale) {
  return scale ? query * *scale : query * rsqrt(cast(extent_at(query, -1).tensor(), query.dtype()));
}

Tensor both(const Tensor& mask, const Tensor& another) { return mask.defined() ? mask & another : another; }

class Attention {
 public:
  explicit Attention(Attributes& attributes)
      : query_heads_(count_of_heads(attributes, "q_num_heads")),
        key_heads_(count_of_heads(attributes, "kv_num_heads")),
        scale_(attributes.find<double>("scale")),
        softcap_(attributes.real("softcap", 0)),
        is_causal_(attributes.flag("is_causal")),
        shown_stage_(attributes.integer("qk_matmul_output_mode", 0)),
        softmax_dtype_(attributes.dtype("softmax_precision").value_or(float32)),
        pads_mask_(attributes.opset() >= 24) {
    if (scale_ && (!std::isnormal(*scale_) || *scale_ < 0)) fail("scale = {}", *scale_);
    if (!std::isfinite(softcap_) || softcap_ < 0) fail("softcap = {}", softcap_);
    if (shown_stage_ < 0 || shown_stage_ > 3) fail("qk_matmul_output_mode = {}", shown_stage_);
    if (!is_floating(softmax_dtype_)) fail("softmax_precision = {}", softmax_dtype_);
  }

  Values operator()(const Call& call) const {
    if (call.has(kPastKey) != call.has(kPastValue)) fail("it needs both of past_key and past_value, or neither");
    const Tensor query = with_heads(call[kQuery], query_heads_, "Q").tensor();
    const Tensor keys = after_past(call[kPastKey], with_heads(call[kKey], key_heads_, "K"));
    const Tensor values = after_past(call[kPastValue], with_heads(call[kValue], key_heads_, "V"));
    const nn::AttentionOptions options = options_for(call, extent_at(query, kBatch), extent_at(keys, kLength));

    const bool needs_wider_softmax = softmax_dtype_ == float64 && query.dtype() != float64;
    Values results = {Value(), keys, values, Value()};
    if (softcap_ == 0 && !needs_wider_softmax && !call.wants(kShownScores)) {
      results[0] = nn::scaled_dot_product_attention(query, keys, values, options);
    } else {
      const Tensors stages = stages_of_weights(query, keys, options);
      const Value heads = with_extents(
          values,
          {extent_at(keys, kBatch), extent_at(keys, kHeads), extent_at(keys, kLength), extent_at(values, kDepth)}, "V");
      results[0] = grouped_product(stages.back(), heads.tensor(), /*transpose_b=*/false);
      results[kShownScores] = stages[shown_stage_];
    }
    if (call[kQuery].rank() == 3) results[0] = with_heads_joined(results[0]);
    return results;
  }

 private:
  enum Input : uint8_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kKeyCounts };
  static constexpr size_t kShownScores = 3;

  static Tensor after_past(const Value& past, const Value& fresh) {
    return past.defined() ? concat({past.tensor(), fresh.tensor()}, kLength) : fresh.tensor();
  }

  // From opset 24 on, a mask may end early, and then hides the remaining keys.
  Tensor padded_mask(const Tensor& mask, const Extent& num_keys) const {
    if (!pads_mask_ || mask.rank() == 0) return mask;
    Extents missing = extents_of(mask);
    missing.back() = max(num_keys - missing.back(), 0);
    if (missing.back().is(0)) return mask;
    const Operand hidden = mask.dtype() == boolean ? Operand(false) : Operand(-kInfinity);
    return concat({mask, expand_to(hidden.tensor(mask.dtype()), missing)}, -1);
  }

  nn::AttentionOptions options_for(const Call& call, const Extent& batch, const Extent& num_keys) const {
    nn::AttentionOptions options{.causal = is_causal_, .scale = scale_};
    if (is_causal_) options.query_offset = (call.has(kPastKey) ? call[kPastKey].extent(kLength) : 0).tensor();
    if (call.has(kMask)) {
      const Tensor mask = padded_mask(call.tensor(kMask), num_keys);
      if (mask.dtype() == boolean) {
        options.mask = mask;
      } else {
        options.bias = cast(mask, call[kQuery].dtype());
      }
    }
    if (call.has(kKeyCounts)) {
      // ONNX 1.22 then aligns the first query with the first key, and onnxruntime the last with the last.
      if (is_causal_) fail("is_causal together with nonpad_kv_seqlen is not supported, since runtimes disagree on it");
      const Tensor counts = with_extents(call[kKeyCounts], {batch}, "nonpad_kv_seqlen").tensor();
      options.mask = both(options.mask, range(num_keys.tensor()) < reshape_to(counts, {batch, 1, 1, 1}));
    }
    return options;
  }

  // The scaled scores, those after the cap, those after the masks, and the weights. As in the fused op, a query that
  // sees no key has weights of zero.
  Tensors stages_of_weights(const Tensor& query, const Tensor& keys, const nn::AttentionOptions& options) const {
    const Tensor scores = grouped_product(scaled_query(query, scale_), keys, /*transpose_b=*/true);
    const Tensor capped = softcap_ == 0 ? scores : softcap_ * tanh(scores / softcap_);

    Tensor mask = options.mask;
    if (is_causal_) {
      const Tensor positions = range(extent_at(query, kLength).tensor()) + options.query_offset.tensor();
      mask = both(mask, range(extent_at(keys, kLength).tensor()) <= expand_dims(positions, 1));
    }
    Tensor masked = options.bias.defined() ? capped + options.bias : capped;
    if (mask.defined()) masked = where(mask, masked, -kInfinity);
    masked = with_extents(masked, extents_of(scores), "the masked scores").tensor();

    const Tensor is_blind = reduce_all(masked == -kInfinity, -1, {.keepdims = true});
    const Tensor logits = cast(where(is_blind, 0, masked), softmax_dtype_ == float64 ? float64 : query.dtype());
    return {scores, capped, masked, where(is_blind, 0, cast(nn::softmax(logits), query.dtype()))};
  }

  std::optional<int64_t> query_heads_;
  std::optional<int64_t> key_heads_;
  std::optional<double> scale_;
  double softcap_;
  bool is_causal_;
  int64_t shown_stage_;
  DType softmax_dtype_;
  bool pads_mask_;
};

Translation attention(Attributes& attributes) { return Attention(attributes); }

// Rotates the pairs of features along the last axis of `x`.
Tensor rotated(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool is_interleaved) {
  const Tensors pair =
      is_interleaved ? Tensors{x(ellipsis, Slice{0, {}, 2}), x(ellipsis, Slice{1, {}, 2})} : split(x, 2, -1);
  const Tensors turned = {pair[0] * cosines - pair[1] * sines, pair[0] * sines + pair[1] * cosines};
  return is_interleaved ? reshape_to(stack(turned, -1), extents_of(x)) : concat(turned, -1);
}

// The model brings its own tables of cosines and sines, so nn::rotary_embedding, which computes them, cannot serve.
Translation rotary_embedding(Attributes& attributes) {
  const std::optional<int64_t> heads = count_of_heads(attributes, "num_heads");
  const bool is_interleaved = attributes.flag("interleaved");
  const int64_t given_width = attributes.integer("rotary_embedding_dim", 0);
  if (given_width < 0 || given_width % 2 != 0) fail("rotary_embedding_dim = {}", given_width);
  return [=](const Call& call) {
    const Value x = with_heads(call[0], heads, "X");
    const Extent width = given_width == 0 ? x.extent(kDepth) : given_width;
    const Order order = x.order() == Order{0, 2, 1, 3} ? x.order() : plain_order(4);
    const auto table = [&](size_t input, std::string_view name) {
      const Value rows = call.has(3) ? gather(call.tensor(input), call.tensor(3)) : call[input];
      require_rank(rows, 3, name);
      const Value checked = with_extents(rows, {rows.extent(0), x.extent(kLength), width / 2}, name);
      return unsqueezed(checked, {kHeads}).in_order(order);
    };

    const Tensor all = x.in_order(order);
    const bool turns_all = given_width == 0 || x.extent(kDepth).is(given_width);
    Tensors parts = turns_all ? Tensors{all} : split(all, {given_width, -1}, -1);
    parts[0] = rotated(parts[0], table(1, "cos_cache"), table(2, "sin_cache"), is_interleaved);
    const Value result(turns_all ? parts[0] : concat(parts, -1), order);
    return call[0].rank() == 3 ? with_heads_joined(result) : result;
  };
}

// Each head of the keys has a matrix as its state, which a step decays, and to which it adds key times value.
class LinearAttention {
 public:
  explicit LinearAttention(Attributes& attributes)
      : query_heads_(attributes.required<int64_t>("q_num_heads")),
        key_heads_(attributes.required<int64_t>("kv_num_heads")),
        rule_(attributes.choice("update_rule", {"gated_delta", "linear", "gated", "delta"})) {
    if (key_heads_ < 1 || query_heads_ < 1 || query_heads_ % key_heads_ != 0) {
      fail("q_num_heads = {} and kv_num_heads = {}", query_heads_, key_heads_);
    }
    if (const double scale = attributes.real("scale", 0); scale != 0) scale_ = scale;
    attributes.find<int64_t>("chunk_size");  // It is a hint for kernels, and by definition changes no result.
  }

  Values operator()(const Call& call) const {
    if (call.has(kDecay) != rule_.starts_with("gated") || call.has(kRate) != rule_.ends_with("delta")) {
      fail("decay is for the gated rules and beta for the delta rules, and its rule is '{}'", rule_);
    }
    require_rank(call[kQuery], 3, "query");
    const Extent batch = call[kQuery].extent(0);
    const Extent steps = call[kQuery].extent(1);
    // Returns [time, batch, heads, rows, the rest].
    const auto by_step = [&](Input input, std::string_view name, const Extent& heads, int64_t rows = 1) {
      const Extent width = call[input].extent(-1);
      const Tensor x = with_extents(call[input], {batch, steps, width}, name).in_order({1, 0, 2});
      return reshape_to(x, {steps, batch, heads, rows, width / (heads * rows)});
    };

    Tensors sequences = {scaled_query(by_step(kQuery, "query", key_heads_, query_heads_ / key_heads_), scale_),
                         by_step(kKey, "key", key_heads_), by_step(kValue, "value", key_heads_)};
    if (call.has(kDecay)) sequences.push_back(exp(transpose(by_step(kDecay, "decay", key_heads_), {0, 1, 2, 4, 3})));
    if (call.has(kRate)) sequences.push_back(by_step(kRate, "beta", call[kRate].extent(-1)));

    const Extents of_state = {batch, key_heads_, extent_at(sequences[kKey], -1), extent_at(sequences[kValue], -1)};
    const Tensor first = call.has(kState) ? with_extents(call[kState], of_state, "past_state").tensor()
                                          : expand_to(zeros({}, call[kQuery].dtype()), of_state);
    const auto step = [&](Tensor state, const Tensors& now) {
      if (call.has(kDecay)) state = state * now[kValue + 1];
      const Tensor value = call.has(kRate) ? now.back() * (now[kValue] - matmul(now[kKey], state)) : now[kValue];
      state = state + matmul(now[kKey], value, {.transpose_a = true});
      return std::pair(state, matmul(now[kQuery], state));
    };
    const auto [last, outputs] = scan(step, first, sequences);
    return {Value(reshape_to(outputs, {steps, batch, of_state.back() * query_heads_}), {1, 0, 2}), last};
  }

 private:
  enum Input : uint8_t { kQuery, kKey, kValue, kState, kDecay, kRate };

  int64_t query_heads_;
  int64_t key_heads_;
  std::string rule_;
  std::optional<double> scale_;
};

Translation linear_attention(Attributes& attributes) { return LinearAttention(attributes); }

constexpr Row kAttentionRows[] = {
    {"Attention", {3, 7}, attention, 4},
    {"LinearAttention", {3, 6}, linear_attention, 2},
    {"RotaryEmbedding", {3, 4}, rotary_embedding},
};

}  // namespace

Rows attention_rows() { return kAttentionRows; }

}  // namespace tapeflow::onnx
