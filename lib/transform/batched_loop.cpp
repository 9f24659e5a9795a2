// A Loop under `vmap`: one loop over the whole batch. If the examples differ in their numbers of iterations, it runs as
// long as any does, and an example that has finished keeps its carries.
#include <algorithm>

#include "lib/ops/support/axis.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/trace/control/loop/loop_builder.hpp"
#include "lib/transform/batched_control.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow {
namespace {

Tensor swap_first_axes(const Tensor& x) { return with_axis_moved(x, 0, 1); }

/// A sequence with the iterations as its first axis, and the batch, if it has one, as its second.
Tensor by_iteration(const Batched& sequence) {
  if (!sequence.is_batched) return sequence.tensor;
  return sequence.by_iteration.defined() ? sequence.by_iteration : swap_first_axes(sequence.tensor);
}

Batched from_stack(const Tensor& stack, bool is_batched) {
  if (!is_batched) return {.tensor = stack};
  return {.tensor = swap_first_axes(stack), .is_batched = true, .by_iteration = stack};
}

class BatchedLoop {
 public:
  BatchedLoop(const Loop& loop, const BatchedList& inputs, const Flags& used_outputs, const Batch& batch)
      : form_(loop.form()),
        batch_(batch),
        count_(inputs[Loop::kCountInput]),
        num_carries_(static_cast<int>(form_.num_carries)) {
    const auto feed = [&](size_t position) { return inputs.begin() + Loop::input_of_feed(position); };
    carries_.assign(feed(0), feed(form_.num_carries));
    sequences_.assign(feed(form_.num_carries), feed(loop.first_capture()));
    body_captures_.assign(feed(loop.first_capture()), feed(form_.body->num_inputs()));
    condition_captures_.assign(feed(form_.body->num_inputs()), inputs.end());

    fetches_.assign(used_outputs.begin() + Loop::output_of_fetch(0), used_outputs.end());
    std::fill_n(fetches_.begin(), num_carries_, true);
    GraphCut cut = form_.body->cut();
    cut.fetches = selected(cut.fetches, fetches_);
    body_ = form_.body->with_cut(std::move(cut));
    for (const Batched& sequence : sequences_) sequences_by_iteration_.push_back(by_iteration(sequence));
    for (const Batched& carry : carries_) carry_is_batched_.push_back(carry.is_batched);
  }

  BatchedList run() {
    if (count_.is_batched) return run_with_batched_count();
    find_batched_carries();
    return condition_is_batched() ? run_with_batched_condition() : run_in_lockstep();
  }

 private:
  /// A carry is batched if any iteration makes it so.
  void find_batched_carries() {
    Flags before;
    while (before != carry_is_batched_ && std::ranges::count(carry_is_batched_, false) > 0) {
      before = carry_is_batched_;
      const LoopCall call = loop_call();
      trace_body(body_specs(call), [&](const Tensors& parameters) {
        const BatchedList results = replay_batched(*body_, body_feeds(parameters), batch_);
        for (int i = 0; i < num_carries_; ++i) carry_is_batched_[i] = before[i] || results[i].is_batched;
        return Tensors();
      });
    }
  }

  bool condition_is_batched() const {
    if (form_.condition == nullptr) return false;
    bool is_batched = false;
    trace_body(carry_specs(loop_call()), [&](const Tensors& carries) {
      is_batched = run_condition(with_flags(carries, carry_is_batched_), condition_captures_).is_batched;
      return Tensors();
    });
    return is_batched;
  }

  /// The batched loop, without its functions.
  LoopCall loop_call() const {
    LoopCall call{.caller = form_.caller, .count = count_.tensor, .reverse = form_.reverse};
    const std::vector<TensorSpec> specs = form_.body->input_specs();
    for (int i = 0; i < num_carries_; ++i) {
      call.carries.push_back(carry_is_batched_[i] ? batch_.stacked(carries_[i]) : carries_[i].tensor);
      if (!form_.carries_change_shape) continue;
      call.shape_invariants.push_back(carry_is_batched_[i] ? batch_.shape_of(specs[i].shape) : specs[i].shape);
    }
    call.sequences = sequences_by_iteration_;
    const Flags is_padded = selected(form_.is_padded, fetches_);
    call.is_padded.assign(is_padded.begin() + num_carries_, is_padded.end());
    return call;
  }

  /// The parameters start with the carries and end with the slices.
  BatchedList body_feeds(const Tensors& parameters) const {
    BatchedList feeds = with_flags(parameters, carry_is_batched_);
    const std::span slices = std::span(parameters).last(sequences_.size());
    for (size_t i = 0; i < slices.size(); ++i) {
      feeds.push_back({.tensor = slices[i], .is_batched = sequences_[i].is_batched});
    }
    feeds.insert(feeds.end(), body_captures_.begin(), body_captures_.end());
    return feeds;
  }

  Batched run_condition(BatchedList carries, const BatchedList& captures) const {
    carries.insert(carries.end(), captures.begin(), captures.end());
    return replay_batched(*form_.condition, carries, batch_)[0];
  }

  /// Appends the body's outputs to its results, and notes which are batched.
  Tensors with_outputs(Tensors results, std::span<const Batched> outputs) {
    output_is_batched_.clear();
    for (const Batched& output : outputs) output_is_batched_.push_back(output.is_batched);
    return joined(std::move(results), tensors_of(outputs));
  }

  BatchedList outputs_of(const Batched& iterations, const LoopResult& result) const {
    BatchedList fetched = with_flags(result.carries, carry_is_batched_);
    for (size_t i = 0; i < result.stacks.size(); ++i) {
      fetched.push_back(from_stack(result.stacks[i], output_is_batched_[i]));
    }
    BatchedList outputs = spread(fetched, fetches_);
    outputs.insert(outputs.begin(), iterations);
    return outputs;
  }

