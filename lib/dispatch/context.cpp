#include "lib/dispatch/context.hpp"

#include "lib/core/errors/fail.hpp"
#include "lib/core/tracking/handle_watch.hpp"
#include "lib/dispatch/lineage.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {
namespace {

void set_mode(Tracer* tracer) {
  if (this_context.tracer == nullptr && tracer != nullptr) ++recording_threads;
  if (this_context.tracer != nullptr && tracer == nullptr) --recording_threads;
  this_context.tracer = tracer;
  HandleWatch::set_building_graph(tracer != nullptr);
}

// Only a recorder's own thread can take it off its list, so a recorder that outlived the thread would never be freed.
struct ThreadExitHook {
  ~ThreadExitHook() {
    while (this_context.recorders != nullptr) this_context.recorders->stop();
  }
};

void stop_recorders_at_thread_exit() {
  // Passing the declaration of a thread-local that has been destroyed is undefined behaviour. Without the flag, that
  // would happen if a later thread-local's destructor started a recorder.
  if (this_context.has_exit_hook) return;
  this_context.has_exit_hook = true;
  thread_local const ThreadExitHook hook;
}

}  // namespace

constinit thread_local Context this_context;
constinit std::atomic<int> recording_threads{0};

ModeScope::ModeScope(std::shared_ptr<Tracer> tracer) : tracer_(std::move(tracer)), older_(this_context.mode_scopes) {
  this_context.mode_scopes = this;
  set_mode(tracer_.get());
}

ModeScope::~ModeScope() {
  if (this_context.mode_scopes == this) {
    this_context.mode_scopes = older_;
  } else {
    ModeScope* newer = this_context.mode_scopes;
    while (newer != nullptr && newer->older_ != this) newer = newer->older_;
    if (newer != nullptr) newer->older_ = older_;  // It is null if another thread opened this scope.
  }

  const ModeScope* newest = this_context.mode_scopes;
  set_mode(newest != nullptr ? newest->tracer_.get() : nullptr);
}

HiddenScope::HiddenScope() : older_(this_context.hidden_scopes), hidden_below_before_(this_context.hidden_below) {
  this_context.hidden_scopes = this;
  ++this_context.last_serial;
  this_context.hidden_below = this_context.last_serial;
}

HiddenScope::~HiddenScope() {
  if (this_context.hidden_scopes == this) {
    this_context.hidden_scopes = older_;
    this_context.hidden_below = hidden_below_before_;
    return;
  }

  // A newer scope is still open and hides all that this one did. When it ends, it restores what this one would have.
  HiddenScope* newer = this_context.hidden_scopes;
  while (newer != nullptr && newer->older_ != this) newer = newer->older_;
  if (newer == nullptr) return;  // Another thread opened this scope.
  newer->older_ = older_;
  newer->hidden_below_before_ = hidden_below_before_;
}

void Recorder::start() {
  stop();
  stopped_ = false;
  ++this_context.last_serial;
  serial_ = this_context.last_serial;

  graph_ = nullptr;
  if (this_context.tracer != nullptr) {
    graph_ = this_context.tracer->shared_from_this();
    ++graph_->open_recorders;
  }

  self_ = shared_from_this();
  older_ = this_context.recorders;
  this_context.recorders = this;
  if (older_ == nullptr) ++recording_threads;
  stop_recorders_at_thread_exit();
}

void Recorder::stop() {
  stopped_ = true;
  unlink_stopped();
}

void Recorder::unlink_stopped() {
  Recorder** link = &this_context.recorders;  // The pointer in the list that leads to the next recorder to look at.
  while (*link != nullptr) {
    Recorder& recorder = **link;
    if (!recorder.stopped_) {
      link = &recorder.older_;
      continue;
    }

    *link = recorder.older_;
    if (this_context.recorders == nullptr) --recording_threads;
    if (recorder.graph_ != nullptr) --recorder.graph_->open_recorders;
    // This may be the recorder's last owner, so it is moved out of the recorder before it is destroyed.
    const std::shared_ptr<Recorder> owner = std::move(recorder.self_);
  }
}

// A tape misses the ops of other threads. An eager op marks its outputs, so that such a tape can refuse a gradient
// through them later. A node cannot be marked, so it is refused at once.
void Recorder::protect_tapes_of_other_threads(const Tracer* graph, const OpDef& op, ListOf<Input> inputs,
                                              std::span<const Tensor> outputs) {
  if (op.has(Trait::no_derivative) || ops_are_hidden()) return;
  if (graph == nullptr) {
    pass_on_lineage(inputs, outputs);
    return;
  }

  int own_recorders = 0;
  for (const Recorder* recorder = this_context.recorders; recorder != nullptr; recorder = recorder->older_) {
    if (recorder->graph_.get() == graph) ++own_recorders;
  }
  if (graph->open_recorders > own_recorders) {
    fail("{}: another thread has a tape open in this graph, which would miss the op; add it on that thread", op.name());
  }
}

bool Recorder::any_tracks(const Tensor& tensor) {
  for (const Recorder* recorder = this_context.recorders; recorder != nullptr; recorder = recorder->older_) {
    if (recorder->listens(this_context.tracer) && recorder->tracks(tensor)) return true;
  }
  return false;
}

bool Recorder::any_checks_values() {
  for (const Recorder* recorder = this_context.recorders; recorder != nullptr; recorder = recorder->older_) {
    if (recorder->listens(this_context.tracer) && recorder->checks_values()) return true;
  }
  return false;
}

EffectScope::EffectScope(EffectLog* log_to_write, const EffectLog* log_to_read)
    : log_to_write_(log_to_write),
      log_to_read_(log_to_read),
      graph_(this_context.tracer),
      outer_(this_context.effects) {
  const bool is_suspended = log_to_write == nullptr && log_to_read == nullptr;
  this_context.effects = is_suspended ? nullptr : this;
}

Tensors EffectScope::intercept(const std::function<Tensors()>& run) {
  if (log_to_read_ == nullptr) {
    log_to_write_->push_back(run_in_outer_scope(run));
    return log_to_write_->back();
  }
  if (next_to_read_ == log_to_read_->size()) {
    fail("a recomputed function ran more stateful ops than it did the first time");
  }
  return (*log_to_read_)[next_to_read_++];
}

// The scope around this one may be logging too, or may supply the outputs from its own log.
Tensors EffectScope::run_in_outer_scope(const std::function<Tensors()>& run) {
  if (outer_ != nullptr && outer_->applies()) return outer_->intercept(run);
  const EffectScope inside_op = suspended();  // An op that runs a function is logged as one, without its inner ops.
  return run();
}

bool executing_eagerly() { return this_context.tracer == nullptr; }

ScopeGuard init_scope() { return ScopeGuard(std::make_shared<IsolatedScope>()); }

ScopeGuard stop_recording() { return ScopeGuard(std::make_shared<HiddenScope>()); }

}  // namespace tapeflow
