#include "lib/trace/control/control.hpp"

#include <algorithm>
#include <cstring>

#include "lib/dispatch/value_check.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/ops/train/batch_weight.hpp"
#include "lib/trace/mode_of_inputs.hpp"
#include "tape/rule_call.hpp"

namespace tapeflow {
namespace {

/// The attribute of an eager op that no tape will differentiate, and that therefore gives only its used outputs.
class UsedOutputs final : public LibraryCallable {
 public:
  UsedOutputs(std::shared_ptr<const Control> whole, Flags flags) : control(std::move(whole)), used(std::move(flags)) {}

  Tensors call(const Tensors& inputs) const override { return selected(control->apply(inputs, used, {}), used); }
  bool has_effects() const override { return control->has_effects(); }

  const std::shared_ptr<const Control> control;
  const Flags used;
};

void evaluate_control(const Evaluation& e) {
  Tensors inputs;
  for (const Input& input : e.inputs) inputs.push_back(*input);

  const auto* part = dynamic_cast<const UsedOutputs*>(e.call.attr<CallablePointer>("function").get());
  const Control& control = part != nullptr ? *part->control : *control_of(e.call.attrs());
  const Flags used = part != nullptr ? part->used : Flags(e.outputs.size(), true);

  const IsolatedScope isolated;
  // A loop's slices and carries would otherwise lose their batch weight.
  const PlanWeightScope weight(BatchWeight(), inputs);
  const Tensors outputs = values_are_checked() ? control.run_op_by_op(inputs, used) : control.run(inputs, used);
  std::ranges::copy(outputs, e.outputs.begin());
}

void control_gradients(Backward& b) {
  // The rule traces functions, which can capture symbolic tensors only while their graph is the current one.
  Tensors tensors;
  for (int input = 0; input < b.num_inputs(); ++input) tensors.push_back(b.input(input));
  for (int output = 0; output < b.num_outputs(); ++output) {
    if (b.has_upstream(output)) tensors.push_back(b.upstream(output));
  }
  const ModeOfInputs mode(tensors);
  control_of(b.attrs())->differentiate(static_cast<RuleCall&>(b));
}

// Only the library makes their functions, so these ops cannot be run by name.
constexpr OpDef control_op(std::string_view name) {
  return evaluated_by(evaluate_control, OpDef(name))
      .inputs("input", "Tin")
      .outputs("output", "Tout")
      .attr("Tin", AttrKind::type_list)
      .attr("function", AttrKind::function)
      .attr("Tout", AttrKind::type_list)
      .attr("output_shapes", AttrKind::shape_list)
      .attr(kNumSavedAttr, AttrKind::integer)
      .shapes([](const OpCall& call) { return call.attr<Shapes>("output_shapes"); })
      .gradients(kInputs | kOutputs, control_gradients);
}

constexpr OpDef kLoop = control_op("Loop");
constexpr OpDef kBranch = control_op("Branch");

std::vector<Attr> attrs_for(CallablePointer function, const std::vector<TensorSpec>& outputs, size_t num_saved) {
  std::vector<DType> dtypes;
  Shapes shapes;
  for (const TensorSpec& output : outputs) {
    dtypes.push_back(output.dtype);
    shapes.push_back(output.shape);
  }
  return {std::move(function), dtypes, shapes, num_saved};
}

/// A graph may be differentiated at any time, and an effect log may be replayed under a tape.
bool may_be_differentiated(const Tensors& inputs) {
  return graph_for_inputs(inputs) != nullptr || this_context.effects != nullptr ||
         std::ranges::any_of(inputs, Recorder::any_tracks);
}

}  // namespace

Tensors Control::call(const Tensors& inputs) const { return apply(inputs, Flags(output_specs().size(), true), {}); }

Tensors Control::results(const Tensors& inputs, std::string_view name) const {
  const size_t num_results = output_specs().size() - num_saved();
  Flags used(num_results, true);
  used.resize(output_specs().size(), false);
  Tensors outputs = apply(inputs, used, name);
  outputs.resize(num_results);
  return outputs;
}

bool Control::has_effects() const {
  return std::ranges::any_of(functions(), [](const FunctionPointer& function) { return function->has_effects(); });
}

Flags Control::needed_inputs(const Flags& used_outputs) const {
  const std::lock_guard lock(mutex_);
  if (!needed_inputs_.contains(used_outputs)) needed_inputs_[used_outputs] = find_needed_inputs(used_outputs);
  return needed_inputs_.at(used_outputs);
}

Tensors Control::apply(const Tensors& inputs, const Flags& used_outputs, std::string_view name) const {
  const OpDef& op = kind_ == Kind::loop ? kLoop : kBranch;
  if (may_be_differentiated(inputs)) {
    return execute_all(op, inputs_of(inputs), attrs_for(shared_from_this(), output_specs(), num_saved()), name);
  }

  const auto part = std::make_shared<UsedOutputs>(shared_from_this(), used_outputs);
  const size_t used_saved = std::count(used_outputs.end() - static_cast<int>(num_saved()), used_outputs.end(), true);
  const std::vector<Attr> attrs = attrs_for(part, selected(output_specs(), used_outputs), used_saved);
  return spread(execute_all(op, inputs_of(inputs), attrs, name), used_outputs);
}

PreparedControl Control::prepare(const Tensors& inputs, const Flags& used_outputs,
                                 const BackendPointer& backend) const {
  const auto is_known = [](const Tensor& input) { return input.shape().is_fully_defined(); };
  if (std::ranges::all_of(inputs, is_known)) return prepare_for_shapes(inputs, used_outputs, backend);

  const auto run_for_any_shapes = [control = shared_from_this(), used_outputs](const Tensors& actual_inputs) {
    return control->run(actual_inputs, used_outputs);
  };
  return {.outputs = selected(output_specs(), used_outputs), .run = run_for_any_shapes};
}

bool any_node(const GraphFunction& function, const std::function<bool(const Node&)>& test) {
  const auto holds_inside = [&](const FunctionPointer& inner) { return any_node(*inner, test); };
  for (const int index : needed_nodes(function.graph(), function.cut())) {
    const Node& node = function.graph().node(index);
    const Control* control = control_of(node.attrs);
    if (test(node) || (control != nullptr && std::ranges::any_of(control->functions(), holds_inside))) return true;
  }
  return false;
}

Tensor empty_or_zeros(const TensorSpec& spec) {
  Shape shape = spec.shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape.dim(axis) == kUnknown) shape.set(axis, 0);
  }
  Tensor tensor = allocate_tensor(spec.dtype, shape);
  if (tensor.size() > 0) std::memset(impl(tensor).data, 0, impl(tensor).bytes());
  return tensor;
}

CacheKey plan_key(const Tensors& inputs, const Flags& used_outputs) {
  CacheKey key(used_outputs.begin(), used_outputs.end());
  for (const Tensor& input : inputs) add_to_key(key, input);
  return key;
}

}  // namespace tapeflow
