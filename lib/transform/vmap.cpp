// `vmap`: checking its options, moving the batch to the first axis and back, and tracing the function.
#include "tapeflow/transform/vmap.hpp"

#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/trace/mode_of_inputs.hpp"
#include "lib/transform/batched_replay.hpp"

namespace tapeflow {
namespace {

Tensor with_batch_first(const Tensor& x, int64_t axis, size_t argument) {
  if (axis < -x.rank() || axis >= x.rank()) {
    fail("vmap: argument {} is {}, which has no axis {}; if all examples share it, give std::nullopt in in_axes",
         argument, describe(x), axis);
  }
  return with_axis_moved(x, normalize_axis(axis, x.rank()), 0);
}

Tensor with_batch_at(const Tensor& x, int64_t axis) {
  if (axis < -x.rank() || axis >= x.rank()) {
    fail("vmap: out_axis is {}, but a result has only {} axes with the batch", axis, x.rank());
  }
  return with_axis_moved(x, 0, normalize_axis(axis, x.rank()));
}

BatchedList mapped_inputs(const std::vector<detail::MappedArgument>& arguments, const VmapOptions& options) {
  if (!options.in_axes.empty() && options.in_axes.size() != arguments.size()) {
    fail("vmap: in_axes has {} entries for {} arguments", options.in_axes.size(), arguments.size());
  }

  BatchedList inputs;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::optional<int64_t> axis = options.in_axes.empty() ? 0 : options.in_axes[i];
    if (axis && arguments[i].is_variable) {
      fail("vmap: the function takes argument {} as a variable, which has no slices; give std::nullopt in in_axes", i);
    }
    for (const Tensor& tensor : arguments[i].tensors) {
      if (impl(tensor).role != Role::value && axis) fail("vmap: argument {} is a RefVariable; use a Variable", i);
      inputs.push_back({.tensor = axis ? with_batch_first(tensor, *axis, i) : tensor, .is_batched = axis.has_value()});
    }
  }
  return inputs;
}

/// The batch that the inputs share. It may replace inputs, as `common_first_extent` does.
Batch batch_of(BatchedList& inputs) {
  Tensors mapped;
  for (const Batched& input : inputs) {
    if (input.is_batched) mapped.push_back(input.tensor);
  }
  if (mapped.empty()) fail("vmap: no tensor among the arguments is mapped, so the size of the batch is unknown");

  Batch batch(common_first_extent("vmap: the batches", mapped));
  auto next = mapped.begin();
  for (Batched& input : inputs) {
    if (input.is_batched) input.tensor = *next++;
  }
  return batch;
}

}  // namespace

Tensors detail::call_mapped(const TensorFunction& f, const std::vector<MappedArgument>& arguments,
                            const VmapOptions& options) {
  Tensors tensors;
  for (const MappedArgument& argument : arguments) tensors = joined(std::move(tensors), argument.tensors);
  const ModeOfInputs mode(tensors);

  BatchedList inputs = mapped_inputs(arguments, options);
  const Batch batch = batch_of(inputs);
  Tensors results;
  for (const Tensor& result : map_over_batch(f, inputs, batch)) {
    results.push_back(with_batch_at(result, options.out_axis));
  }
  return results;
}

}  // namespace tapeflow
