#include "lib/ops/nn/attention_batching.hpp"

#include "lib/ops/nn/attention_formula.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/support/folding.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

using namespace attention_formula;

// The axis of the queries in the query, the output and the mask, and that of the keys in the key.
constexpr int kPositions = -2;

/// Which keys each query may see at its example's offset, as [batch, 1, ..., 1, queries, keys].
Tensor causal_masks(const BatchedCall& call, const Tensor& offsets) {
  const Tensor queries = extent_of(call.input(kQuery), kPositions);
  const Tensor keys = extent_of(call.input(kKey), kPositions);
  Tensor first_positions = minimum(offsets, keys);  // The limit keeps the sum below from overflowing.
  for (int axis = 0; axis < call.example_shape(kQuery).rank(); ++axis) {
    first_positions = expand_dims(first_positions, -1);
  }
  return range(keys) <= first_positions + expand_dims(range(queries), -1);
}

/// One offset that hides no key which some example may see. If any offset is negative, so is this, and the op throws.
Tensor common_offset(const Tensor& offsets) {
  const Tensor with_zero = pad(offsets, {{1, 0}});  // An empty batch has no extremes.
  const Tensor lowest = reduce_min(with_zero);
  return where(lowest < 0, lowest, reduce_max(with_zero));
}

/// Runs any of the ops with the batch as one more leading axis. The op takes a single query offset, so offsets that
/// differ between examples become part of the mask.
Tensors attend_along_leading_axis(const BatchedCall& call) {
  const LastInputs last(call.op());
  const int offset_input = last.offset;
  Tensors inputs;
  for (int input = 0; input < offset_input; ++input) {
    const int rank = call.example_shape(kQuery).rank();
    inputs.push_back(last.is_per_score(input) ? aligned_input(call, input, rank) : call.batched_input(input));
  }

  const bool has_offset = call.num_inputs() > offset_input;
  if (has_offset && call.is_batched(offset_input)) {
    const Tensor offsets = reshape_to_extents(widen_indices(call.input(offset_input)), {call.batch_size()});
    inputs[kMask] = inputs[kMask] & causal_masks(call, offsets);
    inputs.push_back(common_offset(offsets));
  } else if (has_offset) {
    inputs.push_back(call.input(offset_input));
  }
  return execute_all(call.op(), inputs_of(inputs), call.attrs());
}

/// A mask or a bias for the queries of all examples, one example after the other.
Tensor for_all_queries(const BatchedCall& call, int input, const Tensor& queries) {
  const Shape example = call.example_shape(input);
  const bool has_one_row = example.rank() < 2 || example.dim(kPositions) == 1;
  if (has_one_row && !call.is_batched(input)) return call.input(input);

  Tensor batch = call.batched_input(input);
  for (int rank = example.rank(); rank < 2; ++rank) batch = expand_dims(batch, 1);
  Tensors extents = extents_between(batch, 0);
  extents[batch.rank() + kPositions] = queries;
  return fold_batch(broadcast_to(batch, dims_from_extents(extents)), kPositions);
}

/// Lets the queries of all examples attend to keys and values that they share, which then need not be repeated.
Tensors attend_with_all_queries(const BatchedCall& call) {
  const Tensor query = fold_batch(call.batched_input(kQuery), kPositions);
  const Tensor queries = extent_of(call.input(kQuery), kPositions);
  Tensors inputs = {query, call.input(kKey), call.input(kValue)};
  for (int input = kMask; input < call.num_inputs(); ++input) inputs.push_back(for_all_queries(call, input, queries));
  const Tensor output = execute(call.op(), inputs_of(inputs), call.attrs());
  return {unfold_batch(call, output, kPositions, queries)};
}

}  // namespace

Tensors batch_attention(const BatchedCall& call) {
  const bool shares_keys_and_values = !call.is_batched(kKey) && !call.is_batched(kValue);
  if (shares_keys_and_values && !call.attr<bool>("causal")) return attend_with_all_queries(call);
  return attend_along_leading_axis(call);
}

Tensors batch_attention_grad(const BatchedCall& call) { return attend_along_leading_axis(call); }

}  // namespace tapeflow
