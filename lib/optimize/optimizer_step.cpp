#include "lib/optimize/optimizer_step.hpp"

#include <mutex>

#include "lib/graph/conditional_gradients.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/gradient_sum.hpp"
#include "lib/ops/train/update.hpp"
#include "lib/optimize/frozen.hpp"
#include "lib/optimize/replicas/reduced_gradients.hpp"
#include "lib/optimize/step_checks.hpp"
#include "lib/trace/call.hpp"
#include "tapeflow/graph/control_flow.hpp"

namespace tapeflow::train {
namespace {

// Apart from the variable's own lock, which each op of the update takes.
std::mutex& update_lock(const Variable& variable) {
  static std::mutex locks[64];
  return locks[variable.id() % std::size(locks)];
}

/// A traced update, which runs under a lock if it has one.
class TracedUpdate final : public Routine {
 public:
  TracedUpdate(std::shared_ptr<const GraphFunction> body, std::mutex* lock) : body_(std::move(body)), lock_(lock) {}

  Tensors call(const Tensors& inputs) const override {
    const auto held = hold();
    return body_->call(inputs);
  }
  Tensors run(const Tensors& inputs) const override {
    const auto held = hold();
    return body_->run(inputs);
  }
  bool has_effects() const override { return true; }

 private:
  std::unique_lock<std::mutex> hold() const {
    return lock_ == nullptr ? std::unique_lock<std::mutex>() : std::unique_lock(*lock_);
  }

  std::shared_ptr<const GraphFunction> body_;
  std::mutex* lock_;
};

// As one node, the ops of an update keep their order in a Graph too, and can share a lock.
void add_as_one_node(const std::function<void()>& update, std::mutex* lock) {
  const Traced traced = trace(TraceGraph::Kind::body, {}, {}, [&](const Tensors&) {
    update();
    return Tensors();
  });
  call_op(std::make_shared<TracedUpdate>(traced.function, lock), traced.captures, {}, "update");
}

/// The graph of a symbolic gradient, or null.
std::shared_ptr<Tracer> graph_of_any(const Gradients& gradients) {
  for (const Gradient& gradient : gradients) {
    if (!gradient.connected()) continue;
    if (const Symbol* symbol = symbol_of(values_of(gradient))) return symbol->graph;
  }
  return nullptr;
}

}  // namespace

detail::OptimizerStep::OptimizerStep(const Optimizer& optimizer, const Gradients& gradients, const Variables& variables,
                                     const ApplyOptions& options)
    : optimizer_(optimizer),
      state_(*OptimizerAccess::state(optimizer)),
      gradients_(&gradients),
      variables_(variables),
      options_(options) {
  check_variables(state_.name, variables);
  check_global_step(state_.name, options.global_step);
  check_gradients_fit(state_.name, gradients, variables);
}

Operation detail::OptimizerStep::take() {
  const HiddenScope unrecorded;
  std::optional<ModeScope> mode;
  if (current_graph() == nullptr) {
    if (std::shared_ptr<Tracer> graph = graph_of_any(*gradients_)) mode.emplace(std::move(graph));
  }
  const ScopeGuard scope = name_scope(options_.name.empty() ? state_.name : options_.name);
  if (current_graph() == nullptr || is_tracing()) {
    settle_gradients();
    update_variables();
    count();
    return {};
  }
  const auto check = [&] {
    settle_gradients();
    add_check_of_freezing(state_.name, *gradients_, variables_);
  };
  const ScopeGuard after_checks = control_dependencies({group_effects(check, {.name = "checks"})});
  const ScopeGuard after_updates =
      control_dependencies({group_effects([&] { update_variables(); }, {.name = "updates"})});
  return group_effects([&] { count(); }, {.name = "step"});
}

void detail::OptimizerStep::replace_gradients(Gradients gradients) {
  replaced_ = std::move(gradients);
  gradients_ = &replaced_;
}

void detail::OptimizerStep::drop_gradients(const std::vector<size_t>& positions) {
  for (const size_t i : positions) {
    if (gradients_ != &replaced_) replace_gradients(*gradients_);
    replaced_[i] = {};
  }
}

void detail::OptimizerStep::transform_gradients() {
  const ReducedGradientsScope reduced;
  Gradients transformed = options_.transform(*gradients_);
  check_gradients_fit(state_.name, transformed, variables_);
  // The transform took a gradient that may be unconnected in a run for one that is connected.
  for (size_t i = 0; i < transformed.size(); ++i) {
    const Tensor& condition = GradientAccess::condition((*gradients_)[i]);
    if (condition.defined() && transformed[i].connected()) transformed[i] = connected_when(condition, transformed[i]);
  }
  replace_gradients(std::move(transformed));
}

void detail::OptimizerStep::recover_conditions() {
  Gradients gradients = *gradients_;
  for (Gradient& gradient : gradients) {
    if (!gradient.connected() || !values_of(gradient).is_symbolic()) continue;
    Tensor& condition = GradientAccess::condition(gradient);
    if (!condition.defined()) condition = condition_behind(values_of(gradient));
  }
  replace_gradients(std::move(gradients));
}

void detail::OptimizerStep::settle_gradients() {
  if (current_graph() != nullptr) recover_conditions();
  const std::vector<size_t> frozen = find_frozen(variables_);
  drop_gradients(frozen);
  if (has_replicas()) replace_gradients(reduce_over_replicas(state_.name, *gradients_, variables_, state_.schedule));
  if (options_.transform) transform_gradients();
  drop_gradients(frozen);  // Again, since the sum over replicas and the transform may give them new ones.
  check_connected(state_.name, *gradients_, variables_);
  for (size_t i = 0; i < variables_.size(); ++i) {
    if (!(*gradients_)[i].is_sparse()) continue;
    if (gradients_ != &replaced_) replace_gradients(*gradients_);
    make_rows_distinct(replaced_[i]);
    check_row_indices(replaced_[i].slices().indices, variables_[i].shape()[0], variables_[i].name());
  }
}

void detail::OptimizerStep::update_variables() const {
  const Tensor rate = begin_step(state_.iterations, state_.schedule);
  const Tensor prepared = optimizer_.prepare();
  for (size_t i = 0; i < variables_.size(); ++i) {
    const Gradient& gradient = (*gradients_)[i];
    if (!gradient.connected()) continue;
    const Update part{variables_[i], state_.slots_of(variables_[i]), rate, prepared};
    if (const Tensor& connected = GradientAccess::condition(gradient); connected.defined()) {
      cond(
          connected, [&] { update(part, gradient); }, [] {});
    } else {
      update(part, gradient);
    }
  }
}

void detail::OptimizerStep::update(const Update& update, const Gradient& gradient) const {
  if (state_.fused) return call_rule(update, gradient);
  const Variable variable = by_handle(update.variable);
  const auto apply = [&] { call_rule({variable, update.slots, update.rate, update.prepared}, gradient); };
  const GraphImpl* graph = current_graph();
  if (graph != nullptr && (state_.use_locking || graph->is_graph())) {
    return add_as_one_node(apply, state_.use_locking ? &update_lock(variable) : nullptr);
  }
  std::unique_lock lock(update_lock(variable), std::defer_lock);
  if (state_.use_locking) lock.lock();
  apply();
}

void detail::OptimizerStep::call_rule(const Update& update, const Gradient& gradient) const {
  if (gradient.is_sparse()) return optimizer_.apply_sparse(update, gradient.slices());
  optimizer_.apply_dense(update, values_of(gradient));
}

void detail::OptimizerStep::count() const {
  if (options_.global_step.defined()) by_handle(options_.global_step) += 1;
}

}  // namespace tapeflow::train
