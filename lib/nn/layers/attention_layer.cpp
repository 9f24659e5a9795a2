// MultiHeadAttention: four Dense layers around `scaled_dot_product_attention`.
#include "tapeflow/nn/attention_layer.hpp"

#include <limits>

#include "lib/core/errors/fail.hpp"
#include "lib/nn/layers/layer_tools.hpp"
#include "lib/nn/module/layer_call.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::nn {
namespace {

constexpr std::string_view kAttentionName = "MultiHeadAttention";
constexpr int kSequenceAxes = 2;  // An input's leading axes, batch and length.

int64_t checked_heads(int64_t width, int64_t heads) {
  check_sizes(kAttentionName, {{"width", width}, {"heads", heads}});
  if (width % heads != 0) fail("{}: the width {} does not divide into {} heads", kAttentionName, width, heads);
  return heads;
}

int64_t checked_key_heads(int64_t heads, int64_t key_heads) {
  if (key_heads < 1 || heads % key_heads != 0) {
    fail("{}: key_heads is {}, but must divide the {} heads", kAttentionName, key_heads, heads);
  }
  return key_heads;
}

double checked_dropout(double rate) {
  if (!(rate >= 0 && rate < 1)) fail("{}: the dropout must be at least 0 and below 1, not {}", kAttentionName, rate);
  return rate;
}

Dense make_projection(int64_t width, int64_t units, const MultiHeadAttentionOptions& options) {
  return Dense(
      width, units,
      {.use_bias = options.use_bias, .kernel_initializer = options.kernel_initializer, .dtype = options.dtype});
}

Tensor swap_heads_and_positions(const Tensor& x) { return transpose(x, {0, 2, 1, 3}); }

// A mask or a bias of three axes is [batch, queries, keys], and serves all heads. It may be an empty handle.
Tensor with_head_axis(const Tensor& x) { return x.defined() && x.rank() == 3 ? expand_dims(x, 1) : x; }

// A mask or a bias of two axes is [queries, keys]. The usual mistake is to pass a recurrent layer's [batch, time].
void check_rows_are_queries(std::string_view name, const Tensor& x, const Tensor& query) {
  if (!x.defined() || x.rank() != 2 || x.shape().dim(0) == 1) return;
  if (query.rank() != kSequenceAxes + 1) return;  // `check_input` reports that.
  if (Shape{x.shape().dim(0)}.is_compatible_with({query.shape().dim(1)})) return;
  fail(
      "{}: a {} with two axes is [queries, keys], but this one is {} and the query is {}; for padding, make it "
      "[batch, 1, keys] with tf::expand_dims({}, 1)",
      kAttentionName, name, x.shape(), query.shape(), name);
}

// Applies a projection to sequences whose masked positions may hold NaN or infinity. The kernel's gradient sums the
// input times the upstream gradient over all positions, and NaN times zero is NaN. So a position that is not finite
// goes through the product as zeros, and its result is set to NaN afterwards.
Tensor project_padded(const Dense& projection, const Tensor& x) {
  const Tensor is_finite_position = is_finite(reduce_mean(stop_gradient(x), -1, {.keepdims = true}));
  if (!is_finite_position.is_symbolic() && reduce_all(is_finite_position).item<bool>()) return projection(x);

  const Tensor nan = Operand(std::numeric_limits<double>::quiet_NaN()).tensor(x.dtype());
  return projection(where(is_finite_position, x, 0)) + where(is_finite_position, 0, nan);
}

}  // namespace

MultiHeadAttention::MultiHeadAttention(int64_t width, int64_t heads, const MultiHeadAttentionOptions& options)
    : heads_(checked_heads(width, heads)),
      key_heads_(checked_key_heads(heads, options.key_heads.value_or(heads))),
      causal_(options.causal),
      dropout_(checked_dropout(options.dropout)),
      query_(make_projection(width, width, options)),
      key_(make_projection(width, width / heads * key_heads_, options)),
      value_(make_projection(width, width / heads * key_heads_, options)),
      output_(make_projection(width, width, options)) {}

void MultiHeadAttention::list_parts(Parts& parts) const {
  parts.add("query", query_);
  parts.add("key", key_);
  parts.add("value", value_);
  parts.add("output", output_);
}

Tensor MultiHeadAttention::attend(const Tensor& query, const Tensor& key, const Tensor& value,
                                  const Tensor& mask) const {
  return attend_with(query, key, value, {.mask = mask});
}

Tensor MultiHeadAttention::attend_with(const Tensor& query, const Tensor& key, const Tensor& value,
                                       const AttendOptions& options) const {
  const LayerCall call(*this);
  const bool may_be_padded = options.mask.defined() || options.bias.defined() || causal_;
  const auto apply = [&](const Dense& projection, const Tensor& x) {
    return may_be_padded ? project_padded(projection, x) : projection(x);
  };
  // From [batch, length, width] to [batch, heads, length, depth].
  const auto into_heads = [&](const Dense& projection, const Tensor& x, int64_t heads) {
    check_input(kAttentionName, x, projection.kernel().dtype(), width(), {"batch", "length"});
    const Tensor split = reshape_like(apply(projection, x), x, kSequenceAxes, {heads, width() / heads_});
    return swap_heads_and_positions(split);
  };

  check_rows_are_queries("mask", options.mask, query);
  check_rows_are_queries("bias", options.bias, query);
  const Tensor attended = scaled_dot_product_attention(
      into_heads(query_, query, heads_), into_heads(key_, key, key_heads_), into_heads(value_, value, key_heads_),
      {.mask = with_head_axis(options.mask),
       .causal = causal_,
       .query_offset = options.query_offset,
       .bias = with_head_axis(options.bias),
       .dropout = dropout_ > 0 && training() ? dropout_ : 0});

  const Tensor joined_heads = reshape_like(swap_heads_and_positions(attended), query, kSequenceAxes, {width()});
  return apply(output_, joined_heads);
}

MultiHeadAttention MultiHeadAttention::rebuild() const {
  return MultiHeadAttention(width(), heads_,
                            {.causal = causal_,
                             .use_bias = output_.bias().defined(),
                             .kernel_initializer = initializers::zeros(),
                             .dtype = output_.kernel().dtype(),
                             .key_heads = key_heads_,
                             .dropout = dropout_});
}

}  // namespace tapeflow::nn
