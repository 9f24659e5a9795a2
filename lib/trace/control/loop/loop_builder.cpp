#include "lib/trace/control/loop/loop_builder.hpp"

#include <algorithm>
#include <map>

#include "lib/dispatch/value_check.hpp"
#include "lib/ops/state/random_state.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/trace/control/hoisted_reads.hpp"
#include "lib/trace/control/loop/loop.hpp"
#include "lib/trace/control/loop/refit.hpp"
#include "lib/trace/control/loop/segments.hpp"
#include "lib/trace/control/saved_values.hpp"
#include "tapeflow/comparison.hpp"

namespace tapeflow {
namespace {

int64_t known_length(const LoopCall& call) {
  if (call.condition || known_value(call.count) == nullptr) return kUnknown;
  return std::max<int64_t>(fixed_ints(call.count)[0], 0);
}

/// Appends the values that the backward pass needs to the results of a body that is being traced, and notes them in
/// `form`.
void add_saved_results(const Tensors& parameters, Tensors& results, LoopForm& form) {
  auto& graph = static_cast<TraceGraph&>(*current_graph());
  const GraphCut cut = graph.cut_for(results);
  const LoopValuesToSave to_save = loop_values_to_save(
      graph, cut, {form.num_carries, parameters.size() - form.num_carries, form.carries_change_shape});

  std::map<Endpoint, int> outputs;
  for (size_t fetch = form.num_carries; fetch < results.size(); ++fetch) {
    if (!form.is_padded[fetch]) outputs.emplace(cut.fetches[fetch], fetch);
  }
  const auto add_result = [&](const Tensor& result, bool is_padded) {
    results.push_back(result);
    form.is_padded.push_back(is_padded);
    return static_cast<int>(results.size() - 1);
  };

  const auto is_stacked_as_it_is = [&](Endpoint at) {
    return !to_save.changing_shape.contains(at) && graph.output(at).spec.shape.rank() <= kHighestRankToStack;
  };

  std::map<Endpoint, size_t> next_saved_carries;
  for (size_t carry = 0; carry < form.num_carries; ++carry) {
    const bool is_saved = std::ranges::count(to_save.values, cut.feeds[carry]) > 0;
    const bool is_computed = !position_of_feed(cut.feeds, cut.fetches[carry]);
    if (is_saved && is_computed && is_stacked_as_it_is(cut.feeds[carry])) {
      next_saved_carries[cut.fetches[carry]] = carry;
    }
  }

  for (const Endpoint at : to_save.values) {
    const Tensor value = graph.tensor(at);
    if (next_saved_carries.contains(at)) {
      form.saved_as_carries.push_back({.at = at, .carry = next_saved_carries.at(at)});
    } else if (outputs.contains(at)) {
      form.saved.push_back({.at = at, .fetch = outputs.at(at)});
    } else if (is_stacked_as_it_is(at)) {
      form.saved.push_back({.at = at, .fetch = add_result(value, /*is_padded=*/false)});
    } else {
      const int fetch = add_result(refit_to_vector(value), /*is_padded=*/true);
      form.saved.push_back(
          {.at = at, .fetch = fetch, .fetch_of_dims = add_result(dims_of(value), /*is_padded=*/false)});
    }
  }
}

/// Where the nodes of a body that take random keys find them among the keys of one iteration.
struct KeyOffsets {
  std::map<int, int64_t> by_node;
  int64_t keys_per_iteration = 0;
};

/// Returns no offsets unless every iteration is known to take the same number of keys.
KeyOffsets key_offsets_of(const GraphFunction& body) {
  KeyOffsets offsets;
  for (const int index : needed_nodes(body.graph(), body.cut())) {
    const Node& node = body.graph().node(index);
    const bool may_draw_inside = node.has_effects && !node.op->has(Trait::stateful);
    if (may_draw_inside) return {};
    if (!hands_out_random_keys(*node.op)) continue;

    const Tensor count = node.inputs.empty() ? scalar(1, int64) : body.graph().output(node.inputs[0]).known;
    if (!count.defined()) return {};
    offsets.by_node[index] = offsets.keys_per_iteration;
    offsets.keys_per_iteration = add_extents(offsets.keys_per_iteration, count.item<int64_t>());
  }
  return offsets;
}

/// A loop whose functions have been traced, and an equivalent loop with all that does not change taken out of them:
///
///  - A variable that is only read is read before the loop.
///  - A carry that the body gives back as it got it becomes a capture, and a sequence that it ignores is dropped.
///  - The random keys of all iterations are reserved at once, and the next one becomes the last carry.
class HoistedLoop {
 public:
  explicit HoistedLoop(const LoopCall& call)
      : original_(call), traces_(trace_functions(call)), reads_(traces_), is_kept_(find_kept_feeds()) {
    if (!call.condition) keys_ = key_offsets_of(*traces_.front().function);
  }

