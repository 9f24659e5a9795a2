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

constexpr std::string_view kName = "MultiHeadAttention";

int64_t checked_heads(int64_t width, int64_t heads) {
  check_sizes(kName, {{"width", width}, {"heads", heads}});
  if (width % heads != 0) fail("{}: the width {} does not divide into {} heads", kName, width, heads);
  return heads;
}

Dense make_projection(int64_t width, const MultiHeadAttentionOptions& options) {
  return {width, width, {options.use_bias, options.kernel_initializer, options.dtype}};
}

Tensor swap_heads_and_positions(const Tensor& x) { return transpose(x, {0, 2, 1, 3}); }

// The gradient of a kernel sums over all positions, and would multiply hidden NaN by a gradient of zero. So a position
// that is not finite goes through the product as zeros, and is made NaN afterwards.
Tensor project_padded(const Dense& projection, const Tensor& x) {
  const Tensor is_sound = is_finite(reduce_mean(stop_gradient(x), -1, {.keepdims = true}));
  if (!is_sound.is_symbolic() && reduce_all(is_sound).item<bool>()) return projection(x);
  const Tensor nan = Operand(std::numeric_limits<double>::quiet_NaN()).tensor(x.dtype());
  return projection(where(is_sound, x, 0)) + where(is_sound, 0, nan);
}

}  // namespace

MultiHeadAttention::MultiHeadAttention(int64_t width, int64_t heads, const MultiHeadAttentionOptions& options)
    : heads_(checked_heads(width, heads)),
      causal_(options.causal),
      query_(make_projection(width, options)),
      key_(make_projection(width, options)),
      value_(make_projection(width, options)),
      output_(make_projection(width, options)) {}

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
  const Tensor& mask = options.mask;
  const bool may_be_padded = mask.defined() || causal_;
  const auto apply = [&](const Dense& part, const Tensor& x) {
    return may_be_padded ? project_padded(part, x) : part(x);
  };
  const auto into_heads = [&](const Dense& part, const Tensor& x) {
    check_input(kName, x, part.kernel().dtype(), width(), {"batch", "length"});
    return swap_heads_and_positions(reshape_like(apply(part, x), x, 2, {heads_, width() / heads_}));
  };
  const bool lacks_head_axis = mask.defined() && mask.rank() == 3;
  const Tensor mixed = scaled_dot_product_attention(
      into_heads(query_, query), into_heads(key_, key), into_heads(value_, value),
      {.mask = lacks_head_axis ? expand_dims(mask, 1) : mask, .causal = causal_, .query_offset = options.query_offset});
  return apply(output_, reshape_like(swap_heads_and_positions(mixed), query, 2, {width()}));
}

MultiHeadAttention MultiHeadAttention::rebuild() const {
  return {width(), heads_, {causal_, output_.bias().defined(), initializers::zeros(), output_.kernel().dtype()}};
}

}  // namespace tapeflow::nn
