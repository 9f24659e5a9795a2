#include "lib/optimize/differentiate.hpp"

#include "lib/optimize/frozen.hpp"
#include "tapeflow/autodiff/tape.hpp"

namespace tapeflow::train {

std::pair<Tensor, Gradients> differentiate(std::string_view optimizer, const std::function<Tensor()>& loss,
                                           const Variables& variables, const Tensor& grad_loss) {
  const Sources sources(variables);
  GradientTape tape({.watch_accessed_variables = false});
  if (find_frozen(variables).empty()) {
    tape.watch(sources);
  } else {
    tape.watch(without_frozen(variables));
  }
  const Tensor value = loss();

  GradientOptions options;
  if (grad_loss.defined()) options.output_gradients = grad_loss;
  Gradients gradients = tape.gradient(value, sources, options);
  check_trainable(optimizer, gradients, variables);
  return {value, std::move(gradients)};
}

}  // namespace tapeflow::train
