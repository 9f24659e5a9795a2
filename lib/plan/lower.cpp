#include "lib/plan/lower.hpp"

#include <algorithm>
#include <optional>

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/checked_call.hpp"
#include "lib/dispatch/forwarding.hpp"
#include "lib/graph/liveness.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/plan/shared_folds.hpp"

namespace tapeflow {
namespace {

// A node is folded only if its outputs have at most this many elements more than its constant inputs. A larger
// constant is cheaper to compute in each run than to keep and fetch from memory.
constexpr int64_t kMostElementsAddedByFolding = 4096;

/// An argument that is a variable gets Role::reference, which suits both kinds of op that it may reach. A RefVariable's
/// ops, such as Assign, require that role of a symbolic tensor, and a Variable's ops accept it too.
Role role_of_argument(const Tensor& fed) { return impl(fed).role == Role::value ? Role::value : Role::reference; }

Provenance provenance_of(const Node& node) { return {.origin = node.origin.get(), .backward = node.backward}; }

Step::Kind step_kind_for(const OpDef& op, const CheckedCall& checked) {
  if (!checked.is_static() || behaviour(op).evaluate != nullptr) return Step::Kind::tensors;
  return checked.aliases_input() ? Step::Kind::alias : Step::Kind::kernel;
}

void require_shapes_of(const Node& node, const CheckedCall& checked) {
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const Shape& inferred = checked.outputs[i].shape;
    const Shape& built_for = node.outputs[i].spec.shape;
    if (!inferred.is_compatible_with(built_for)) {
      fail("{}: what was fed gives it the shape {}, but the graph was built for {}", node.op->name(), inferred,
           built_for);
    }
  }
}

class Lowering {
 public:
  Lowering(const GraphImpl& graph, const GraphCut& cut, BackendPointer backend)
      : graph_(graph),
        cut_(cut),
        nodes_(needed_nodes(graph, cut)),
        uses_(graph, cut, nodes_),
        values_(uses_.size(), kNoValue),
        program_{.backend = std::move(backend)} {
    const auto may_ignore_inputs = [&](int index) {
      return control_function_of(graph.node(index).attrs) != nullptr || forwards_last_inputs(*graph.node(index).op);
    };
    if (std::ranges::any_of(nodes_, may_ignore_inputs)) liveness_.emplace(graph, cut);
  }

  Program run(std::span<const Tensor> fed, const GivenConstants& given) {
    program_.steps.reserve(nodes_.size());
    for (size_t i = 0; i < fed.size(); ++i) add_argument(cut_.feeds[i], fed[i]);
    for (const auto& [at, constant] : given) set_value_at(at, program_.add_constant(constant));
    const SharedFolds folds(graph_, cut_, nodes_, given);
    for (const auto& [at, constant] : folds.found()) set_value_at(at, program_.add_constant(*constant));
    for (const int node : nodes_) {
      const bool is_dead = liveness_ && !liveness_->must_run(node);
      const bool is_given = graph_.node(node).op == &kReadVariable && given.contains({node, 0});
      if (!is_dead && !is_given && !folds.replaces(node)) lower_node(node);
    }
    folds.publish(program_, [&](Endpoint at) { return value_at(at); });
    for (const Endpoint at : cut_.fetches) {
      program_.results.push_back(read_if_variable(value_at(at), graph_.node(at.node)));
    }
    program_.remove_dead_steps();
    return std::move(program_);
  }

 private:
  ValueId value_at(Endpoint at) const { return values_[uses_.index(at)]; }
  void set_value_at(Endpoint at, ValueId value) { values_[uses_.index(at)] = value; }

  void add_argument(Endpoint at, const Tensor& fed) {
    const ValueId argument = program_.add_value(impl(fed).dtype, impl(fed).shape, role_of_argument(fed));
    program_.arguments.push_back(argument);
    set_value_at(at, argument);
  }

