#include "tapeflow/attention_layer.hpp"

#include "lib/core/fail.hpp"
#include "lib/nn/layer_call.hpp"
#include "lib/nn/layer_tools.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/attention.hpp"
#include "tapeflow/identity.hpp"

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

Tensor MultiHeadAttention::into_heads(const Dense& projection, const Tensor& x) const {
  check_input(kName, x, projection.kernel().dtype(), width(), {"batch", "length"});
  return swap_heads_and_positions(reshape_like(projection(x), x, 2, {heads_, width() / heads_}));
}

Tensor MultiHeadAttention::attend(const Tensor& query, const Tensor& key, const Tensor& value,
                                  const Tensor& mask) const {
  const LayerCall call(*this);
  const bool lacks_head_axis = mask.defined() && mask.rank() == 3;
  const Tensor mixed =
      scaled_dot_product_attention(into_heads(query_, query), into_heads(key_, key), into_heads(value_, value),
                                   {.mask = lacks_head_axis ? expand_dims(mask, 1) : mask, .causal = causal_});
  return output_(reshape_like(swap_heads_and_positions(mixed), query, 2, {width()}));
}

MultiHeadAttention MultiHeadAttention::rebuild() const {
  return {width(), heads_, {causal_, output_.bias().defined(), initializers::zeros(), output_.kernel().dtype()}};
}

}  // namespace tapeflow::nn
