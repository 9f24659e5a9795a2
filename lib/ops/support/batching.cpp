#include "lib/ops/support/batching.hpp"

#include "lib/dispatch/tracer.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {

Tensor dims_after(const Tensor& extent, const Tensor& dims) {
  if (extent.is_symbolic() || dims.is_symbolic()) return concat({expand_dims(extent, 0), widen_indices(dims)}, 0);
  std::vector<int64_t> numbers = dims.to_vector<int64_t>();
  numbers.insert(numbers.begin(), extent.item<int64_t>());
  return IntList(numbers).tensor();
}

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

Tensors batch_by_broadcasting(const BatchedCall& call) {
  const int rank = call.example_output_shape().rank();
  Tensors inputs;
  for (int input = 0; input < call.num_inputs(); ++input) inputs.push_back(aligned_input(call, input, rank));
  return execute_all(call.op(), inputs_of(inputs), call.attrs());
}

Tensors batch_as_leading_axis(const BatchedCall& call) {
  Tensors inputs;
  for (int input = 0; input < call.num_inputs(); ++input) inputs.push_back(call.batched_input(input));
  return execute_all(call.op(), inputs_of(inputs), call.attrs());
}

}  // namespace tapeflow
