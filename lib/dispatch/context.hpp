// The state of one thread: whether its ops run eagerly or go into a graph, and which recorders are told of them.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "lib/dispatch/tracer.hpp"

namespace tapeflow {

class EffectScope;
class HiddenScope;
class ModeScope;
class Observer;
class Recorder;

/// A Context holds only plain pointers and numbers, so it needs no constructor and stays usable while the thread's
/// other thread-local objects are destroyed. Its lists of scopes and recorders are intrusive, and run newest first.
struct Context {
  Tracer* tracer = nullptr;  // The graph that gets the thread's ops. Null in eager mode.
  ModeScope* mode_scopes = nullptr;

  // Recorders and HiddenScopes take serial numbers from one counter, so a scope hides the recorders with lower numbers.
  Recorder* recorders = nullptr;
  HiddenScope* hidden_scopes = nullptr;
  uint64_t last_serial = 0;
  uint64_t hidden_below = 0;  // The serial number of the newest HiddenScope, or 0 if none is open.

  EffectScope* effects = nullptr;
  Observer* observer = nullptr;
  const OpDef* differentiated_op = nullptr;  // The op whose gradient rule is running, if any.
  bool in_backward_pass = false;
  bool is_exporting_c = false;  // A layer then keeps its loops, so that the C stays short.
  bool has_exit_hook = false;   // Whether the thread will stop its recorders when it exits.
};

[[gnu::tls_model("initial-exec")]] extern constinit thread_local Context this_context;

/// The number of threads that have a recorder open, plus the number of threads that are building a graph.
extern constinit std::atomic<int> recording_threads;

/// Whether another thread may have a recorder open or be building a graph. The test is conservative: it is also true
/// while this thread builds a graph itself.
inline bool other_threads_record() {
  const int this_thread = this_context.recorders != nullptr ? 1 : 0;
  return recording_threads.load(std::memory_order_relaxed) > this_thread;
}

/// Sends the thread's ops to a graph, or makes them run eagerly if `tracer` is null. Scopes may end in any order.
class ModeScope {
 public:
  explicit ModeScope(std::shared_ptr<Tracer> tracer);
  ModeScope(const ModeScope&) = delete;
  ~ModeScope();

 private:
  std::shared_ptr<Tracer> tracer_;
  ModeScope* older_;
};

/// Hides ops from the recorders that are open now. A recorder that starts inside the scope sees them as usual.
/// Scopes may end in any order, because `stop_recording` hands one to the user.
class HiddenScope {
 public:
  HiddenScope();
  HiddenScope(const HiddenScope&) = delete;
  ~HiddenScope();

 private:
  HiddenScope* older_;
  uint64_t hidden_below_before_;  // The value of `Context::hidden_below` to restore.
};

/// Whether the thread is in a HiddenScope.
inline bool ops_are_hidden() { return this_context.hidden_below != 0; }

/// Marks ops as part of a backward pass, for the profiler.
class BackwardScope {
 public:
  BackwardScope() : was_in_backward_pass_(this_context.in_backward_pass) { this_context.in_backward_pass = true; }
  BackwardScope(const BackwardScope&) = delete;
  ~BackwardScope() { this_context.in_backward_pass = was_in_backward_pass_; }

 private:
  bool was_in_backward_pass_;
};

/// A listener to ops, such as a tape. It is told of the ops that its thread runs in the mode in which it was started.
class Recorder : public std::enable_shared_from_this<Recorder> {
 public:
  virtual ~Recorder() = default;

  virtual void record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs, std::span<const Tensor> outputs) = 0;
  /// Whether it needs to see the ops that use a tensor. If no recorder does, a traced function may run as one plan.
  virtual bool tracks(const Tensor& tensor) const = 0;
  /// Whether it reads the values of every op's inputs and outputs, as `check_numerics()` does.
  virtual bool checks_values() const { return false; }

  void start();
  /// Any thread may stop a recorder, but it stays in its own thread's list until that thread next starts or stops one.
  void stop();
  void pause() { ++pauses_; }
  void resume() { --pauses_; }
  /// Makes it listen even inside a HiddenScope. Call this after `start`.
  void never_hide() { serial_ = UINT64_MAX; }

  /// Whether the running code is being traced, and the recorder was started outside that trace.
  bool is_outside_trace() const {
    const Tracer* tracer = this_context.tracer;
    return tracer != nullptr && !tracer->is_user_graph() && tracer != graph_.get();
  }

  /// Tells the thread's recorders of an op: those of the present mode, and those started in `graph`, which is the graph
  /// that got the op's node, or null if the op ran eagerly.
  static void offer(const Tracer* graph, const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs,
                    std::span<const Tensor> outputs) {
    if (other_threads_record()) protect_tapes_of_other_threads(graph, op, inputs, outputs);
    for (Recorder* recorder = this_context.recorders; recorder != nullptr; recorder = recorder->older_) {
      if (recorder->listens(graph)) recorder->record(op, inputs, attrs, outputs);
    }
  }

  /// `tracks` and `checks_values`, asked of all the recorders that would be told of an op now.
  static bool any_tracks(const Tensor& tensor);
  static bool any_checks_values();

 private:
  bool listens(const Tracer* graph) const {
    if (pauses_ != 0 || serial_ < this_context.hidden_below || stopped_.load(std::memory_order_relaxed)) return false;
    return graph_.get() == this_context.tracer || graph_.get() == graph;
  }
  static void unlink_stopped();
  static void protect_tapes_of_other_threads(const Tracer* graph, const OpDef& op, ListOf<Input> inputs,
                                             std::span<const Tensor> outputs);

  Recorder* older_ = nullptr;
  std::shared_ptr<Recorder> self_;  // Keeps the recorder alive for as long as it is in its thread's list.
  std::shared_ptr<Tracer> graph_;   // The graph in which it was started. Null for eager mode.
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

/// The outputs of each stateful op that some code ran, in order.
using EffectLog = std::vector<Tensors>;

/// Lets code run twice while its side effects happen once. The first run logs the outputs of each stateful op. The
/// second run skips those ops and takes their outputs from the log, so it gets the same random draws and variable
/// reads, and repeats no assignment.
class EffectScope {
 public:
  static EffectScope logging(EffectLog& log) { return {&log, nullptr}; }
  static EffectScope repeating(const EffectLog& log) { return {nullptr, &log}; }
  /// Stateful ops run as usual, whatever scopes are open around this one.
  static EffectScope suspended() { return {nullptr, nullptr}; }
  EffectScope(const EffectScope&) = delete;
  ~EffectScope() { this_context.effects = outer_; }

  /// Gives the outputs of a stateful op. It calls `run` for them, unless they come from a log.
  Tensors intercept(const std::function<Tensors()>& run);
  /// Whether the thread is in the mode in which the scope was opened. Ops that are traced into another graph meanwhile
  /// are not intercepted, because they have their effects only when that graph runs.
  bool applies() const { return graph_ == this_context.tracer; }

 private:
  EffectScope(EffectLog* log_to_write, const EffectLog* log_to_read);

  Tensors run_in_outer_scope(const std::function<Tensors()>& run);

  EffectLog* log_to_write_;
  const EffectLog* log_to_read_;
  size_t next_to_read_ = 0;
  const Tracer* graph_;
  EffectScope* outer_;
};

/// Runs ops eagerly, unseen by the open recorders and effect logs. This is `init_scope`, and also how a function's ops
/// run when the function is part of a single op.
struct IsolatedScope {
  ModeScope eager{nullptr};
  HiddenScope hidden;
  EffectScope effects = EffectScope::suspended();
};

}  // namespace tapeflow
