// Finding or making the trace for a call, and choosing how to run it.
#include "tapeflow/graph/function.hpp"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <mutex>

#include "lib/core/errors/fail.hpp"
#include "lib/core/scope_exit.hpp"
#include "lib/core/tracking/handle_watch.hpp"
#include "lib/dispatch/value_check.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/trace/call_mode.hpp"
#include "lib/trace/captured_pointers.hpp"
#include "lib/trace/graph_function.hpp"
#include "lib/trace/trace_check.hpp"

namespace tapeflow {
namespace {

constexpr int kTracesInARowToWarn = 8;

std::atomic<bool> tracing_is_off{false};

struct Arguments final : detail::CallSite::Arguments {
  Arguments() {
    key.reserve(32);
    tensors.reserve(8);
  }
  void add(const Tensor& tensor) override {
    add_to_key(key, tensor);
    tensors.push_back(tensor);
  }
  void add(int64_t word) override { key.push_back(word); }

  CacheKey key;
  pool::Vector<Tensor> tensors;
};

struct Trace {
  Traced traced;
  std::shared_ptr<const void> returned;  // The C++ value, from which a result takes all but its tensors.
  std::vector<int64_t> returned_words;
  pool::Vector<int64_t> coincidences;  // Those of its arguments, if it depends on them.
  HandleWatch captures;
  CapturedPointers pointers;
  uint64_t function_id = 0;  // Tells when its Function was made, as a tensor's id does.

  const TraceGraph& graph() const { return traced.function->graph(); }

  bool holds_for(const Arguments& arguments) const {
    if (captures.is_stale() || !pointers.are_unchanged()) return false;
    if (graph().depends_on_coincidences && graph().coincidences(arguments.tensors) != coincidences) return false;
    for (const auto& [position, value] : graph().specialized) {
      const Tensor* given = known_value(arguments.tensors[position]);
      if (given == nullptr) return false;
      if (value.size() > 0 && std::memcmp(impl(*given).data, impl(value).data, impl(value).bytes()) != 0) return false;
    }
    return std::all_of(graph().guards.begin(), graph().guards.end(), [](const auto& holds) { return holds(); });
  }
};

/// Whether somebody must see each op, which a plan would hide.
bool is_observed(const Trace& trace, const Arguments& arguments) {
  if (this_context.effects != nullptr) return true;
  if (this_context.recorders == nullptr) return false;
  const Tensors& frozen = trace.graph().frozen;
  return values_are_checked() ||
         std::any_of(arguments.tensors.begin(), arguments.tensors.end(), Recorder::any_tracks) ||
         std::any_of(frozen.begin(), frozen.end(), Recorder::any_tracks);
}

Tensors replay_trace(const Trace& trace, const Arguments& arguments) {
  const GraphFunction& function = *trace.traced.function;
  const Tensors inputs = joined({arguments.tensors.begin(), arguments.tensors.end()}, trace.traced.captures);
  GraphImpl* graph = current_graph();
  if (graph == nullptr) return function.call(inputs);
  for (const auto& holds : trace.graph().guards) graph->guard(holds);
  trace.captures.repeat_reads();
  // A Function that the traced code made itself may have captured that code's locals, which are soon gone.
  if (!trace.pointers.empty() && HandleWatch::is_older_than_open_traces(trace.function_id)) {
    graph->guard([pointers = trace.pointers] { return pointers.are_unchanged(); });
  }
  note_part_of_current_trace(function.shared_graph());
  if (!graph->is_graph()) static_cast<TraceGraph*>(graph)->inherit_coincidences(trace.graph());
  for (const auto& [position, value] : trace.graph().specialized) {
    if (inputs[position].is_symbolic()) graph_of(inputs[position]).specialize(inputs[position]);
  }
  if (!graph->is_graph() || !function.changes_state()) return function.call(inputs);

  // A Graph runs only what is fetched, so the results must lead to the effects.
  Tensors results;
  const Operation effects = group_effects([&] { results = function.call(inputs); });
  const auto after_effects = control_dependencies({effects});
  for (Tensor& result : results) result = identity(result);
  return results;
}

bool is_borrowed(const Tensor& tensor) { return !storage_of(tensor).owns_data; }

}  // namespace

class detail::TraceCache {
 public:
  std::shared_ptr<const Trace> trace_for(const CallSite& site, const Arguments& arguments) {
    const auto holds = [&](const Trace& trace) { return trace.holds_for(arguments); };
    std::shared_ptr<const Trace> trace = traces_.find(arguments.key, holds);
    if (trace == nullptr) {
      const std::lock_guard lock(tracing_);
      trace = traces_.find(arguments.key, holds);  // Another thread may just have made it.
      if (trace == nullptr) return add_trace(site, arguments);
    }
    traces_in_a_row_.store(0, std::memory_order_relaxed);
    if (traces_are_checked()) check_by_tracing_again(*trace, site, arguments);
    return trace;
  }

  std::atomic<int> count{0};

 private:
  std::shared_ptr<const Trace> trace_once(const CallSite& site, const Arguments& arguments) {
    if (std::find(in_progress_.begin(), in_progress_.end(), arguments.key) != in_progress_.end()) {
      fail("function: it calls itself with the same signature, so its trace would never end; use tf::while_loop");
    }
    in_progress_.push_back(arguments.key);
    const ScopeExit leave([&] { in_progress_.pop_back(); });
    const auto made = std::make_shared<Trace>();
    made->function_id = id_;
    made->pointers = CapturedPointers(site.function_object());
    const HandleWatch::Scope watching(made->captures);
    made->traced = trace(TraceGraph::Kind::function, specs_of(arguments.tensors), arguments.tensors,
                         [&](const Tensors& parameters) {
                           CallSite::Returned returned = site.invoke(parameters.data(), &made->captures);
                           made->returned = std::move(returned.value);
                           made->returned_words = std::move(returned.words);
                           return std::move(returned.tensors);
                         });
    made->pointers.keep_those_used_by(made->captures);
    if (!made->pointers.are_unchanged()) made->captures.mark_stale();  // Each call has to swap them again.
    if (made->graph().depends_on_coincidences) made->coincidences = made->graph().coincidences(arguments.tensors);
    return made;
  }

