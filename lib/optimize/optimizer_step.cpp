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

// The mutex for `use_locking`. It cannot be the variable's own mutex, because each op of the update locks that.
std::mutex& update_mutex(const Variable& variable) {
  constexpr size_t kStripes = 64;  // Variables share the mutexes by their ids.
  static std::mutex mutexes[kStripes];
  return mutexes[variable.id() % kStripes];
}

std::unique_lock<std::mutex> lock_if_any(std::mutex* mutex) {
  return mutex == nullptr ? std::unique_lock<std::mutex>() : std::unique_lock(*mutex);
}

/// A traced update of one variable, which runs under a mutex if it has one.
class TracedUpdate final : public Routine {
 public:
  TracedUpdate(std::shared_ptr<const GraphFunction> body, std::mutex* mutex) : body_(std::move(body)), mutex_(mutex) {}

  Tensors call(const Tensors& inputs) const override {
    const auto lock = lock_if_any(mutex_);
    return body_->call(inputs);
  }
  Tensors run(const Tensors& inputs) const override {
    const auto lock = lock_if_any(mutex_);
    return body_->run(inputs);
  }
  bool has_effects() const override { return true; }

 private:
  std::shared_ptr<const GraphFunction> body_;
  std::mutex* mutex_;
};

// As one node, the ops of an update keep their order in a Graph too, and can share a lock.
void add_as_one_node(const std::function<void()>& update, std::mutex* mutex) {
  const TraceResult traced = trace(TraceGraph::Kind::body, {}, {}, [&](const Tensors&) {
    update();
    return Tensors();
  });
  call_op(std::make_shared<TracedUpdate>(traced.function, mutex), traced.captures, {}, "update");
}

/// The graph of the first symbolic gradient, or null if there is none.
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
      variables_(variables),
      options_(options),
      gradients_(&gradients) {
  check_variables(state_.name, variables);
  check_global_step(state_.name, options.global_step);
  check_gradients_fit(state_.name, gradients, variables);
}

Operation detail::OptimizerStep::take() {
  const HiddenScope unrecorded;

  // Given symbolic gradients in eager mode, the step goes into their graph.
  std::optional<ModeScope> mode;
  if (current_graph() == nullptr) {
    if (std::shared_ptr<Tracer> graph = graph_of_any(gradients())) mode.emplace(std::move(graph));
  }

  const ScopeGuard scope = name_scope(options_.name.empty() ? state_.name : options_.name);
  if (current_graph() != nullptr && !is_tracing()) return add_to_graph();

  prepare_gradients();
  update_variables();
  advance_global_step();
  return {};
}

// Unlike a trace, a Graph does not run stateful nodes in program order, so each stage waits for the one before.
Operation detail::OptimizerStep::add_to_graph() {
  const auto add_checks = [&] {
    prepare_gradients();
    add_check_of_freezing(state_.name, gradients(), variables_);
  };
  const Operation checks = group_effects(add_checks, {.name = "checks"});

  const ScopeGuard after_checks = control_dependencies({checks});
  const Operation updates = group_effects([&] { update_variables(); }, {.name = "updates"});

  const ScopeGuard after_updates = control_dependencies({updates});
  return group_effects([&] { advance_global_step(); }, {.name = "step"});
}

void detail::OptimizerStep::prepare_gradients() {
  if (current_graph() != nullptr) recover_conditions();

  const std::vector<size_t> frozen = find_frozen(variables_);
  drop_gradients(frozen);
  if (has_replicas()) replace_gradients(reduce_over_replicas(state_.name, gradients(), variables_, state_.schedule));
  if (options_.transform) transform_gradients();
  drop_gradients(frozen);  // Again, since the transform may have given gradients to frozen variables.

  check_connected(state_.name, gradients(), variables_);
  prepare_sparse_gradients();
}

