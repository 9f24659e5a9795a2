#include "lib/dispatch/context.hpp"

#include "lib/core/errors/fail.hpp"
#include "lib/core/tracking/handle_watch.hpp"
#include "lib/dispatch/lineage.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {

namespace {

/// A HiddenScope in a user's hands, where it may end before a younger one, as in a vector of guards.
class HidingGuard {
 public:
  HidingGuard()
      : before_(std::exchange(this_context.recorders_hidden, ++this_context.recorders_started)),
        older_(std::exchange(youngest_, this)) {}
  HidingGuard(const HidingGuard&) = delete;
  ~HidingGuard() {
    uint64_t* restored = &this_context.recorders_hidden;
    HidingGuard** link = &youngest_;
    for (; *link != nullptr && *link != this; link = &(*link)->older_) restored = &(*link)->before_;
    if (*link == nullptr) return;
    *link = older_;
    *restored = before_;
  }

 private:
  static inline constinit thread_local HidingGuard* youngest_ = nullptr;
  uint64_t before_;
  HidingGuard* older_;
};

void set_mode(Tracer* tracer) {
  if (this_context.tracer == nullptr && tracer != nullptr) ++recording_threads;
  if (this_context.tracer != nullptr && tracer == nullptr) --recording_threads;
  this_context.tracer = tracer;
  HandleWatch::set_building_graph(tracer != nullptr);
}

}  // namespace

constinit thread_local Context this_context;
constinit std::atomic<int> recording_threads{0};

ModeScope::ModeScope(std::shared_ptr<Tracer> tracer)
    : tracer_(std::move(tracer)), outer_(std::exchange(this_context.modes, this)) {
  set_mode(tracer_.get());
}

ModeScope::~ModeScope() {
  ModeScope** link = &this_context.modes;
  while (*link != nullptr && *link != this) link = &(*link)->outer_;
  if (*link == this) *link = outer_;
  set_mode(this_context.modes == nullptr ? nullptr : this_context.modes->tracer_.get());
}

void Recorder::start() {
  stop();
  stopped_ = false;
  graph_ = nullptr;
  if (this_context.tracer != nullptr) graph_ = this_context.tracer->shared_from_this();
  serial_ = this_context.recorders_started++;
  linked_ = shared_from_this();
  next_ = std::exchange(this_context.recorders, this);
  if (next_ == nullptr) ++recording_threads;
  if (graph_ != nullptr) ++graph_->open_recorders;

  // Only this thread can take a recorder off its list, so one that outlived the thread would never be freed.
  struct ThreadEnd {
    ~ThreadEnd() {
      while (this_context.recorders != nullptr) this_context.recorders->stop();
    }
  };
  [[gnu::tls_model("initial-exec")]] constinit thread_local bool awaited = false;
  if (!std::exchange(awaited, true)) thread_local const ThreadEnd end;
}

void Recorder::stop() {
  stopped_ = true;
  unlink_stopped();
}

void Recorder::unlink_stopped() {
  Recorder** link = &this_context.recorders;
  while (Recorder* recorder = *link) {
    if (recorder->stopped_) {
      *link = recorder->next_;
      if (this_context.recorders == nullptr) --recording_threads;
      if (recorder->graph_ != nullptr) --recorder->graph_->open_recorders;
      const std::shared_ptr<Recorder> last_hold = std::move(recorder->linked_);
    } else {
      link = &recorder->next_;
    }
  }
}

void Recorder::tell_other_threads(const Tracer* graph, const OpDef& op, ListOf<Input> inputs,
                                  std::span<const Tensor> outputs) {
  if (op.has(Trait::no_derivative) || ops_are_hidden()) return;
  if (graph == nullptr) return pass_on_lineage(inputs, outputs);
  int own_recorders = 0;
  for (const Recorder* recorder = this_context.recorders; recorder != nullptr; recorder = recorder->next_) {
    if (recorder->graph_.get() == graph) ++own_recorders;
  }
  if (graph->open_recorders > own_recorders) {
    fail("{}: another thread has a tape open in this graph, which would miss the op; add it on that thread", op.name());
  }
}

bool Recorder::any_tracks(const Tensor& tensor) {
  for (const Recorder* recorder = this_context.recorders; recorder != nullptr; recorder = recorder->next_) {
    if (recorder->listens(this_context.tracer) && recorder->tracks(tensor)) return true;
  }
  return false;
}

EffectScope::EffectScope(EffectLog* to, const EffectLog* from)
    : to_(to), from_(from), graph_(this_context.tracer), outer_(this_context.effects) {
  this_context.effects = to != nullptr || from != nullptr ? this : nullptr;
}

Tensors EffectScope::intercept(const std::function<Tensors()>& run) {
  if (from_ != nullptr) {
    if (next_ == from_->size()) fail("a recomputed function ran more stateful ops than it did the first time");
    return (*from_)[next_++];
  }
  const auto run_alone = [&] {
    const EffectScope inner = suspended();
    return run();
  };
  return to_->emplace_back(outer_ != nullptr && outer_->applies() ? outer_->intercept(run) : run_alone());
}

bool executing_eagerly() { return this_context.tracer == nullptr; }

ScopeGuard init_scope() {
  struct Scope {
    ModeScope eager{nullptr};
    HidingGuard hidden;
    EffectScope effects = EffectScope::suspended();
  };
  return ScopeGuard(std::make_shared<Scope>());
}

ScopeGuard stop_recording() { return ScopeGuard(std::make_shared<HidingGuard>()); }

}  // namespace tapeflow
