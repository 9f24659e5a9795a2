// Embedding, Dropout, Flatten and Lambda. Dense is in dense.cpp.
#include "tapeflow/nn/layers.hpp"

#include "lib/core/errors/fail.hpp"
#include "lib/nn/layers/layer_tools.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/nn/dropout.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::nn {

Embedding::Embedding(int64_t count, int64_t width, const EmbeddingOptions& options) {
  check_sizes("Embedding", {{"count", count}, {"width", width}});
  embeddings_ = make_weight("Embedding", "embeddings", {count, width}, options.dtype, options.embeddings_initializer);
}

void Embedding::list_parts(Parts& parts) const { parts.add("embeddings", embeddings_); }

Tensor Embedding::forward(const Tensor& ids) const {
  if (!is_integer(ids.dtype())) fail("Embedding: it takes integer ids, not {}", describe(ids));
  return gather(embeddings_, ids.dtype() == uint8 ? cast(ids, int32) : ids);
}

Embedding Embedding::rebuild() const {
  const int64_t count = embeddings_.shape()[0];
  const int64_t width = embeddings_.shape()[1];
  return Embedding(count, width, {.embeddings_initializer = initializers::zeros(), .dtype = embeddings_.dtype()});
}

Dropout::Dropout(double rate) : rate_(rate) {
  if (!(rate >= 0 && rate < 1)) fail("Dropout: the rate must be at least 0 and below 1, not {}", rate);
}

Tensor Dropout::forward(const Tensor& x) const { return rate_ > 0 && training() ? dropout(x, rate_) : x; }

Tensor Flatten::forward(const Tensor& x) const {
  if (x.rank() == 0) fail("Flatten: it takes [batch, ...], not {}", describe(x));
  const Shape example = sub_shape(x.shape(), 1);
  if (example.is_fully_defined()) return reshape_like(x, x, 1, {example.num_elements()});

  // A reshape could not infer the number of features from an empty batch.
  const Tensor features = reduce_prod(dims_between(x, 1), 0, {.keepdims = true});
  return reshape(x, concat({dims_between(x, 0, 1), features}, 0));
}

Lambda::Lambda(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {
  if (!function_) fail("Lambda: the function is empty");
}

}  // namespace tapeflow::nn
