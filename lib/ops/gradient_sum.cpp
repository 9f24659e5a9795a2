#include "lib/ops/gradient_sum.hpp"

#include "lib/ops/op.hpp"

namespace tapeflow {

Tensor Gradient::dense() const {
  if (!connected()) fail("dense: the gradient is unconnected; check connected(), or ask for Unconnected::zero");
  return dense_;
}

Gradient sum_gradients(const Gradients& terms) {
  if (terms.size() == 1) return terms[0];
  Tensors dense;
  for (const Gradient& term : terms) dense.push_back(term.dense());
  return add_n(dense);
}

}  // namespace tapeflow
