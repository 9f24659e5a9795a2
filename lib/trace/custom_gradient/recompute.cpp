// `recompute_grad`. The function becomes one op, whose gradient runs it again: a Call of the C++ code in eager mode,
// and a Branch with one arm in a graph.
#include "lib/trace/custom_gradient/recompute.hpp"

#include <algorithm>
#include <set>

#include "lib/core/errors/fail.hpp"
#include "lib/graph/first_generation/ref_variable.hpp"
#include "lib/trace/call.hpp"
#include "lib/trace/control/branch/recomputed_call.hpp"
#include "lib/trace/control/hoisted_reads.hpp"
#include "lib/trace/custom_gradient/outside_uses.hpp"
#include "lib/trace/fingerprint.hpp"
#include "lib/trace/mode_of_inputs.hpp"
#include "tapeflow/autodiff/custom_gradient.hpp"

namespace tapeflow {
namespace {

/// A function that runs `body` and stores the fingerprint of that run in `fingerprint`. It refers to both.
TensorFunction fingerprinted(const TensorFunction& body, Fingerprint& fingerprint) {
  return [&](const Tensors& arguments) {
    const auto recorder = std::make_shared<FingerprintRecorder>(arguments);
    const RecorderScope recording(*recorder);
    Tensors results = body(arguments);
    fingerprint = recorder->finish(results);
    return results;
  };
}

/// What the first run of a function showed, and what every later run is checked against.
struct FirstRun {
  size_t num_arguments;
  size_t num_inputs;  // The arguments, and then the captured tensors that may need gradients.
  size_t num_effects;
  Fingerprint fingerprint;
};

/// C++ code that has run eagerly once, and runs again in each backward pass.
class RecomputedFunction final : public Routine {
 public:
  RecomputedFunction(TensorFunction body, FirstRun first) : body_(std::move(body)), first_(std::move(first)) {}

  Tensors call(const Tensors& inputs) const override { return call_watched(inputs, {}); }
  bool has_effects() const override { return first_.num_effects > 0; }
  bool is_captured(size_t input) const override { return input >= first_.num_arguments && input < first_.num_inputs; }
  bool may_gather_rows(size_t input) const override { return first_.fingerprint.gathers && input < first_.num_inputs; }
  uint64_t fingerprint() const override { return first_.fingerprint.hash; }

  Tensors call_watched(const Tensors& inputs, const std::vector<int>& watched) const override {
    const Tensors arguments(inputs.data(), inputs.data() + first_.num_arguments);
    Fingerprint fingerprint;
    const ObservedRun again = run_again(arguments, fingerprint);
    require_same_captures(inputs, watched, again.outside);
    if (!fingerprint.matches(first_.fingerprint)) {
      fail(
          "recompute_grad: the function did not do the same when it ran again, because a tensor, number, layer or "
          "training flag that it captured has changed; capture by value whatever changes before the backward pass");
    }
    return again.results;
  }

 private:
  // If a C++ variable that the code captured by reference has been assigned another tensor since the first run, the
  // original tensor would silently get no gradient. Both runs list their captures in an order that follows from their
  // use, so requiring the same order also catches two captures that were swapped, even if their values are equal.
  void require_same_captures(const Tensors& inputs, const std::vector<int>& watched, const Tensors& used_now) const {
    auto next_use = used_now.begin();
    for (const int input : std::set(watched.begin(), watched.end())) {
      if (!is_captured(input)) continue;
      const auto is_input = [&](const Tensor& used) { return impl(used).id == impl(inputs[input]).id; };
      next_use = std::find_if(next_use, used_now.end(), is_input);
      if (next_use != used_now.end()) continue;
      fail(
          "recompute_grad: the function used a captured {} the first time, but not when it ran again; capture by "
          "value whatever changes before the backward pass",
          describe(inputs[input]));
    }
  }

  // Stateful ops take their outputs from the log by position, so if one is skipped, the later ones get wrong outputs.
  // Counting them catches that.
  ObservedRun run_again(const Tensors& arguments, Fingerprint& fingerprint) const try {
    EffectLog repeated;
    const EffectScope counting = EffectScope::logging(repeated);
    ObservedRun again = observe_run(fingerprinted(body_, fingerprint), arguments);
    if (repeated.size() != first_.num_effects) {
      fail("it ran {} stateful ops, not {}", repeated.size(), first_.num_effects);
    }
    return again;
  } catch (const Error& error) {
    throw Error(fmt::format("recompute_grad: the function did not do the same when it ran again ({}); make its "
                            "variables outside, and keep its training flags until the backward pass",
                            error.message()),
                error);
  }

  TensorFunction body_;
  FirstRun first_;
};

TraceResult trace_with_hoisted_reads(const TensorFunction& body, const Tensors& arguments) {
  const TraceResult as_written = trace(TraceGraph::Kind::body, specs_of(arguments), arguments, body);
  return HoistedReads({as_written}).retrace(as_written, arguments);
}

Tensors add_node(const TensorFunction& body, const Tensors& arguments) {
  const TraceResult traced = trace_with_hoisted_reads(body, arguments);
  return call_to_recompute(traced.function, joined(arguments, traced.captures));
}

/// Runs the function eagerly, unseen by the open tapes, and logs its effects.
ObservedRun run_hidden(const TensorFunction& body, const Tensors& arguments, EffectLog& log, Fingerprint& fingerprint) {
  const HiddenScope hidden;
  const EffectScope effects = EffectScope::logging(log);
  return observe_run(fingerprinted(body, fingerprint), arguments);
}

}  // namespace

Tensors recompute_on_any_path(const TensorFunction& body, const Tensors& arguments) {
  const TraceResult traced = trace_with_hoisted_reads(body, arguments);
  return call_to_recompute_on_any_path(traced.function, joined(arguments, traced.captures));
}

Tensors detail::call_recomputed(const FlatFunction& now, FlatFunction again, const Tensors& arguments) {
  const ModeOfInputs mode(arguments);
  if (current_graph() != nullptr) return add_node(now, read_references(arguments));
  if (this_context.recorders == nullptr) return now(arguments);

  EffectLog log;
  Fingerprint fingerprint;
  ObservedRun first = run_hidden(now, arguments, log, fingerprint);
  if (graph_for_inputs(first.results) != nullptr) {
    fail("recompute_grad: the function captured a symbolic tensor in eager mode; call it under graph.as_default()");
  }

  // Only a capture that a tape tracks needs to be an input. The tapes of other threads cannot be asked.
  if (!other_threads_record()) {
    std::erase_if(first.outside, [](const Tensor& tensor) { return !Recorder::any_tracks(tensor); });
  }
  const Tensors inputs = joined(arguments, first.outside);
  FirstRun summary{.num_arguments = arguments.size(),
                   .num_inputs = inputs.size(),
                   .num_effects = log.size(),
                   .fingerprint = std::move(fingerprint)};
  const auto function = std::make_shared<RecomputedFunction>(std::move(again), std::move(summary));
  return record_call(function, inputs, first.results, std::move(log));
}

}  // namespace tapeflow
