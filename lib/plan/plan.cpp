#include "lib/plan/plan.hpp"

#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/checked_call.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/dispatch/observer.hpp"
#include "lib/plan/lower.hpp"
#include "lib/plan/passes/passes.hpp"

namespace tapeflow {
namespace {

using Place = Layout::Place;

constexpr int kNoBase = 0;
constexpr int kArenaBase = 1;
constexpr int kFirstBoxBase = 2;

BatchWeight weight_of_constants(const GraphImpl& graph, const GraphCut& cut) {
  BatchWeight weight;
  if (!batch_weights_are_followed()) return weight;
  for (const int index : needed_nodes(graph, cut)) {
    const Node& node = graph.node(index);
    if (node.is_source()) weight.merge(batch_weight_of(node.outputs[0].known));
  }
  return weight;
}

}  // namespace

/// The memory of one run.
class Plan::Frame {
 public:
  explicit Frame(const Plan& plan)
      : buffers(plan.most_buffers_),
        plan_(plan),
        arena_(pool::make_block(plan.layout_.arena_bytes)),
        boxes_(plan.layout_.boxes),
        bases_(kFirstBoxBase + plan.layout_.boxes) {
    bases_[kArenaBase] = reinterpret_cast<uintptr_t>(arena_.get());
  }

  void* resolve(Address address) const { return reinterpret_cast<void*>(bases_[address.base] + address.offset); }

  const Tensor& tensor(ValueId value) const {
    const Place& place = plan_.layout_.places[value];
    return place.kind == Place::Kind::box ? boxes_[place.box] : plan_.program_.values[value];
  }

  void store(ValueId value, Tensor tensor) {
    const int box = plan_.layout_.places[value].box;
    bases_[kFirstBoxBase + box] = reinterpret_cast<uintptr_t>(impl(tensor).data);
    boxes_[box] = std::move(tensor);
  }

  void free(int box) { boxes_[box] = Tensor(); }

  pool::Vector<void*> buffers;

