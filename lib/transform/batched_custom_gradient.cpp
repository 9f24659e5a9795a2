// CustomGradient under `vmap`: the same op on the batch, with its backward function mapped over the examples.
#include <algorithm>

#include "lib/ops/support/extents.hpp"
#include "lib/trace/custom_gradient/custom_gradient_op.hpp"
#include "lib/transform/batched_control.hpp"
#include "lib/transform/linear_backward.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {

BatchedList batch_custom_gradient(const Node& node, const BatchedList& inputs, const Batch& batch) {
  Tensors tensors = tensors_of(inputs);
  const OpAttributes original(*node.op, node.attrs);
  // A linear backward function may be applied once to the sum of the examples' upstream gradients. One that clips them,
  // say, must see each on its own, even if all examples share the op's inputs.
  if (std::ranges::none_of(inputs, &Batched::is_batched) && has_linear_backward(original, tensors)) {
    return with_flags(execute_all(*node.op, inputs_of(tensors), node.attrs), Flags(node.outputs.size(), false));
  }

  const CustomGradientInputs groups(original, static_cast<int>(inputs.size()));
  for (size_t i = groups.first_result; i < inputs.size(); ++i) tensors[i] = batch.stacked(inputs[i]);

  // The backward function takes the upstream gradients and the outputs, which are batched, and then its captures.
  Flags is_batched(2 * node.outputs.size(), true);
  for (int i = groups.first_capture(); i < groups.first_result; ++i) is_batched.push_back(inputs[i].is_batched);
  Flags argument_is_batched;
  for (int i = 0; i < groups.num_arguments; ++i) {
    // The op takes its arguments only in order to pass gradients to them. An example that does not take part must
    // contribute none, even if the backward function returns a nonzero value for an upstream gradient of zero.
    const Batched argument = batch.takes().defined() ? zeros_for_others(batch.takes(), inputs[i], batch) : inputs[i];
    tensors[i] = argument.tensor;
    argument_is_batched.push_back(argument.is_batched);
  }

  // It outlives any graph, so it holds no tensor.
  const auto mapped_backward = [backward = node.attrs.front().get<CallablePointer>(), is_batched,
                                argument_is_batched](const Tensors& given) {
    const auto for_one_example = [&](const Tensors& example) { return backward->call(example); };
    Tensors gradients = map_over_batch(for_one_example, with_flags(given, is_batched), Batch(extent_of(given[0], 0)));
    for (size_t i = 0; i < std::min(gradients.size(), argument_is_batched.size()); ++i) {
      if (!argument_is_batched[i] && is_differentiable(gradients[i].dtype())) {
        gradients[i] = reduce_sum(gradients[i], 0);
      }
    }
    return gradients;
  };
  return with_flags(execute_with_backward(original, tensors, mapped_backward), Flags(node.outputs.size(), true));
}

}  // namespace tapeflow
