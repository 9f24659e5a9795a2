#include "lib/train/differentiate.hpp"

#include "tapeflow/tape.hpp"

namespace tapeflow::train {

std::pair<Tensor, Gradients> differentiate(const std::function<Tensor()>& loss, const Variables& variables,
                                           const Tensor& grad_loss) {
  const Sources sources(variables);
  GradientTape tape({.watch_accessed_variables = false});
  tape.watch(sources);
  const Tensor value = loss();
  GradientOptions options;
  if (grad_loss.defined()) options.output_gradients = grad_loss;
  return {value, tape.gradient(value, sources, options)};
}

}  // namespace tapeflow::train