 private:
  const Plan& plan_;
  pool::Block arena_;
  pool::Vector<Tensor> boxes_;
  pool::Vector<uintptr_t> bases_;
};

Plan::Plan(const GraphImpl& graph, const GraphCut& cut, std::span<const Tensor> fed)
    : graph_(graph), program_(lower(graph, cut, fed)), captured_weight_(weight_of_constants(graph, cut)) {
  summed_results_ = find_summed_results(program_);
  optimize(program_);
  layout_ = lay_out(program_);
  const DataFlow flow(program_);
  int frees = 0;
  for (int position = 0; position < std::ssize(program_.steps); ++position) {
    const Step& step = program_.steps[position];
    const Origin* origin = graph.node(step.node).origin.get();
    const OriginScope in_node = OriginScope::in_node(origin);
    Call call{
        .step = position, .origin = origin, .first_address = static_cast<int>(addresses_.size()), .first_free = frees};
    while (frees < std::ssize(layout_.frees) && layout_.frees[frees].first == position) ++frees;
    call.end_free = frees;
    for (const ValueId output : step.outputs) {
      call.has_boxed_output = call.has_boxed_output || layout_.is_tensor[output] != 0;
      call.last_output_used = flow.uses[output] > 0;
    }
    if (step.kind == Step::Kind::kernel) call.kernel = add_kernel(step);
    if (step.kind != Step::Kind::alias || call.has_boxed_output || call.first_free < frees) calls_.push_back(call);
  }
}

Plan::Address Plan::address_of(ValueId value) const {
  const Place& place = layout_.places[value];
  if (place.kind == Place::Kind::constant) return {kNoBase, place.offset};
  return {place.kind == Place::Kind::arena ? kArenaBase : kFirstBoxBase + place.box, place.offset};
}

int Plan::add_kernel(const Step& step) {
  for (const ValueId input : step.inputs) addresses_.push_back(address_of(input));
  for (const ValueId output : step.outputs) addresses_.push_back(address_of(output));
  most_buffers_ = std::max(most_buffers_, step.inputs.size() + step.outputs.size());
  kernels_.push_back(program_.kernel_of(step));
  return static_cast<int>(kernels_.size() - 1);
}

void Plan::run_kernel(const Call& call, Frame& frame) const {
  const Step& step = program_.steps[call.step];
  try {
    for (size_t i = 0; call.has_boxed_output && i < step.outputs.size(); ++i) {
      const ValueId output = step.outputs[i];
      if (layout_.is_tensor[output] != 0)
        frame.store(output, allocate_tensor(program_.dtype(output), program_.shape(output)));
    }
    const size_t count = step.inputs.size() + step.outputs.size();
    for (size_t i = 0; i < count; ++i) frame.buffers[i] = frame.resolve(addresses_[call.first_address + i]);
    kernels_[call.kernel]({frame.buffers.data(), frame.buffers.data() + step.inputs.size()});
  } catch (...) {
    rethrow_from(step.op->name());
  }
}

void Plan::run_on_tensors(const Call& call, Frame& frame) const {
  const Step& step = program_.steps[call.step];
  if (step.kind == Step::Kind::alias) {
    const ValueId output = step.outputs[0];
    if (call.has_boxed_output) frame.store(output, view_tensor(frame.tensor(step.inputs[0]), program_.shape(output)));
    return;
  }
  pool::Vector<Input> inputs;
  inputs.reserve(step.inputs.size());
  for (const ValueId input : step.inputs) inputs.emplace_back(frame.tensor(input));
  pool::Vector<Tensor> outputs(step.outputs.size());
  CheckedCall(*step.op, inputs, step.attrs).run(outputs, call.last_output_used);
  for (size_t i = 0; i < outputs.size(); ++i) {
    // Later kernels were prepared for this shape, and would run past the end of another.
    if (!program_.shape(step.outputs[i]).is_compatible_with(impl(outputs[i]).shape)) {
      fail("{}: gave the shape {} where {} was inferred", step.op->name(), outputs[i].shape(),
           program_.shape(step.outputs[i]));
    }
    frame.store(step.outputs[i], std::move(outputs[i]));
  }
}

void Plan::run_call(const Call& call, Frame& frame) const {
  call.kernel >= 0 ? run_kernel(call, frame) : run_on_tensors(call, frame);
}

void Plan::run_observed(const Call& call, Frame& frame) const {
  const auto start = std::chrono::steady_clock::now();
  run_call(call, frame);
  const auto end = std::chrono::steady_clock::now();
  const Step& step = program_.steps[call.step];
  if (step.kind == Step::Kind::alias) return;
  Tensors outputs;
  for (const ValueId output : step.outputs) outputs.push_back(program_.values[output]);
  const bool backward = this_context.in_backward_pass || graph_.node(step.node).backward;
  this_context.observer->ran({step.name(), program_.inputs_of(step), outputs, step.attrs, backward, true, start, end});
}

pool::Vector<Tensor> Plan::run(std::span<const Tensor> arguments) const {
  if (!batch_weights_are_followed()) return run_calls(arguments);
  const PlanWeightScope weight(captured_weight_, arguments);
  pool::Vector<Tensor> results = run_calls(arguments);
  for (size_t i = 0; i < results.size(); ++i) mark_batch_weight({&results[i], 1}, weight_of_result(i, arguments));
  return results;
}

BatchWeight Plan::weight_of_result(size_t position, std::span<const Tensor> arguments) const {
  const auto summed = summed_results_.find(position);
  if (summed == summed_results_.end()) return PlanWeightScope::current();
  BatchWeight weight = summed->second.has_constants ? captured_weight_ : BatchWeight();
  for (const size_t argument : summed->second.arguments) weight.merge(batch_weight_of(arguments[argument]));
  return weight;
}

pool::Vector<Tensor> Plan::run_calls(std::span<const Tensor> arguments) const {
  Frame frame(*this);
  for (size_t i = 0; i < arguments.size(); ++i) frame.store(program_.arguments[i], arguments[i]);
  OriginScope in_node = OriginScope::in_node(nullptr);
  for (const Call& call : calls_) {
    in_node.set_node(call.origin);
    this_context.observer == nullptr ? run_call(call, frame) : run_observed(call, frame);
    for (int i = call.first_free; i < call.end_free; ++i) frame.free(layout_.frees[i].second);
  }
  in_node.set_node(nullptr);
  pool::Vector<Tensor> results;
  results.reserve(program_.results.size());
  // A view, because a result may be an argument, a constant or another result, and must have an id of its own.
  for (const ValueId result : program_.results)
    results.push_back(view_tensor(frame.tensor(result), impl(frame.tensor(result)).shape));
  return results;
}

}  // namespace tapeflow
