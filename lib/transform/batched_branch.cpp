// A Branch under `vmap`. If the examples share the predicate, it stays one branch. Otherwise each arm runs, unless no
// example takes it, and each example selects its result.
#include <algorithm>

#include "lib/ops/array/broadcast.hpp"
#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/trace/control/branch/recomputed_call.hpp"
#include "lib/transform/batched_control.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/order.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

/// The part of an arm that gives the op's used outputs. Those that both arms give come first.
struct UsedArm {
  UsedArm(const Branch& branch, size_t position, const BatchedList& op_inputs, const Flags& used_outputs) {
    const Arm& arm = branch.arms()[position];
    const Arm& other = branch.arms()[branch.arms().size() - 1 - position];
    function = arm.function->with_cut(used_part(arm, used_outputs));
    inputs = picked(op_inputs, arm.inputs);
    outputs = selected(arm.outputs, picked(used_outputs, arm.outputs));
    num_own =
        std::ranges::count_if(outputs, [&](int output) { return std::ranges::count(other.outputs, output) == 0; });
  }

  size_t num_shared() const { return outputs.size() - num_own; }

  FunctionPointer function;
  BatchedList inputs;
  std::vector<int> outputs;
  size_t num_own;
};

/// Code without arguments that has been traced on a batch.
struct TracedOnBatch {
  explicit TracedOnBatch(const std::function<BatchedList()>& code) {
    traced = trace_body({}, [&](const Tensors&) {
      const BatchedList results = code();
      for (const Batched& result : results) is_batched.push_back(result.is_batched);
      return tensors_of(results);
    });
  }

  BatchedList replay() const { return with_flags(traced.function->call(traced.captures), is_batched); }

  TraceResult traced;
  Flags is_batched;
};

/// Puts the results of `run_branch` at the positions of the op's outputs.
BatchedList as_outputs(const BatchedList& results, const UsedArm& first, const UsedArm& second, size_t num_outputs) {
  std::vector<int> positions = first.outputs;
  positions.insert(positions.end(), second.outputs.end() - static_cast<int>(second.num_own), second.outputs.end());
  BatchedList outputs(num_outputs);
  for (size_t i = 0; i < positions.size(); ++i) outputs[positions[i]] = results[i];
  return outputs;
}

/// For an arm with no predicate, which must stay one op so that its gradient computes it again.
BatchedList call_on_batch(const Branch& original, const UsedArm& arm, const Batch& batch) {
  const TracedOnBatch call([&] { return replay_batched(*arm.function, arm.inputs, batch); });
  if (original.has_variant()) {
    return with_flags(call_to_recompute(call.traced.function, call.traced.captures), call.is_batched);
  }
  const auto branch = Branch::calling(call.traced.function, original.saving(), original.rounding());
  return with_flags(branch->results(call.traced.captures, "recompute"), call.is_batched);
}

BatchedList branch_on_shared_predicate(const Tensor& predicate, const UsedArm& first, const UsedArm& second,
                                       const Batch& batch) {
  const TracedOnBatch if_true([&] { return replay_batched(*first.function, first.inputs, batch); });
  const TracedOnBatch if_false([&] { return replay_batched(*second.function, second.inputs, batch); });

  // A result that both arms give is batched if it is so in either.
  const size_t num_shared = first.num_shared();
  Flags is_batched = if_true.is_batched;
  for (size_t i = 0; i < num_shared; ++i) is_batched[i] = is_batched[i] || if_false.is_batched[i];
  const auto alternative = [&](const TracedOnBatch& arm) {
    const auto run = [&](const Tensors&) {
      const BatchedList results = arm.replay();
      Tensors tensors = tensors_of(results);
      for (size_t i = 0; i < num_shared; ++i) {
        if (is_batched[i]) tensors[i] = batch.stacked(results[i]);
      }
      return tensors;
    };
    return Alternative{.traced = trace_body({}, run), .num_own = arm.is_batched.size() - num_shared};
  };

  const Tensors results = run_branch(predicate, alternative(if_true), alternative(if_false));
  is_batched.insert(is_batched.end(), if_false.is_batched.begin() + static_cast<int>(num_shared),
                    if_false.is_batched.end());
  return with_flags(results, is_batched);
}

/// Runs an arm for the examples that take it. The results that both arms give come batched.
BatchedList run_for_some(const Tensor& takes, const UsedArm& arm, const Batch& batch) {
  BatchedList results = replay_batched(*arm.function, with_stand_ins(takes, arm.inputs), batch.restricted_to(takes));
  for (size_t i = 0; i < results.size(); ++i) {
    if (i < arm.num_shared()) {
      results[i] = {.tensor = batch.stacked(results[i]), .is_batched = true};
    } else {
      results[i] = zeros_for_others(takes, results[i], batch);
    }
  }
  return results;
}

