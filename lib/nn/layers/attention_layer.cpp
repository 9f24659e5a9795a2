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

constexpr std::string_view kName = "MultiHeadAttention";
constexpr int kSequenceAxes = 2;  // An input's leading axes, batch and length.

int64_t checked_heads(int64_t width, int64_t heads) {
  check_sizes(kName, {{"width", width}, {"heads", heads}});
  if (width % heads != 0) fail("{}: the width {} does not divide into {} heads", kName, width, heads);
  return heads;
}

Dense make_projection(int64_t width, const MultiHeadAttentionOptions& options) {
  return Dense(
      width, width,
      {.use_bias = options.use_bias, .kernel_initializer = options.kernel_initializer, .dtype = options.dtype});
}

Tensor swap_heads_and_positions(const Tensor& x) { return transpose(x, {0, 2, 1, 3}); }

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
  const auto apply = [&](const Dense& projection, const Tensor& x) {
    return may_be_padded ? project_padded(projection, x) : projection(x);
  };
  // From [batch, length, width] to [batch, heads, length, width / heads].
  const auto into_heads = [&](const Dense& projection, const Tensor& x) {
    check_input(kName, x, projection.kernel().dtype(), width(), {"batch", "length"});
    const Tensor split = reshape_like(apply(projection, x), x, kSequenceAxes, {heads_, width() / heads_});
    return swap_heads_and_positions(split);
  };

  const bool lacks_head_axis = mask.defined() && mask.rank() == 3;
  const Tensor mask_for_heads = lacks_head_axis ? expand_dims(mask, 1) : mask;
  const Tensor attended =
      scaled_dot_product_attention(into_heads(query_, query), into_heads(key_, key), into_heads(value_, value),
                                   {.mask = mask_for_heads, .causal = causal_, .query_offset = options.query_offset});

  const Tensor joined_heads = reshape_like(swap_heads_and_positions(attended), query, kSequenceAxes, {width()});
  return apply(output_, joined_heads);
}

MultiHeadAttention MultiHeadAttention::rebuild() const {
  return MultiHeadAttention(width(), heads_,
                            {.causal = causal_,
                             .use_bias = output_.bias().defined(),
                             .kernel_initializer = initializers::zeros(),
                             .dtype = output_.kernel().dtype()});
}

}  // namespace tapeflow::nn
