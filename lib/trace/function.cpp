// Calling a `tf::Function`: finding or making the trace for the call, and choosing how to run it.
#include "tapeflow/graph/function.hpp"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <mutex>

#include "lib/core/errors/fail.hpp"
#include "lib/core/scope_exit.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/trace/cached_trace.hpp"
#include "lib/trace/input_shapes.hpp"
#include "lib/trace/mode_of_inputs.hpp"
#include "lib/trace/trace_check.hpp"

namespace tapeflow {
namespace {

using TracePointer = std::shared_ptr<const CachedTrace>;

constexpr int kTracesInARowToWarn = 8;

std::atomic<bool> tracing_is_off{false};

/// The arguments of one call, flattened.
struct Arguments final : detail::CallSite::Arguments {
  static constexpr size_t kTypicalKeyWords = 32;
  static constexpr size_t kTypicalTensors = 8;

  explicit Arguments(bool shapes_are_declared) : keys_on_shapes(!shapes_are_declared) {
    key.reserve(kTypicalKeyWords);
    tensors.reserve(kTypicalTensors);
  }
  void add(const Tensor& tensor) override {
    if (keys_on_shapes) {
      add_to_key(key, tensor);
    } else {
      key.push_back(static_cast<int64_t>(impl(tensor).dtype));
    }
    tensors.push_back(tensor);
  }
  void add(int64_t word) override { key.push_back(word); }

  bool keys_on_shapes;
  CacheKey key;  // The dtypes and perhaps the shapes of the tensors, and the values of all other arguments.
  pool::Vector<Tensor> tensors;
};

void check_output_buffers(std::span<const Tensor> results, ListOf<OutputBuffer> outputs) {
  if (results.size() != outputs.size()) {
    fail("call_into: {} results cannot go to {} buffers", results.size(), outputs.size());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const TensorImpl& result = impl(results[i]);
    if (result.symbolic) fail("call_into: it needs values, and cannot be used while a graph is built");
    if (result.dtype != outputs[i].dtype || static_cast<size_t>(result.size) != outputs[i].size) {
      fail("call_into: result {} is {}, but its buffer holds {} of {}", i, describe(results[i]), outputs[i].size,
           outputs[i].dtype);
    }
  }
}

void write_to_buffers(std::span<const Tensor> results, ListOf<OutputBuffer> outputs) {
  for (size_t i = 0; i < results.size(); ++i) {
    if (outputs[i].size > 0) std::memcpy(outputs[i].data, impl(results[i]).data, impl(results[i]).bytes());
  }
}

bool is_borrowed(const Tensor& tensor) { return !storage_of(tensor).owns_data; }

}  // namespace

/// The traces that all copies of one Function share.
class detail::TraceCache {
 public:
  explicit TraceCache(const FunctionOptions& options)
      : input_shapes_(options.input_shapes), is_compiled_(options.jit_compile) {}

  /// Empty if each shape has a trace of its own.
  const Shapes& input_shapes() const { return input_shapes_; }

  /// The flattened arguments of a call. Throws if they do not have the declared shapes.
  Arguments arguments_of(const CallSite& site) const {
    const bool shapes_are_declared = !input_shapes_.empty();
    Arguments arguments(shapes_are_declared);
    site.describe(arguments);
    if (shapes_are_declared) check_input_shapes(input_shapes_, arguments.tensors);
    return arguments;
  }

  /// The trace with which to run this call. It is made now if none of the cached ones is valid.
  TracePointer trace_for(const CallSite& site, const Arguments& arguments) {
    const auto is_valid = [&](const CachedTrace& trace) { return trace.is_valid_for(arguments.tensors); };
    TracePointer trace = traces_.find(arguments.key, is_valid);
    if (trace == nullptr) {
      const std::lock_guard lock(tracing_mutex_);
      trace = traces_.find(arguments.key, is_valid);  // Another thread may just have made it.
      if (trace == nullptr) return add_trace(site, arguments);
    }
    traces_in_a_row_.store(0, std::memory_order_relaxed);
    if (traces_are_checked()) check_by_tracing_again(*trace, site, arguments);
    return trace;
  }

  int trace_count() const { return trace_count_; }

 private:
  TracePointer trace_once(const CallSite& site, const Arguments& arguments) {
    if (std::find(keys_in_progress_.begin(), keys_in_progress_.end(), arguments.key) != keys_in_progress_.end()) {
      fail("function: it calls itself with the same signature, so its trace would never end; use tf::while_loop");
    }
    keys_in_progress_.push_back(arguments.key);
    const ScopeExit leave([&] { keys_in_progress_.pop_back(); });

    const auto made = std::make_shared<CachedTrace>();
    made->function_id = id_;
    made->pointers = CapturedPointers(site.function_object());
    const HandleWatch::Scope watching(made->captures);
    const std::vector<TensorSpec> specs =
        input_shapes_.empty() ? specs_of(arguments.tensors) : specs_with_shapes(input_shapes_, arguments.tensors);
    made->traced = trace(TraceGraph::Kind::function, specs, arguments.tensors, [&](const Tensors& parameters) {
      if (is_compiled_) current_graph()->request_compilation();
      CallSite::Returned returned = site.invoke(parameters.data(), &made->captures);
      made->returned = std::move(returned.value);
      made->returned_words = std::move(returned.words);
      return std::move(returned.tensors);
    });

    made->pointers.keep_those_used_by(made->captures);
    // Code that swaps its own captured vectors must run on every call, because a trace cannot repeat the swap.
    if (!made->pointers.are_unchanged()) made->captures.mark_stale();
    if (made->graph().depends_on_aliases) made->alias_pattern = made->graph().alias_pattern(arguments.tensors);
    return made;
  }

