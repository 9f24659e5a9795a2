// The state of one thread: its mode, and who listens to its ops.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "lib/dispatch/tracer.hpp"

namespace tapeflow {

class EffectScope;
class ModeScope;
class Observer;
class Recorder;

// Plain pointers only, so that it needs no construction and is still there while the thread's statics are destroyed.
struct Context {
  Tracer* tracer = nullptr;  // Null in eager mode.
  ModeScope* modes = nullptr;
  Recorder* recorders = nullptr;  // Youngest first.
  uint64_t recorders_started = 0;
  uint64_t recorders_hidden = 0;  // Those started before this count see nothing. Each HiddenScope has its own.
  EffectScope* effects = nullptr;
  Observer* observer = nullptr;
  bool in_backward_pass = false;
};

[[gnu::tls_model("initial-exec")]] extern constinit thread_local Context this_context;

/// The number of threads that have a recorder open, plus that of those which are building a graph.
extern constinit std::atomic<int> recording_threads;

inline bool other_threads_record() {
  return recording_threads.load(std::memory_order_relaxed) > (this_context.recorders != nullptr ? 1 : 0);
}

/// Puts the thread in a graph's mode, or in eager mode for null. Scopes may end in any order.
class ModeScope {
 public:
  explicit ModeScope(std::shared_ptr<Tracer> tracer);
  ModeScope(const ModeScope&) = delete;
  ~ModeScope();

 private:
  std::shared_ptr<Tracer> tracer_;
  ModeScope* outer_;
};

/// Whether the thread is in a HiddenScope, or under `stop_recording`.
inline bool ops_are_hidden() { return this_context.recorders_hidden != 0; }

/// Hides ops from the recorders that are open.
class HiddenScope {
 public:
  HiddenScope() : before_(std::exchange(this_context.recorders_hidden, ++this_context.recorders_started)) {}
  HiddenScope(const HiddenScope&) = delete;
  ~HiddenScope() { this_context.recorders_hidden = before_; }

 private:
  uint64_t before_;
};

/// Marks ops as part of a gradient, for the profiler.
class BackwardScope {
 public:
  BackwardScope() : before_(std::exchange(this_context.in_backward_pass, true)) {}
  BackwardScope(const BackwardScope&) = delete;
  ~BackwardScope() { this_context.in_backward_pass = before_; }

 private:
  bool before_;
};

/// Is told of the ops that its thread runs in the mode in which it was started.
class Recorder : public std::enable_shared_from_this<Recorder> {
 public:
  virtual ~Recorder() = default;

  virtual void record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs, std::span<const Tensor> outputs) = 0;
  /// Whether it wants to see the ops that use a tensor. If none does, a traced function may run as one plan.
  virtual bool tracks(const Tensor& tensor) const = 0;

  void start();
  void stop();
  void pause() { ++pauses_; }
  void resume() { --pauses_; }
  /// Whether the present code is being traced, and the recorder was started outside that trace.
  bool is_outside_trace() const {
    return this_context.tracer != nullptr && !this_context.tracer->is_graph() && this_context.tracer != graph_.get();
  }
  /// Makes it listen even inside `stop_recording`, as a check on values must.
  void never_hide() { serial_ = UINT64_MAX; }

  /// Offers an op to the recorders of the present mode, and those of the graph in which its node was made.
  static void offer(const Tracer* graph, const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs,
                    std::span<const Tensor> outputs) {
    if (other_threads_record()) tell_other_threads(graph, op, inputs, outputs);
    for (Recorder* recorder = this_context.recorders; recorder != nullptr; recorder = recorder->next_) {
      if (recorder->listens(graph)) recorder->record(op, inputs, attrs, outputs);
    }
  }
  static bool any_tracks(const Tensor& tensor);

 private:
  bool listens(const Tracer* graph) const {
    return pauses_ == 0 && serial_ >= this_context.recorders_hidden && !stopped_.load(std::memory_order_relaxed) &&
           (graph_.get() == this_context.tracer || graph_.get() == graph);
  }
  static void unlink_stopped();
  static void tell_other_threads(const Tracer* graph, const OpDef& op, ListOf<Input> inputs,
                                 std::span<const Tensor> outputs);

  Recorder* next_ = nullptr;
  std::shared_ptr<Recorder> linked_;  // Itself while in the list, from which only the list's own thread can take it.
  std::shared_ptr<Tracer> graph_;
  uint64_t serial_ = 0;
  int pauses_ = 0;
  std::atomic<bool> stopped_{false};
};

/// Keeps a recorder open until the end of a scope.
class RecorderScope {
 public:
  explicit RecorderScope(Recorder& recorder) : recorder_(recorder) { recorder.start(); }
  RecorderScope(const RecorderScope&) = delete;
  ~RecorderScope() { recorder_.stop(); }

 private:
  Recorder& recorder_;
};

/// The results of the stateful ops of some code, in order.
using EffectLog = std::vector<Tensors>;

/// Lets code run twice with its effects once. The first run logs what each stateful op gave. In the second those ops
/// do not run but give the same again, so that random draws and reads repeat and assignments do not.
class EffectScope {
 public:
  static EffectScope logging(EffectLog& log) { return {&log, nullptr}; }
  static EffectScope repeating(const EffectLog& log) { return {nullptr, &log}; }
  static EffectScope suspended() { return {nullptr, nullptr}; }
  EffectScope(const EffectScope&) = delete;
  ~EffectScope() { this_context.effects = outer_; }

  /// Gives the outputs of a stateful op, calling `run` for them unless they are repeated.
  Tensors intercept(const std::function<Tensors()>& run);
  /// Code that traces a sub-graph has its effects only when that runs.
  bool applies() const { return graph_ == this_context.tracer; }

 private:
  EffectScope(EffectLog* to, const EffectLog* from);

  EffectLog* to_;
  const EffectLog* from_;
  size_t next_ = 0;
  const Tracer* graph_;
  EffectScope* outer_;
};

/// Eager mode with nobody listening: how a function's ops run when it is part of one op, or of a Session's run.
struct IsolatedScope {
  ModeScope eager{nullptr};
  HiddenScope hidden;
  EffectScope effects = EffectScope::suspended();
};

}  // namespace tapeflow