  BatchedList run_in_lockstep() {
    LoopCall call = loop_call();
    call.body = [&](const Tensors& parameters) {
      const BatchedList results = replay_batched(*body_, body_feeds(parameters), batch_);
      Tensors carries;
      for (int i = 0; i < num_carries_; ++i) {
        carries.push_back(carry_is_batched_[i] ? batch_.stacked(results[i]) : results[i].tensor);
      }
      return with_outputs(carries, std::span(results).subspan(num_carries_));
    };
    if (form_.condition != nullptr) {
      call.condition = [&](const Tensors& carries) {
        return Tensors{run_condition(with_flags(carries, carry_is_batched_), condition_captures_).tensor};
      };
    }
    const LoopResult result = run_loop(call);
    return outputs_of({.tensor = result.iterations}, result);
  }

  /// The loop for examples that differ in their iterations, with all its carries batched.
  LoopCall fully_batched_loop_call() {
    if (form_.carries_change_shape) {
      fail("vmap: the examples differ in the iterations of a {} whose shapes may change, so they cannot be stacked",
           form_.caller);
    }
    carry_is_batched_.assign(num_carries_, true);
    return loop_call();
  }

  struct Iteration {
    BatchedList computed;  // The next carries as the body gave them, with stand-ins for finished examples.
    Tensors carries;       // The next carries of all examples.
    BatchedList outputs;
  };

  Iteration iterate_some(const Tensor& takes, const Tensors& parameters) const {
    const BatchedList results =
        replay_batched(*body_, with_stand_ins(takes, body_feeds(parameters)), batch_.restricted_to(takes));
    Iteration iteration;
    for (int i = 0; i < num_carries_; ++i) {
      iteration.computed.push_back({.tensor = batch_.stacked(results[i]), .is_batched = true});
      iteration.carries.push_back(select_examples(takes, iteration.computed.back().tensor, parameters[i]));
    }
    for (const Batched& output : std::span(results).subspan(num_carries_)) {
      iteration.outputs.push_back(zeros_for_others(takes, output, batch_));
    }
    return iteration;
  }

  /// Each example takes the iterations at the positions below its own count. The position is a further carry.
  BatchedList run_with_batched_count() {
    LoopCall call = fully_batched_loop_call();
    const Tensor counts = maximum(count_.tensor, 0);
    call.count = maximum(reduce_max(counts), 0);
    call.carries.push_back(form_.reverse ? call.count - 1 : scalar(0, int64));
    call.body = [&](const Tensors& parameters) {
      const Tensor& position = parameters[num_carries_];
      Iteration iteration = iterate_some(position < counts, parameters);
      iteration.carries.push_back(position + (form_.reverse ? -1 : 1));
      return with_outputs(iteration.carries, iteration.outputs);
    };
    return outputs_of({.tensor = counts, .is_batched = true}, run_loop(call));
  }

  /// Evaluates the condition for each example, unless the loop has reached its most iterations.
  Tensor holds_before(const Tensor& iteration, const BatchedList& carries, const BatchedList& captures) const {
    const auto evaluate = [&] {
      return as_flag_for_each_example(batch_.stacked(run_condition(carries, captures)), batch_);
    };
    const Tensor* most = known_value(count_.tensor);
    if (most != nullptr && most->item<int64_t>() == INT64_MAX) return evaluate();
    return cond(iteration < count_.tensor, evaluate,
                [&] { return batch_.stacked({.tensor = scalar(false, boolean)}); });
  }

  /// Three further carries hold which examples go on, how many iterations each has taken, and the most of those.
  BatchedList run_with_batched_condition() {
    LoopCall call = fully_batched_loop_call();
    const Tensor zero = scalar(0, int64);
    const Tensor first_flags = holds_before(zero, with_flags(call.carries, carry_is_batched_), condition_captures_);
    call.carries.insert(call.carries.end(), {first_flags, batch_.stacked({.tensor = zero}), zero});

    call.condition = [&](const Tensors& carries) { return Tensors{reduce_any(carries[num_carries_])}; };
    call.body = [&](const Tensors& parameters) {
      const Tensor& takes = parameters[num_carries_];
      const Tensor taken = parameters[num_carries_ + 1] + cast(takes, int64);
      const Tensor most_taken = parameters[num_carries_ + 2] + 1;
      Iteration iteration = iterate_some(takes, parameters);
      const Tensor holds = holds_before(most_taken, iteration.computed, with_stand_ins(takes, condition_captures_));
      iteration.carries.insert(iteration.carries.end(), {takes & holds, taken, most_taken});
      return with_outputs(iteration.carries, iteration.outputs);
    };
    const LoopResult result = run_loop(call);
    return outputs_of({.tensor = result.carries[num_carries_ + 1], .is_batched = true}, result);
  }

  const LoopForm& form_;
  const Batch& batch_;
  Batched count_;
  int num_carries_;
  BatchedList carries_;
  BatchedList sequences_;
  Tensors sequences_by_iteration_;
  BatchedList body_captures_;
  BatchedList condition_captures_;
  Flags fetches_;  // Those of the loop's body that `body_` gives.
  FunctionPointer body_;
  Flags carry_is_batched_;
  Flags output_is_batched_;
};

}  // namespace

BatchedList batch_loop(const Loop& loop, const BatchedList& inputs, const Flags& used_outputs, const Batch& batch) {
  return BatchedLoop(loop, inputs, used_outputs, batch).run();
}

}  // namespace tapeflow