  LoopCall call() const {
    LoopCall hoisted = original_;
    hoisted.carries = selected(original_.carries, is_kept_);
    hoisted.sequences = selected(original_.sequences, Flags(is_kept_.begin() + num_carries(), is_kept_.end()));
    hoisted.shape_invariants = selected(original_.shape_invariants, is_kept_);
    hoisted.body = [this](const Tensors& parameters) { return run_body(parameters); };
    if (original_.condition) hoisted.condition = [this](const Tensors& carries) { return run_condition(carries); };

    if (has_key_carry()) {
      const int64_t length = known_length(original_);
      const Tensor iterations = length != kUnknown ? scalar(length, int64) : maximum(original_.count, 0);
      hoisted.carries.push_back(reserve_random_keys(iterations * keys_.keys_per_iteration));
      if (!hoisted.shape_invariants.empty()) hoisted.shape_invariants.push_back(hoisted.carries.back().shape());
    }
    return hoisted;
  }

  /// The result of the original loop, from that of `call()`.
  LoopResult restored(LoopResult result) const {
    result.carries = spread(result.carries, Flags(is_kept_.begin(), is_kept_.begin() + num_carries()));
    for (int i = 0; i < num_carries(); ++i) {
      if (!is_kept_[i]) result.carries[i] = identity(original_.carries[i]);
    }
    return result;
  }

 private:
  int num_carries() const { return static_cast<int>(original_.carries.size()); }
  bool has_key_carry() const { return !keys_.by_node.empty(); }

  static std::vector<TraceResult> trace_functions(const LoopCall& call) {
    std::vector<TraceResult> traces;
    if (call.condition) traces.push_back(trace_repeated_body(call.caller, carry_specs(call), call.condition));
    traces.insert(traces.begin(), trace_repeated_body(call.caller, body_specs(call), call.body));

    std::vector<TensorSpec> results = traces.front().function->result_specs();
    results.resize(call.carries.size());
    check_carries(call.caller, carry_specs(call), results);
    return traces;
  }

  Flags find_kept_feeds() const {
    const GraphFunction& body = *traces_.front().function;
    Flags is_kept = body.used_feeds();
    is_kept.resize(original_.carries.size() + original_.sequences.size());
    for (int i = 0; i < num_carries(); ++i) is_kept[i] = body.cut().fetches[i] != body.cut().feeds[i];
    return is_kept;
  }

  /// The first `count` arguments of a traced function. A kept feed gets the next parameter, and a carry that was
  /// dropped gets its initial value.
  Tensors arguments_from(const Tensors& parameters, size_t count) const {
    Tensors arguments = spread(parameters, Flags(is_kept_.begin(), is_kept_.begin() + static_cast<int>(count)));
    for (int i = 0; i < num_carries(); ++i) {
      if (!is_kept_[i]) arguments[i] = original_.carries[i];
    }
    return arguments;
  }

  Tensors run_condition(const Tensors& carries) const {
    return reads_.replay(traces_.back(), arguments_from(carries, num_carries()));
  }

