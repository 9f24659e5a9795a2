#include "tapeflow/nn/layers.hpp"

#include "lib/core/errors/fail.hpp"
#include "lib/nn/layers/layer_tools.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/nn/dropout.hpp"

namespace tapeflow::nn {

Dense::Dense(int64_t inputs, int64_t units, const DenseOptions& options) {
  check_sizes("Dense", {{"inputs", inputs}, {"units", units}});
  kernel_ = make_weight("Dense", "kernel", {inputs, units}, options.dtype, options.kernel_initializer);
  bias_ = make_bias("Dense", options.use_bias, {units}, options.dtype);
}

void Dense::list_parts(Parts& parts) const {
  parts.add("kernel", kernel_);
  parts.add("bias", bias_);
}

Tensor Dense::forward(const Tensor& x) const {
  check_input("Dense", x, kernel_.dtype(), kernel_.shape()[0]);
  return project(x, kernel_, read_optional(bias_));
}

Dense Dense::rebuild() const {
  return {kernel_.shape()[0], kernel_.shape()[1], {bias_.defined(), initializers::zeros(), kernel_.dtype()}};
}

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
  return {embeddings_.shape()[0], embeddings_.shape()[1], {initializers::zeros(), embeddings_.dtype()}};
}

Dropout::Dropout(double rate) : rate_(rate) {
  if (!(rate >= 0 && rate < 1)) fail("Dropout: the rate must be at least 0 and below 1, not {}", rate);
}

Tensor Dropout::forward(const Tensor& x) const { return rate_ > 0 && training() ? dropout(x, rate_) : x; }

Tensor Flatten::forward(const Tensor& x) const {
  if (x.rank() == 0) fail("Flatten: it takes [batch, ...], not {}", describe(x));
  const Shape example = sub_shape(x.shape(), 1);
  return reshape_like(x, x, 1, {example.is_fully_defined() ? example.num_elements() : -1});
}

Lambda::Lambda(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {
  if (!function_) fail("Lambda: the function is empty");
}

}  // namespace tapeflow::nn
