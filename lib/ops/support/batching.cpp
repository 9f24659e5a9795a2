#include "lib/ops/support/batching.hpp"

#include "lib/dispatch/tracer.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"

namespace tapeflow {

Tensor dims_after(const Tensor& extent, const Tensor& dims) {
  if (extent.is_symbolic() || dims.is_symbolic()) return concat({expand_dims(extent, 0), widen_indices(dims)}, 0);
  std::vector<int64_t> numbers = dims.to_vector<int64_t>();
  numbers.insert(numbers.begin(), extent.item<int64_t>());
  return IntList(numbers).tensor();
}

Tensor entries_after(int64_t first, const Tensor& entries) { return dims_after(scalar(first, int64), entries); }

Tensor with_known_shape(const Tensor& x, const Shape& shape) {
  if (x.shape().is_fully_defined()) return x;
  return symbol_of(x)->graph->narrow(x, shape);
}

Tensor aligned_input(const BatchedCall& call, int input, int example_rank) {
  Tensor aligned = call.input(input);
  if (!call.is_batched(input)) return aligned;
  // The mask of a later `where` passes back through ExpandDims, and would not pass through a reshape.
  while (aligned.rank() <= example_rank) aligned = expand_dims(aligned, 1);
  return aligned;
}

Tensor axes_in_batch(const Tensor& axes, int example_rank) {
  if (axes.is_symbolic()) return where(axes >= 0, axes + 1, where(axes < -example_rank, axes - 1, axes));
  std::vector<int64_t> numbers = axes.to_vector<int64_t>();
  for (int64_t& axis : numbers) axis = normalize_axis(axis, example_rank) + 1;
  return convert_tensor(copy_tensor(int64, axes.shape(), numbers.data()), axes.dtype());
}

bool has_room_for_batch(const BatchedCall& call) {
  for (int input = 0; input < call.num_inputs(); ++input) {
    if (call.example_shape(input).rank() == Shape::kMaxRank) return false;
  }
  return true;
}

Tensors given_inputs(const BatchedCall& call) {
  Tensors inputs;
  for (int input = 0; input < call.num_inputs(); ++input) inputs.push_back(call.input(input));
  return inputs;
}

Tensors run_on(const BatchedCall& call, const Tensors& inputs) {
  return execute_all(call.op(), inputs_of(inputs), call.attrs());
}

Tensors batch_by_broadcasting(const BatchedCall& call) {
  const int rank = call.example_output_shape().rank();
  Tensors inputs;
  for (int input = 0; input < call.num_inputs(); ++input) inputs.push_back(aligned_input(call, input, rank));
  return run_on(call, inputs);
}

Tensors batch_as_leading_axis(const BatchedCall& call) {
  Tensors inputs;
  for (int input = 0; input < call.num_inputs(); ++input) inputs.push_back(call.batched_input(input));
  return run_on(call, inputs);
}

Tensors batch_by_broadcasting_to_first(const BatchedCall& call) {
  const int rank = call.example_output_shape().rank();
  Tensors inputs{call.batched_input(0)};
  for (int input = 1; input < call.num_inputs(); ++input) inputs.push_back(aligned_input(call, input, rank));
  return run_on(call, inputs);
}

Tensors batch_unchanged(const BatchedCall& call) { return run_on(call, given_inputs(call)); }

Tensors batch_along_axes(const BatchedCall& call, int axes_input) {
  const int first_operand = axes_input == 0 ? 1 : 0;
  const int rank = call.example_shape(first_operand).rank();
  Tensors inputs;
  for (int input = 0; input < call.num_inputs(); ++input) {
    inputs.push_back(input == axes_input ? axes_in_batch(call.input(input), rank) : call.batched_input(input));
  }
  return run_on(call, inputs);
}

}  // namespace tapeflow