  /// A variable is read anew for each node that wants its value, so that the node sees all earlier assignments.
  ValueId read_if_variable(ValueId value, const Node& reader) {
    if (impl(program_.values[value]).role == Role::value) return value;
    const ValueId snapshot = program_.add_value(program_.dtype(value), program_.shape(value));
    emit({.op = &kReadVariable,
          .kind = Step::Kind::tensors,
          .inputs = {value},
          .outputs = {snapshot},
          .provenance = provenance_of(reader),
          .has_effects = true});
    return snapshot;
  }

  void keep_constants(const std::vector<ValueId>& values) {
    is_kept_.resize(program_.values.size());
    for (const ValueId value : values) is_kept_[value] = 1;
  }

  void emit(Step&& step) {
    keep_constants(step.inputs);
    program_.steps.push_back(std::move(step));
  }

  void lower_node(int index) {
    const Node& node = graph_.node(index);
    const OriginScope in_node = OriginScope::in_node(node.origin.get());
    if (node.op == &kPlaceholder) {
      const TensorSpec& spec = node.outputs[0].spec;
      fail("Placeholder: it must be fed a {} value", describe(spec.dtype, spec.shape));
    }

    if (node.is_source()) {
      const Endpoint at{.node = index, .output = 0};
      if (value_at(at) == kNoValue) set_value_at(at, program_.add_constant(node.outputs[0].known));
      return;
    }

    const std::vector<ValueId> outputs = values_of_outputs(index);
    for (int i = 0; i < std::ssize(outputs); ++i) {
      const Endpoint at{.node = index, .output = i};
      const bool is_fed = value_at(at) != kNoValue;
      if (!is_fed) set_value_at(at, outputs[i]);
    }
    release_spent_constants(node);
  }

  std::vector<ValueId> values_of_outputs(int index) {
    const Node& node = graph_.node(index);
    if (const ControlFunction* control = control_function_of(node.attrs)) {
      return emit_control(node, *control, liveness_->used_outputs(index));
    }
    if (!forwards_last_inputs(*node.op)) return fold_or_emit(node);

    std::vector<ValueId> outputs;
    for (const Endpoint at : std::span(node.inputs).last(node.outputs.size())) {
      outputs.push_back(read_if_variable(value_at(at), node));
    }
    keep_constants(outputs);  // Two nodes now output each of these values, and their uses are counted separately.
    return outputs;
  }

  /// The step has only the used outputs. The others get kNoValue.
  std::vector<ValueId> emit_control(const Node& node, const ControlFunction& control, const Flags& used) {
    Step step{.op = node.op, .attrs = node.attrs, .provenance = provenance_of(node), .has_effects = node.has_effects};
    step.attrs.emplace_back(used);  // Two such steps are equal only if they give the same outputs.
    const Flags needed = control.needed_inputs(used);
    Tensors inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      step.inputs.push_back(needed[i] ? value_at(node.inputs[i]) : program_.add_constant(allocate_tensor(uint8, {})));
      inputs.push_back(program_.values[step.inputs.back()]);
    }

    PreparedControl prepared = control.prepare(inputs, used, program_.backend);
    step.kind = prepared.run ? Step::Kind::tensors : Step::Kind::kernel;
    step.inline_code = std::move(prepared.code);
    step.fused_kernel = std::move(prepared.kernel);
    step.loop_body = std::move(prepared.loop_body);
    step.run_on_tensors = std::move(prepared.run);

    std::vector<ValueId> outputs(used.size(), kNoValue);
    for (size_t i = 0; i < used.size(); ++i) {
      if (!used[i]) continue;
      const TensorSpec& spec = prepared.outputs[step.outputs.size()];
      outputs[i] = program_.add_value(spec.dtype, spec.shape);
      step.outputs.push_back(outputs[i]);
    }
    emit(std::move(step));
    return outputs;
  }

