// Dense, which is also the model to copy for a new layer. A layer has four parts, each marked below. Its class and
// options are declared in a header in include/tapeflow/nn/, and a row in test/nn/modes_test.cpp tests it in every mode.
#include "tapeflow/nn/layers.hpp"

#include "lib/nn/layers/layer_tools.hpp"

namespace tapeflow::nn {
namespace {

constexpr std::string_view kDenseName = "Dense";  // Starts the layer's errors and the names of its variables.

}  // namespace

// 1. The constructor checks the settings and makes all the weights.
Dense::Dense(int64_t inputs, int64_t units, const DenseOptions& options) {
  check_sizes(kDenseName, {{"inputs", inputs}, {"units", units}});
  kernel_ = make_weight(kDenseName, "kernel", {inputs, units}, options.dtype, options.kernel_initializer);
  if (options.use_bias) bias_ = make_bias(kDenseName, {units}, options.dtype);
}

// 2. `list_parts` names every variable and sub-layer, for optimizers and checkpoints. Empty handles are skipped.
void Dense::list_parts(Parts& parts) const {
  parts.add("kernel", kernel_);
  parts.add("bias", bias_);
}

// 3. `forward` checks the input and computes with ordinary ops, so gradients and tracing need no further code.
Tensor Dense::forward(const Tensor& x) const {
  const int64_t inputs = kernel_.shape()[0];
  check_input(kDenseName, x, kernel_.dtype(), inputs);
  return project(x, kernel_, read_optional(bias_));
}

// 4. `rebuild` makes a layer with the same settings, into which `clone` copies the values. Its weights start as zeros,
// so that cloning draws no random numbers.
Dense Dense::rebuild() const {
  const int64_t inputs = kernel_.shape()[0];
  const int64_t units = kernel_.shape()[1];
  return Dense(inputs, units,
               {.use_bias = bias_.defined(), .kernel_initializer = initializers::zeros(), .dtype = kernel_.dtype()});
}

}  // namespace tapeflow::nn
