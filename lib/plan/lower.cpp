#include "lib/plan/lower.hpp"

#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/checked_call.hpp"
#include "lib/ops/state/variable_state.hpp"

namespace tapeflow {
namespace {

// A constant that is larger than this, and than what it is made from, is cheaper to make again than to keep and fetch.
constexpr int64_t kMostFoldedElements = 4096;

class Lowering {
 public:
  Lowering(const GraphImpl& graph, const GraphCut& cut)
      : graph_(graph), cut_(cut), nodes_(needed_nodes(graph, cut)), uses_(graph, cut, nodes_), ids_(uses_.size(), -1) {}

  Program run(std::span<const Tensor> fed) {
    for (size_t i = 0; i < fed.size(); ++i) {
      const TensorImpl& tensor = impl(fed[i]);
      const Role role = tensor.role == Role::value ? Role::value : Role::reference;
      program_.arguments.push_back(id_at(cut_.feeds[i]) = program_.add_value(tensor.dtype, tensor.shape, role));
    }
    for (const int node : nodes_) {
      const OriginScope in_node = OriginScope::in_node(graph_.node(node).origin.get());
      lower_node(node);
    }
    for (const Endpoint at : cut_.fetches) program_.results.push_back(as_value(id_at(at), at.node));
    program_.remove_dead_steps();
    return std::move(program_);
  }

 private:
  ValueId& id_at(Endpoint at) { return ids_[uses_.index(at)]; }

  // A RefVariable is read where it is used, which is what makes its tensor an alias of the storage.
  ValueId as_value(ValueId value, int node) {
    if (impl(program_.values[value]).role == Role::value) return value;
    const ValueId read = program_.add_value(program_.dtype(value), program_.shape(value));
    emit({&kReadVariable, Step::Kind::tensors, {value}, {read}, {}, node, true});
    return read;
  }

  void emit(Step step) {
    kept_.resize(program_.values.size());
    for (const ValueId input : step.inputs) kept_[input] = 1;
    program_.steps.push_back(std::move(step));
  }

  void lower_node(int index) {
    const Node& node = graph_.node(index);
    if (node.op == &kPlaceholder) {
      const TensorSpec& spec = node.outputs[0].spec;
      fail("Placeholder: it must be fed a {} value", describe(spec.dtype, spec.shape));
    }
    Step step{.op = node.op, .attrs = node.attrs, .node = index, .has_effects = node.has_effects};
    for (const Endpoint at : node.inputs) {
      const bool read =
          graph_.output(at).role != Role::value && node.reads_value_at(static_cast<int>(step.inputs.size()));
      step.inputs.push_back(read ? as_value(id_at(at), index) : id_at(at));
    }
    const std::vector<ValueId> outputs = node.is_source() ? std::vector{program_.add_constant(node.outputs[0].known)}
                                                          : fold_or_emit(std::move(step), node);
    for (int i = 0; i < std::ssize(outputs); ++i) {
      if (id_at({index, i}) < 0) id_at({index, i}) = outputs[i];  // Unless it was fed.
    }
    // A long chain of folded constants must not all be held at once.
    kept_.resize(program_.values.size());
    for (const Endpoint at : node.inputs) {
      const ValueId input = id_at(at);
      if (uses_.use(at) && program_.is_constant(input) && kept_[input] == 0) program_.values[input] = Tensor();
    }
  }

  std::vector<ValueId> fold_or_emit(Step step, const Node& node) {
    const std::vector<Input> inputs = program_.inputs_of(step);
    const CheckedCall checked(*step.op, inputs, step.attrs);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (checked.outputs[i].shape.is_compatible_with(node.outputs[i].spec.shape)) continue;
      fail("{}: what was fed gives it the shape {}, but the graph was built for {}", step.op->name(),
           checked.outputs[i].shape, node.outputs[i].spec.shape);
    }
    const bool has_kernel = checked.is_static() && behaviour(*step.op).evaluate == nullptr;
    if (has_kernel && can_fold(step, checked)) {
      Tensors constants(checked.outputs.size());
      checked.run(constants);
      for (Tensor& constant : constants) step.outputs.push_back(program_.add_constant(std::move(constant)));
      return step.outputs;
    }
    step.kind = !has_kernel ? Step::Kind::tensors : checked.aliases_input() ? Step::Kind::alias : Step::Kind::kernel;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      step.outputs.push_back(
          program_.add_value(checked.outputs[i].dtype, checked.outputs[i].shape, node.outputs[i].role));
    }
    std::vector<ValueId> outputs = step.outputs;
    emit(std::move(step));
    return outputs;
  }

  bool can_fold(const Step& step, const CheckedCall& checked) const {
    if (step.has_effects) return false;
    const bool shape_only = step.op->has(Trait::shape_only);
    int64_t budget = kMostFoldedElements;
    for (const ValueId input : step.inputs) {
      if (program_.is_constant(input)) budget += program_.size(input);
      if (!program_.is_constant(input) && !shape_only) return false;
    }
    for (const TensorSpec& output : checked.outputs) budget -= output.shape.num_elements();
    return budget >= 0;
  }

  const GraphImpl& graph_;
  const GraphCut& cut_;
  std::vector<int> nodes_;
  OutputUses uses_;
  std::vector<ValueId> ids_;
  std::vector<char> kept_;  // Whether a step reads the value.
  Program program_;
};

}  // namespace

Program lower(const GraphImpl& graph, const GraphCut& cut, std::span<const Tensor> fed) {
  return Lowering(graph, cut).run(fed);
}

}  // namespace tapeflow
