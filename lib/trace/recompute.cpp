// A recomputed function is a Call op, whose gradient runs the function again anyway.
#include <algorithm>
#include <set>

#include "lib/core/errors/fail.hpp"
#include "lib/trace/call.hpp"
#include "lib/trace/call_mode.hpp"
#include "lib/trace/fingerprint.hpp"
#include "lib/trace/outside_uses.hpp"
#include "tapeflow/autodiff/custom_gradient.hpp"

namespace tapeflow {
namespace {

/// `body`, which then leaves its fingerprint.
TensorFunction fingerprinted(const TensorFunction& body, Fingerprint& fingerprint) {
  return [&](const Tensors& arguments) {
    const auto recorder = std::make_shared<FingerprintRecorder>(arguments);
    const RecorderScope recording(*recorder);
    Tensors results = body(arguments);
    fingerprint = recorder->finish(results);
    return results;
  };
}

/// A C++ function that has run once. Its inputs are its arguments, and then what it captured.
class Closure final : public Routine {
 public:
  Closure(TensorFunction body, size_t arguments, size_t inputs, size_t effects, Fingerprint fingerprint)
      : body_(std::move(body)),
        arguments_(arguments),
        inputs_(inputs),
        effects_(effects),
        fingerprint_(std::move(fingerprint)) {}

  Tensors call(const Tensors& inputs) const override { return call_watched(inputs, {}); }
  bool has_effects() const override { return effects_ > 0; }
  bool holds(size_t input) const override { return input >= arguments_ && input < inputs_; }
  bool may_gather_rows(size_t input) const override { return fingerprint_.gathers && input < inputs_; }
  uint64_t fingerprint() const override { return fingerprint_.hash; }

  Tensors call_watched(const Tensors& inputs, const std::vector<int>& watched) const override {
    Fingerprint fingerprint;
    const ObservedCall again = run_as_before({inputs.data(), inputs.data() + arguments_}, fingerprint);
    // A reference that has been rebound since the first run would otherwise lose its gradient in silence.
    // The captures come in the order of their use, so two that were swapped show even if their values are equal.
    auto next_use = again.outside.begin();
    for (const int input : std::set(watched.begin(), watched.end())) {
      if (!holds(input)) continue;
      const auto is_input = [&](const Tensor& used) { return impl(used).id == impl(inputs[input]).id; };
      next_use = std::find_if(next_use, again.outside.end(), is_input);
      if (next_use != again.outside.end()) continue;
      fail(
          "recompute_grad: the function used a captured {} the first time, but not when it ran again; capture by "
          "value whatever changes before the backward pass",
          describe(inputs[input]));
    }
    if (!fingerprint.matches(fingerprint_)) {
      fail(
          "recompute_grad: the function did not do the same when it ran again, because a tensor, number, layer or "
          "training flag that it captured has changed; capture by value whatever changes before the backward pass");
    }
    return again.results;
  }

 private:
  // Stateful ops take their results from the log by position, so after one is left out the rest get wrong ones.
  ObservedCall run_as_before(const Tensors& arguments, Fingerprint& fingerprint) const try {
    EffectLog repeated;
    const EffectScope counting = EffectScope::logging(repeated);
    ObservedCall again = observe_call(fingerprinted(body_, fingerprint), arguments);
    if (repeated.size() != effects_) fail("it ran {} stateful ops, not {}", repeated.size(), effects_);
    return again;
  } catch (const Error& error) {
    throw Error(fmt::format("recompute_grad: the function did not do the same when it ran again ({}); make its "
                            "variables outside, and keep its training flags until the backward pass",
                            error.message()),
                error);
  }

  TensorFunction body_;
  size_t arguments_;
  size_t inputs_;
  size_t effects_;
  Fingerprint fingerprint_;
};

Tensors add_call_node(const TensorFunction& body, const Tensors& arguments) {
  const Traced traced = trace(TraceGraph::Kind::body, specs_of(arguments), arguments, body);
  return call_op(traced.function, joined(arguments, traced.captures), traced.function->result_specs(), "recompute");
}

}  // namespace

Tensors detail::call_recomputed(const FlatFunction& now, FlatFunction again, const Tensors& arguments) {
  const CallMode mode(arguments);
  if (current_graph() != nullptr) return add_call_node(now, as_values(arguments));
  if (this_context.recorders == nullptr) return now(arguments);

  EffectLog log;
  Fingerprint fingerprint;
  ObservedCall first = [&] {
    const HiddenScope hidden;
    const EffectScope effects = EffectScope::logging(log);
    return observe_call(fingerprinted(now, fingerprint), arguments);
  }();
  if (graph_for_call(first.results) != nullptr) {
    fail("recompute_grad: the function captured a symbolic tensor in eager mode; call it under graph.as_default()");
  }
  if (!other_threads_record()) {
    std::erase_if(first.outside, [](const Tensor& tensor) { return !Recorder::any_tracks(tensor); });
  }
  const Tensors inputs = joined(arguments, first.outside);
  const auto closure =
      std::make_shared<Closure>(std::move(again), arguments.size(), inputs.size(), log.size(), std::move(fingerprint));
  return record_call(closure, inputs, first.results, std::move(log));
}

}  // namespace tapeflow
