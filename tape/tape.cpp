#include "tape/tape.hpp"

#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "lib/core/scope_exit.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/op.hpp"
#include "tape/barrier.hpp"
#include "tape/sweep.hpp"

namespace tapeflow {
namespace {

bool all_defined(const Tensors& tensors) {
  return std::all_of(tensors.begin(), tensors.end(), [](const Tensor& tensor) { return tensor.defined(); });
}

std::string describe_source(const Tensor& source) {
  const Variable variable = variable_behind(source);
  return variable.defined() ? variable.name() + " " + describe(source) : describe(source);
}

[[noreturn]] void fail_too_many_roots(const Tensor& tensor) {
  fail(
      "gradient: the tensor {} was computed on another thread from more tracked tensors than a tape can follow; "
      "compute it on the tape's thread, or put tf::stop_gradient around it there if it is meant as a constant",
      describe(tensor));
}

// A trace keeps only ops. If its code stopped, paused or reset a tape outside it, later calls would not do so again.
void refuse_from_inside_trace(std::string_view caller, const Recorder& tape) {
  if (!tape.is_outside_trace()) return;
  fail(
      "{}: the tape was opened outside this traced function, branch or loop body, and would not notice; use "
      "tf::stop_recording() or tf::stop_gradient, or call it outside",
      caller);
}

}  // namespace

/// Whether the tensor is a variable that this tape starts to watch as soon as an op uses it.
bool detail::Tape::watches_on_access(const Tensor& tensor) const {
  if (impl(tensor).role == Role::value || !options.watch_accessed_variables) return false;
  const Variable variable = variable_behind(tensor);
  return variable.defined() && variable.trainable();
}

void detail::Tape::record(const OpDef& op, ListOf<Input> inputs, ListOf<Attr> attrs, std::span<const Tensor> outputs) {
  if (op.has(Trait::no_derivative)) return;
  for (const Input& input : inputs) {
    const TensorImpl& head = impl(*input);
    if (head.has_lineage) follow_lineage(*input);
    if (head.role != Role::value && !recording_->tracks(*input) && watches_on_access(*input)) watch(*input);
  }
  recording_->record(op, inputs, attrs, outputs);
}

bool detail::Tape::tracks(const Tensor& tensor) const {
  if (recording_->tracks(tensor) || watches_on_access(tensor)) return true;
  const Lineage::Roots* roots = foreign_roots(tensor);
  if (roots == nullptr) return false;
  if (roots->forgotten_until >= opened_at_) return true;
  return std::ranges::any_of(roots->by_id, [&](const Lineage::Root& root) { return would_have_recorded(root); });
}

/// The variables and tracked tensors from which another thread computed the tensor, or null if there are none.
const Lineage::Roots* detail::Tape::foreign_roots(const Tensor& tensor) const {
  const Lineage* lineage = lineage_of(tensor);
  return lineage == nullptr || lineage->thread == thread_ ? nullptr : lineage->roots.get();
}

/// Whether this tape would have recorded the other thread's use of a root, had that use been on the tape's own thread.
bool detail::Tape::would_have_recorded(const Lineage::Root& root) const {
  if (root.time < opened_at_) return false;
  return recording_->slot_of(root.id) != SlotTable::kUntracked ||
         (root.variable.defined() && watches_on_access(root.variable));
}

void detail::Tape::follow_lineage(const Tensor& tensor) {
  const Lineage::Roots* roots = foreign_roots(tensor);
  if (roots == nullptr || recording_ == nullptr || recording_->tracks(tensor)) return;
  if (roots->forgotten_until >= opened_at_) fail_too_many_roots(tensor);

  Tensors tracked_roots;
  for (const Lineage::Root& root : roots->by_id) {
    if (!would_have_recorded(root)) continue;
    if (root.variable.defined()) watch(root.variable);
    tracked_roots.push_back(stand_in_for(root.id));
  }
  if (tracked_roots.empty()) return;

  const std::string message = fmt::format(
      "gradient: the tensor {} was computed on another thread, whose ops this tape cannot see; compute it on the "
      "tape's thread, give each thread a tape and add their gradients, or put tf::stop_gradient around it if it is "
      "meant as a constant",
      describe(tensor));
  recording_->record(kBarrier, inputs_of(tracked_roots), {message}, {&tensor, 1});
}

void detail::Tape::watch(const Tensor& tensor) {
  require_unused("watch");
  follow_lineage(tensor);
  if (recording_->tracks(tensor) || !is_differentiable(tensor.dtype())) return;
  recording_->watch(tensor);
  if (impl(tensor).role != Role::value) {
    variables.push_back(variable_behind(tensor));
  } else if (this_context.tracer != nullptr) {
    for (const Tensor& alias : this_context.tracer->aliases_of(tensor)) recording_->watch_as(alias, tensor);
  }
}

void detail::Tape::restart() {
  if (thread_ != std::this_thread::get_id()) fail("reset: the tape was opened on another thread; open a new one here");
  recording_ = std::make_shared<Recording>();
  variables.clear();
  opened_at_ = advance_tape_clock();
  start();
}

void detail::Tape::require_unused(std::string_view caller) const {
  if (recording_ == nullptr) {
    fail("{}: this tape has given its one gradient; for more, open it with {{.persistent = true}}", caller);
  }
}

void detail::Tape::require_connection(std::string_view caller, const Tensors& targets, const Tensor& source) const {
  require_unused(caller);
  if (!is_differentiable(source.dtype())) {
    fail("{}: the source {} is not floating, so it has no gradient", caller, describe_source(source));
  }
  if (!recording_->tracks(source)) {
    if (watches_on_access(source)) {
      fail("{}: the variable {} was never watched: it was not read while the tape was recording, so there is no path",
           caller, describe_source(source));
    }
    fail("{}: the source {} was never watched; call tape.watch(x) before using it", caller, describe_source(source));
  }

  if (std::ranges::any_of(targets, [&](const Tensor& target) { return recording_->tracks(target); })) return;
  if (targets.empty()) fail("{}: there is no target", caller);
  if (!is_differentiable(targets[0].dtype())) fail("{}: the target {} is not floating", caller, describe(targets[0]));
  fail(
      "{}: the target {} was computed while the tape was not recording, or no path of differentiable ops leads to it "
      "from anything watched",
      caller, describe(targets[0]));
}

void detail::Tape::fail_no_path(std::string_view caller, const Tensor& source) {
  fail(
      "{}: no path of recorded, differentiable ops leads from the source {} to the target; Unconnected::zero gives "
      "zeros",
      caller, describe_source(source));
}

std::shared_ptr<const Recording> detail::Tape::recording_to_sweep(std::string_view caller) {
  require_unused(caller);
  if (options.persistent) return recording_;
  stop();
  return std::move(recording_);
}

GradientTape::GradientTape(const TapeOptions& options) : tape_(std::make_shared<detail::Tape>(options)) {
  tape_->start();
}

GradientTape::~GradientTape() { tape_->stop(); }

void GradientTape::watch(const Source& source) { tape_->watch(VariableAccess::target(source)); }

void GradientTape::watch(const Sources& sources) {
  for (const Source& source : sources) watch(source);
}

Variables GradientTape::watched_variables() const { return tape_->variables; }

void GradientTape::stop() {
  refuse_from_inside_trace("stop", *tape_);
  tape_->stop();
}

ScopeGuard GradientTape::pause() {
  refuse_from_inside_trace("pause", *tape_);
  tape_->pause();
  return guard_that_calls([tape = tape_] { tape->resume(); });
}

void GradientTape::reset() {
  refuse_from_inside_trace("reset", *tape_);
  tape_->restart();
}

Tensor GradientTape::gradient(const TensorList& targets, const Source& source, const GradientOptions& options) {
  const Tensor& wanted = VariableAccess::target(source);
  for (const Tensor& target : targets) tape_->follow_lineage(target);
  if (options.unconnected == Unconnected::none) tape_->require_connection("gradient", targets, wanted);
  const Gradient found = gradient(targets, Sources{source}, options)[0];
  if (!found.connected()) detail::Tape::fail_no_path("gradient", wanted);
  return found.dense();
}

Gradients GradientTape::gradient(const TensorList& targets, const Sources& sources, const GradientOptions& options) {
  const Tensors wanted = VariableAccess::targets(sources);
  if (!all_defined(targets) || !all_defined(wanted)) fail("gradient: a target or a source is an empty handle");
  for (const Tensor& target : targets) tape_->follow_lineage(target);
  const SweepOptions sweep_options{.seeds = checked_seeds(targets, options.output_gradients),
                                   .unconnected = options.unconnected,
                                   .release = !tape_->options.persistent};
  return sweep(*tape_->recording_to_sweep("gradient"), targets, wanted, sweep_options);
}

}  // namespace tapeflow