Alternative arm_returning(const Tensors& results) {
  return {.traced = trace_body({}, [&](const Tensors&) { return results; })};
}

Tensors select_results(const Tensor& takes_first, const Tensors& first, const Tensors& second) {
  Tensors results;
  for (size_t i = 0; i < first.size(); ++i) {
    if (!first[i].shape().is_compatible_with(second[i].shape())) {
      fail(
          "vmap: result {} of cond has the shape {} in one branch and {} in the other, so the examples cannot be "
          "stacked",
          i, sub_shape(first[i].shape(), 1), sub_shape(second[i].shape(), 1));
    }
    results.push_back(select_examples(takes_first, require_shape_at_run_time(first[i], dims_of(second[i])), second[i]));
  }
  return results;
}

BatchedList branch_on_batched_predicate(const Tensor& takes_first, const UsedArm& first, const UsedArm& second,
                                        const Batch& batch) {
  const auto num_shared = static_cast<int>(first.num_shared());
  const Tensor some_take_first = reduce_any(takes_first);
  const TracedOnBatch first_arm([&] { return run_for_some(takes_first, first, batch); });
  const Tensors from_first =
      run_branch(some_take_first, {.traced = first_arm.traced, .num_own = first.outputs.size()}, arm_returning({}));
  const Tensors shared_from_first(from_first.begin(), from_first.begin() + num_shared);

  const Tensor takes_second = logical_not(takes_first);
  const TracedOnBatch second_arm([&] {
    BatchedList results = run_for_some(takes_second, second, batch);
    const Tensors shared = tensors_of(std::span(results).first(num_shared));
    const auto select = [&](const Tensors&) { return select_results(takes_first, shared_from_first, shared); };
    const Tensors merged = run_branch(some_take_first, {.traced = trace_body({}, select)}, arm_returning(shared));
    for (int i = 0; i < num_shared; ++i) results[i].tensor = merged[i];
    return results;
  });
  const Tensors from_second =
      run_branch(reduce_any(takes_second), {.traced = second_arm.traced, .num_own = second.num_own},
                 arm_returning(shared_from_first));

  BatchedList results = with_flags(from_first, first_arm.is_batched);
  const BatchedList later = with_flags(from_second, second_arm.is_batched);
  std::copy_n(later.begin(), num_shared, results.begin());
  results.insert(results.end(), later.begin() + num_shared, later.end());
  return results;
}

}  // namespace

BatchedList with_stand_ins(const Tensor& takes, BatchedList values) {
  if (takes.shape().dim(0) == 0) return values;  // The code is traced, but never runs.
  const Tensor example = argmax(takes, 0);
  for (Batched& value : values) {
    if (!value.is_batched) continue;
    const Tensor stand_in = stop_gradient(gather(value.tensor, example));
    const Tensor replaced = where(with_trailing_axes(takes, value.tensor.rank()), value.tensor, stand_in);
    value = {.tensor = with_known_shape(replaced, value.tensor.shape()), .is_batched = true};
  }
  return values;
}

Tensor select_examples(const Tensor& takes, const Tensor& chosen, const Tensor& other) {
  return with_known_shape(where(with_trailing_axes(takes, chosen.rank()), chosen, other),
                          merge_shapes(chosen.shape(), other.shape()));
}

Batched zeros_for_others(const Tensor& takes, const Batched& value, const Batch& batch) {
  if (!is_floating(value.tensor.dtype())) return value;
  const Tensor stacked = batch.stacked(value);
  return {.tensor = with_known_shape(where(with_trailing_axes(takes, stacked.rank()), stacked, 0), stacked.shape()),
          .is_batched = true};
}

Tensor as_flag_for_each_example(const Tensor& predicate, const Batch& batch) {
  if (predicate.rank() == 1) return predicate;
  return with_known_shape(reshape(predicate, dims_between(predicate, 0, 1)), batch.shape_of({}));
}

BatchedList batch_branch(const Branch& branch, const BatchedList& inputs, const Flags& used_outputs,
                         const Batch& batch) {
  const UsedArm first(branch, 0, inputs, branch.computed_outputs(used_outputs));
  if (!branch.has_predicate())
    return as_outputs(call_on_batch(branch, first, batch), first, first, used_outputs.size());

  const UsedArm second(branch, 1, inputs, used_outputs);
  const Batched& predicate = inputs[0];
  const BatchedList results =
      predicate.is_batched
          ? branch_on_batched_predicate(as_flag_for_each_example(predicate.tensor, batch), first, second, batch)
          : branch_on_shared_predicate(predicate.tensor, first, second, batch);
  return as_outputs(results, first, second, used_outputs.size());
}

}  // namespace tapeflow