  std::vector<ValueId> lower_inputs(const Node& node) {
    std::vector<ValueId> inputs;
    inputs.reserve(node.inputs.size());
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const Endpoint at = node.inputs[i];
      const bool needs_read = graph_.output(at).role != Role::value && node.reads_value_at(i);
      inputs.push_back(needs_read ? read_if_variable(value_at(at), node) : value_at(at));
    }
    return inputs;
  }

  /// Returns the values of the node's outputs.
  std::vector<ValueId> fold_or_emit(const Node& node) {
    Step step{.op = node.op,
              .inputs = lower_inputs(node),
              .attrs = node.attrs,
              .provenance = provenance_of(node),
              .has_effects = node.has_effects};
    const std::vector<Input> inputs = program_.inputs_of(step);
    const CheckedCall checked(*step.op, inputs, step.attrs);
    require_shapes_of(node, checked);
    step.kind = step_kind_for(*step.op, checked);
    if (can_fold(step, checked)) return fold(checked);

    std::vector<ValueId> outputs;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const TensorSpec& spec = checked.outputs[i];
      outputs.push_back(program_.add_value(spec.dtype, spec.shape, node.outputs[i].role));
    }
    step.outputs = outputs;
    emit(std::move(step));
    return outputs;
  }

  bool can_fold(const Step& step, const CheckedCall& checked) const {
    if (step.kind == Step::Kind::tensors || step.has_effects) return false;
    int64_t budget = kMostElementsAddedByFolding;
    for (const ValueId input : step.inputs) {
      if (program_.is_constant(input)) {
        budget += program_.size(input);
      } else if (!step.op->has(Trait::shape_only)) {
        return false;
      }
    }
    for (const TensorSpec& output : checked.outputs) budget -= output.shape.num_elements();
    return budget >= 0;
  }

  std::vector<ValueId> fold(const CheckedCall& checked) {
    Tensors constants(checked.outputs.size());
    checked.run(constants);
    std::vector<ValueId> outputs;
    for (Tensor& constant : constants) outputs.push_back(program_.add_constant(std::move(constant)));
    return outputs;
  }

  /// Frees the constants that only folded nodes used, so that a long chain of them is never held all at once.
  void release_spent_constants(const Node& node) {
    is_kept_.resize(program_.values.size());
    for (const Endpoint at : node.inputs) {
      const ValueId input = value_at(at);
      const bool was_last_use = uses_.use(at);
      if (input == kNoValue || !was_last_use || is_kept_[input] != 0) continue;
      if (program_.is_constant(input)) program_.values[input] = Tensor();
    }
  }

  const GraphImpl& graph_;
  const GraphCut& cut_;
  std::vector<int> nodes_;
  std::optional<Liveness> liveness_;  // Most graphs do not need it, since their nodes use all their inputs.
  OutputUses uses_;
  std::vector<ValueId> values_;  // For each output of a node, as `uses_` numbers them.
  std::vector<char> is_kept_;    // For each value, whether it must outlive the lowering if it is a constant.
  Program program_;
};

}  // namespace

BackendPointer backend_for(const GraphImpl& graph) {
  return std::make_shared<Backend>(graph.is_compiled() ? Backend::Kind::compiler : Backend::Kind::interpreter);
}

Program lower(const GraphImpl& graph, const GraphCut& cut, std::span<const Tensor> fed, BackendPointer backend,
              const GivenConstants& given) {
  return Lowering(graph, cut, std::move(backend)).run(fed, given);
}

Program lower_with_constants(const GraphImpl& graph, const GraphCut& cut, std::span<const Tensor> fed,
                             BackendPointer backend) {
  GivenConstants given;
  for (size_t i = 0; i < fed.size(); ++i) {
    if (!impl(fed[i]).symbolic) given[cut.feeds[i]] = fed[i];
  }
  return lower(graph, cut, fed, std::move(backend), given);
}

}  // namespace tapeflow