  void check_by_tracing_again(const Trace& kept, const CallSite& site, const Arguments& arguments) {
    const std::lock_guard lock(tracing_);
    if (!check_budget_.allows_check()) return;
    const auto start = CheckBudget::Clock::now();
    const std::shared_ptr<const Trace> fresh = trace_once(site, arguments);
    std::optional<std::string> difference = first_difference(kept.graph(), fresh->graph());
    if (!difference && kept.returned_words != fresh->returned_words) difference = "it returns other plain values";
    if (difference) {
      fail(
          "function: a plain C++ value that it uses has changed since it was traced, and the trace still has the old "
          "one: {}; pass the value as an argument, or keep it in a Variable",
          *difference);
    }
    check_budget_.spend(CheckBudget::Clock::now() - start);
  }

  // A first call that makes variables runs its own trace, and later calls run a second one, in which they exist.
  std::shared_ptr<const Trace> add_trace(const CallSite& site, const Arguments& arguments) {
    traces_.erase_if([](const Trace& trace) { return trace.captures.is_stale(); });  // They hold old tensors.
    std::shared_ptr<const Trace> first = trace_once(site, arguments);
    ++count;
    const bool again = first->graph().makes_variables && !was_called_;
    const std::shared_ptr<const Trace> kept = again ? trace_once(site, arguments) : first;
    if (again) ++count;
    if (kept->graph().makes_variables) {
      fail("function: a traced function may make variables on its first call only; make them outside, or only once");
    }
    was_called_ = true;
    if (kept->graph().uses_outer_graph) return first;
    traces_.add(arguments.key, kept);
    if (++traces_in_a_row_ == kTracesInARowToWarn && !std::exchange(has_warned_, true)) {
      std::fputs(
          "tapeflow: a tf::function is traced again on every call, which is slow. Pass changing numbers and tensors "
          "as tensor arguments, keep to a few shapes, and call set_training and set_trainable outside it.\n",
          stderr);
    }
    return first;
  }

  uint64_t id_ = fresh_tensor_id();
  Recent<Trace> traces_;
  std::recursive_mutex tracing_;
  std::vector<CacheKey> in_progress_;
  std::atomic<int> traces_in_a_row_{0};
  CheckBudget check_budget_;
  bool was_called_ = false;
  bool has_warned_ = false;
};

std::shared_ptr<detail::TraceCache> detail::make_trace_cache() { return std::make_shared<TraceCache>(); }

int detail::trace_count(const std::shared_ptr<TraceCache>& cache) { return cache == nullptr ? 0 : cache->count.load(); }

void detail::call_traced(const std::shared_ptr<TraceCache>& cache, CallSite& site) {
  if (cache == nullptr) fail("function: it is an empty handle: it was moved from");
  Arguments arguments;
  site.describe(arguments);
  if (tracing_is_off.load(std::memory_order_relaxed)) {
    const CallSite::Returned returned = site.invoke(arguments.tensors.data(), nullptr);
    return site.deliver(returned.value.get(), returned.tensors);
  }
  const CallMode mode(arguments.tensors);
  const std::shared_ptr<const Trace> trace = cache->trace_for(site, arguments);
  if (current_graph() != nullptr || is_observed(*trace, arguments)) {
    return site.deliver(trace->returned.get(), replay_trace(*trace, arguments));
  }
  const GraphFunction& function = *trace->traced.function;
  const pool::Vector<Tensor> results = function.plan_for(arguments.tensors)->run(arguments.tensors);
  if (other_threads_record() && !ops_are_hidden()) function.pass_lineage_to(results, arguments.tensors);
  site.deliver(trace->returned.get(), results);
}

void detail::start_watching(HandleWatch* captures) {
  if (captures != nullptr) captures->start();
}

void detail::copy_results(std::span<const Tensor> results, ListOf<OutputBuffer> outputs) {
  if (results.size() != outputs.size())
    fail("call_into: {} results cannot go to {} buffers", results.size(), outputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const TensorImpl& result = impl(results[i]);
    if (result.symbolic) fail("call_into: it needs values, and cannot be used while a graph is built");
    if (result.dtype != outputs[i].dtype || static_cast<size_t>(result.size) != outputs[i].size) {
      fail("call_into: result {} is {}, but its buffer holds {} of {}", i, describe(results[i]), outputs[i].size,
           outputs[i].dtype);
    }
  }
  if (std::any_of(results.begin(), results.end(), is_borrowed)) {
    // It may lie in the buffer of another result, as when a function hands its argument on to the next step.
    pool::Vector<Tensor> copies;
    for (const Tensor& result : results)
      copies.push_back(copy_tensor(result.dtype(), result.shape(), impl(result).data));
    return copy_results(copies, outputs);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (outputs[i].size > 0) std::memcpy(outputs[i].data, impl(results[i]).data, impl(results[i]).bytes());
  }
}

void run_functions_eagerly(bool eagerly) {
  refuse_while_tracing("run_functions_eagerly");
  tracing_is_off = eagerly;
}

}  // namespace tapeflow