  Tensors run_body(Tensors parameters) const {
    const auto num_kept_carries = std::count(is_kept_.begin(), is_kept_.begin() + num_carries(), true);
    Tensor key;
    if (has_key_carry()) {
      key = parameters[num_kept_carries];
      parameters.erase(parameters.begin() + num_kept_carries);
    }

    const auto run_node = [&](const NodeReplay& node) {
      const auto offset = keys_.by_node.find(node.index);
      if (offset == keys_.by_node.end()) return node.run_op();
      return Tensors{advance_key(key, scalar(offset->second, int64))};
    };
    const Tensors all = reads_.replay(traces_.front(), arguments_from(parameters, is_kept_.size()), run_node);

    Tensors results = selected(Tensors(all.begin(), all.begin() + num_carries()), is_kept_);
    if (has_key_carry()) results.push_back(advance_key(key, scalar(keys_.keys_per_iteration, int64)));
    return joined(std::move(results), std::span(all).subspan(num_carries()));
  }

  const LoopCall& original_;
  std::vector<TraceResult> traces_;  // The body, and then the condition if there is one.
  HoistedReads reads_;
  Flags is_kept_;  // For each carry and sequence.
  KeyOffsets keys_;
};

}  // namespace

std::vector<TensorSpec> carry_specs(const LoopCall& call) {
  std::vector<TensorSpec> specs = specs_of(call.carries);
  for (size_t i = 0; i < call.shape_invariants.size(); ++i) specs[i].shape = call.shape_invariants[i];
  return specs;
}

std::vector<TensorSpec> body_specs(const LoopCall& call) {
  std::vector<TensorSpec> specs = carry_specs(call);
  for (const Tensor& sequence : call.sequences) specs.push_back({sequence.dtype(), sub_shape(sequence.shape(), 1)});
  return specs;
}

LoopResult run_loop(const LoopCall& call) {
  const HoistedLoop hoisted(call);
  const LoopCall simpler = hoisted.call();
  // The nodes of `check_numerics` are stateful, so a checked loop cannot be recomputed.
  if (!call.recompute || values_are_checked()) return hoisted.restored(run_plain_loop(simpler));

  if (trace_body(body_specs(simpler), simpler.body).function->has_effects()) {
    fail(
        "{}: with recompute, the body runs again in the backward pass, so it may not assign, print, call "
        "check_numerics, or draw inside a branch, a while_loop, or an inner loop whose length is not known while it is "
        "traced",
        call.caller);
  }
  return hoisted.restored(run_in_segments(simpler));
}

LoopResult run_plain_loop(const LoopCall& call) {
  LoopForm form{.caller = std::string(call.caller),
                .body = nullptr,
                .condition = nullptr,
                .num_carries = call.carries.size(),
                .num_sequences = call.sequences.size(),
                .length = known_length(call),
                .reverse = call.reverse,
                .carries_change_shape = !call.shape_invariants.empty(),
                .is_padded = Flags(call.carries.size(), false),
                .num_unsaved_fetches = 0,
                .saved = {},
                .saved_as_carries = {}};
  const TraceResult body = trace_body(body_specs(call), [&](const Tensors& parameters) {
    Tensors results = call.body(parameters);
    form.num_unsaved_fetches = results.size();
    form.is_padded.insert(form.is_padded.end(), call.is_padded.begin(), call.is_padded.end());
    form.is_padded.resize(results.size(), false);
    add_saved_results(parameters, results, form);
    return results;
  });
  form.body = body.function;

  Tensors inputs = joined(joined(joined({call.count}, call.carries), call.sequences), body.captures);
  if (call.condition) {
    const TraceResult condition = trace_body(carry_specs(call), call.condition);
    form.condition = condition.function;
    inputs = joined(std::move(inputs), condition.captures);
  }

  const std::string_view name = call.condition ? "while" : "scan";
  const Tensors outputs = std::make_shared<Loop>(std::move(form))->results(inputs, name);
  const auto first_carry = outputs.begin() + Loop::output_of_fetch(0);
  const auto first_stack = first_carry + std::ssize(call.carries);
  return {.iterations = outputs[Loop::kIterationsOutput],
          .carries = Tensors(first_carry, first_stack),
          .stacks = Tensors(first_stack, outputs.end())};
}

}  // namespace tapeflow