// A gradient out of a branch or a loop has a condition, which says in which runs it is connected. If the user computes
// a new gradient from its `dense()` values, the condition is lost, so it is recovered here.
void detail::OptimizerStep::recover_conditions() {
  for (Gradient& gradient : mutable_gradients()) {
    if (!gradient.connected() || !values_of(gradient).is_symbolic()) continue;
    Tensor& condition = GradientAccess::condition(gradient);
    if (!condition.defined()) condition = condition_behind(values_of(gradient));
  }
}

void detail::OptimizerStep::drop_gradients(const std::vector<size_t>& positions) {
  for (const size_t i : positions) mutable_gradients()[i] = {};
}

void detail::OptimizerStep::transform_gradients() {
  const ReducedGradientsScope reduced;
  Gradients transformed = options_.transform(gradients());
  check_gradients_fit(state_.name, transformed, variables_);

  // The transform sees a conditional gradient as plainly connected, so its result gets the condition back.
  for (size_t i = 0; i < transformed.size(); ++i) {
    const Tensor& condition = GradientAccess::condition(gradients()[i]);
    if (condition.defined() && transformed[i].connected()) transformed[i] = connected_when(condition, transformed[i]);
  }
  replace_gradients(std::move(transformed));
}

// `apply_sparse` is promised indices that are distinct and in range.
void detail::OptimizerStep::prepare_sparse_gradients() {
  for (size_t i = 0; i < variables_.size(); ++i) {
    if (!gradients()[i].is_sparse()) continue;
    Gradient& gradient = mutable_gradients()[i];
    const Variable& variable = variables_[i];
    make_rows_distinct(gradient);
    check_row_indices(gradient.slices().indices, variable.shape()[0], variable.name());
  }
}

void detail::OptimizerStep::update_variables() const {
  const Tensor rate = begin_step(state_.iterations, state_.schedule);
  const Tensor prepared = optimizer_.prepare();
  for (size_t i = 0; i < variables_.size(); ++i) {
    const Gradient& gradient = gradients()[i];
    if (!gradient.connected()) continue;

    const Variable& variable = variables_[i];
    const Update update{.variable = variable, .slots = state_.slots_of(variable), .rate = rate, .prepared = prepared};
    const auto apply = [&] { update_variable(update, gradient); };
    const Tensor& is_connected = GradientAccess::condition(gradient);
    if (is_connected.defined()) {
      cond(is_connected, apply, [] {});
    } else {
      apply();
    }
  }
}

void detail::OptimizerStep::update_variable(const Update& update, const Gradient& gradient) const {
  if (state_.is_fused) {
    call_rule(update, gradient);
  } else {
    update_by_user_rule(update, gradient);
  }
}

// A user's rule is several ops, which must keep their order and, with `use_locking`, be atomic together.
void detail::OptimizerStep::update_by_user_rule(const Update& update, const Gradient& gradient) const {
  const Variable variable = by_handle(update.variable);  // Unlike a RefVariable, this works in a trace.
  const Update by_variable{
      .variable = variable, .slots = update.slots, .rate = update.rate, .prepared = update.prepared};
  const auto apply = [&] { call_rule(by_variable, gradient); };
  std::mutex* mutex = state_.use_locking ? &update_mutex(variable) : nullptr;

  const GraphImpl* graph = current_graph();
  if (graph != nullptr && (state_.use_locking || graph->is_user_graph())) {
    add_as_one_node(apply, mutex);
  } else {
    const auto lock = lock_if_any(mutex);
    apply();
  }
}

void detail::OptimizerStep::call_rule(const Update& update, const Gradient& gradient) const {
  if (gradient.is_sparse()) {
    optimizer_.apply_sparse(update, gradient.slices());
  } else {
    optimizer_.apply_dense(update, values_of(gradient));
  }
}

void detail::OptimizerStep::advance_global_step() const {
  if (options_.global_step.defined()) by_handle(options_.global_step) += 1;
}

Gradients& detail::OptimizerStep::mutable_gradients() {
  if (gradients_ != &own_gradients_) replace_gradients(*gradients_);
  return own_gradients_;
}

void detail::OptimizerStep::replace_gradients(Gradients gradients) {
  own_gradients_ = std::move(gradients);
  gradients_ = &own_gradients_;
}

}  // namespace tapeflow::train