  void check_by_tracing_again(const CachedTrace& cached, const CallSite& site, const Arguments& arguments) {
    const std::lock_guard lock(tracing_mutex_);
    if (!check_budget_.allows_check()) return;
    const auto start = CheckBudget::Clock::now();

    const TracePointer fresh = trace_once(site, arguments);
    std::optional<std::string> difference = first_difference(cached.graph(), fresh->graph());
    if (!difference && cached.returned_words != fresh->returned_words) difference = "it returns other plain values";
    if (difference) {
      fail(
          "function: a plain C++ value that it uses has changed since it was traced, and the trace still has the old "
          "one: {}; pass the value as an argument, or keep it in a Variable",
          *difference);
    }
    check_budget_.spend(CheckBudget::Clock::now() - start);
  }

  TracePointer add_trace(const CallSite& site, const Arguments& arguments) {
    // A stale trace can never be used again, and it keeps replaced tensors alive.
    traces_.erase_if([](const CachedTrace& trace) { return trace.captures.is_stale(); });

    TracePointer for_this_call = trace_once(site, arguments);
    ++trace_count_;

    // The first call may make variables. Later calls then need a second trace, made when those variables exist.
    TracePointer for_later_calls = for_this_call;
    if (for_this_call->graph().makes_variables && !was_called_) {
      for_later_calls = trace_once(site, arguments);
      ++trace_count_;
    }
    if (for_later_calls->graph().makes_variables) {
      fail("function: a traced function may make variables on its first call only; make them outside, or only once");
    }
    was_called_ = true;

    if (!for_later_calls->graph().uses_outer_graph) {
      traces_.add(arguments.key, for_later_calls);
      warn_of_steady_retracing();
    }
    return for_this_call;
  }

  void warn_of_steady_retracing() {
    const int in_a_row = ++traces_in_a_row_;
    if (in_a_row != kTracesInARowToWarn || has_warned_) return;
    has_warned_ = true;
    std::fputs(
        "tapeflow: a tf::function is traced again on every call, which is slow. Pass changing numbers and tensors "
        "as tensor arguments, give it input_shapes with -1 for the extents that vary, and call set_training and "
        "set_trainable outside it.\n",
        stderr);
  }

  Shapes input_shapes_;
  bool is_compiled_;
  uint64_t id_ = fresh_tensor_id();
  LruCache<CachedTrace> traces_;
  std::atomic<int> trace_count_{0};
  std::atomic<int> traces_in_a_row_{0};  // Calls that traced, since one last found its trace in the cache.

  // It guards the members below. It is recursive because a function may call itself with another signature.
  std::recursive_mutex tracing_mutex_;
  std::vector<CacheKey> keys_in_progress_;
  CheckBudget check_budget_;
  bool was_called_ = false;
  bool has_warned_ = false;
};

std::shared_ptr<detail::TraceCache> detail::make_trace_cache(const FunctionOptions& options) {
  return std::make_shared<TraceCache>(options);
}

int detail::trace_count(const std::shared_ptr<TraceCache>& cache) {
  return cache == nullptr ? 0 : cache->trace_count();
}

void detail::call_traced(const std::shared_ptr<TraceCache>& cache, CallSite& site) {
  if (cache == nullptr) fail("function: it is an empty handle: it was moved from");
  const Arguments arguments = cache->arguments_of(site);
  if (tracing_is_off.load(std::memory_order_relaxed)) {
    const CallSite::Returned returned = site.invoke(arguments.tensors.data(), /*captures=*/nullptr);
    site.deliver(returned.value.get(), returned.tensors);
    return;
  }

  const ModeOfInputs mode(arguments.tensors);
  const TracePointer trace = cache->trace_for(site, arguments);
  if (current_graph() != nullptr) {
    const auto add_nodes = [&](const Tensors& inputs) { return trace->replay(inputs); };
    site.deliver(trace->returned.get(), call_with_shapes_ensured(cache->input_shapes(), arguments.tensors, add_nodes));
    return;
  }
  if (trace->is_observed(arguments.tensors)) {
    site.deliver(trace->returned.get(), trace->run_observed(arguments.tensors));
    return;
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
  check_output_buffers(results, outputs);
  if (std::none_of(results.begin(), results.end(), is_borrowed)) {
    write_to_buffers(results, outputs);
    return;
  }

  // A borrowed result may lie in the buffer of another result, as when a function returns an argument as the state of
  // its next step. So all results are copied before any buffer is written.
  pool::Vector<Tensor> copies;
  for (const Tensor& result : results) copies.push_back(copy_tensor(result.dtype(), result.shape(), impl(result).data));
  write_to_buffers(copies, outputs);
}

bool functions_run_eagerly() { return tracing_is_off.load(std::memory_order_relaxed); }

void run_functions_eagerly(bool eagerly) {
  refuse_while_tracing("run_functions_eagerly");
  tracing_is_off = eagerly;
}

}  // namespace tapeflow
