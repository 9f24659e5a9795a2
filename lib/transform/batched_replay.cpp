#include "lib/transform/batched_replay.hpp"

#include <algorithm>
#include <map>

#include "lib/ops/state/random_state.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/trace/control/loop/loop_builder.hpp"
#include "lib/trace/custom_gradient/custom_gradient_op.hpp"
#include "lib/transform/batched_control.hpp"
#include "lib/transform/unchosen_examples.hpp"

namespace tapeflow {
namespace {

/// The inputs for one example: the next of the `slices` for each batched input, and each shared input itself.
Tensors example_of(const BatchedList& inputs, const Tensors& slices) {
  Tensors example;
  auto next = slices.begin();
  for (const Batched& input : inputs) example.push_back(input.is_batched ? *next++ : input.tensor);
  return example;
}

/// Runs `function` for one example after the other, and stacks its results. `caller` is for errors.
Tensors run_in_loop(std::string_view caller, const TensorFunction& function, const BatchedList& inputs,
                    const Batch& batch) {
  LoopCall loop{.caller = caller, .count = batch.size()};
  for (const Batched& input : inputs) {
    if (input.is_batched) loop.sequences.push_back(input.tensor);
  }
  loop.body = [&](const Tensors& slices) { return function(example_of(inputs, slices)); };
  return run_loop(loop).stacks;
}

/// One node of the function, with the values of its inputs.
class BatchedNode final : public BatchedCall {
 public:
  BatchedNode(const Node& node, const BatchedList& inputs, const Batch& batch)
      : BatchedCall(*node.op, node.attrs), node_(node), inputs_(inputs), batch_(batch) {}

  int num_inputs() const override { return static_cast<int>(inputs_.size()); }
  bool is_batched(int input) const override { return input_at(input).is_batched; }
  const Tensor& input(int input) const override { return input_at(input).tensor; }
  Tensor batched_input(int input) const override { return batch_.stacked(input_at(input)); }
  Shape example_shape(int input) const override { return input_at(input).example_spec().shape; }
  const Tensor& batch_size() const override { return batch_.size(); }

  Shape example_output_shape(int output) const override {
    if (output < 0 || output >= std::ssize(node_.outputs)) fail_no_such("output", output);
    return node_.outputs[output].spec.shape;
  }

  Tensors in_loop() const override {
    const auto run_op = [&](const Tensors& example) { return execute_all(op(), inputs_of(example), attrs()); };
    return run_in_loop(fmt::format("vmap of {}", op().name()), run_op, inputs_, batch_);
  }

  Tensors decomposed() const override {
    const auto decompose = [&](const Tensors& example) { return op().decompose(example, attrs()); };
    return map_over_batch(decompose, inputs_, batch_);
  }

  BatchedList run() const {
    const size_t num_outputs = node_.outputs.size();
    if (op().has(Trait::shape_only)) return with_flags(run_on_shapes(), Flags(num_outputs, false));
    if (node_.changes_state()) refuse_batched_assignment();
    return with_flags(checked(apply_best_rule()), Flags(num_outputs, true));
  }

 private:
  const Batched& input_at(int input) const {
    if (input < 0 || input >= num_inputs()) fail_no_such("input", input);
    return inputs_[input];
  }

  [[noreturn]] void fail_no_such(std::string_view kind, int position) const {
    fail("the batching rule of {} asks for {} {}", op().name(), kind, position);
  }

  /// All examples have the same shapes, so they share the result of an op that reads nothing else.
  Tensors run_on_shapes() const {
    Tensors examples;
    for (const Batched& input : inputs_) {
      const auto [dtype, shape] = input.example_spec();
      examples.push_back(input.is_batched ? with_known_shape(zeros(dims_between(input.tensor, 1), dtype), shape)
                                          : input.tensor);
    }
    return execute_all(op(), inputs_of(examples), attrs());
  }

  void refuse_batched_assignment() const {
    const auto is_variable = [](const Batched& input) { return impl(input.tensor).role != Role::value; };
    if (std::ranges::none_of(inputs_, is_variable)) return;
    fail(
        "vmap: {} would assign a value that differs between examples to a variable; return the value, and combine the "
        "examples outside",
        op().name());
  }

  Tensors apply_best_rule() const {
    if (std::ranges::any_of(node_.shaping_inputs, [&](int input) { return is_batched(input); })) {
      refuse_batched_shape();
      return in_loop();
    }
    if (const auto rule = behaviour(op()).batching) return rule(*this);
    if (is_elementwise(op())) return batch_by_broadcasting(*this);
    if (op().has(Trait::maps_leading_axes)) return batch_as_leading_axis(*this);
    return op().can_decompose(attrs()) ? decomposed() : in_loop();
  }

  // Throws if a batched input decides the shape of an output. If some input has an unknown extent, that may be the only
  // reason why an output's shape is unknown, so the check is left to the loop that runs the op.
  void refuse_batched_shape() const {
    const auto input_is_known = [](const Batched& input) { return input.example_spec().shape.is_fully_defined(); };
    const auto output_is_known = [](const NodeOutput& output) { return output.spec.shape.is_fully_defined(); };
    if (!std::ranges::all_of(inputs_, input_is_known) || std::ranges::all_of(node_.outputs, output_is_known)) return;
    fail(
        "vmap: the shape that {} gives depends on values that differ between examples, so the results cannot be "
        "stacked; keep a fixed shape, and select with tf::where",
        op().name());
  }

  Tensors checked(Tensors outputs) const {
    if (outputs.size() != node_.outputs.size()) {
      fail("the batching rule of {} gave {} outputs, not {}", op().name(), outputs.size(), node_.outputs.size());
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const DType dtype = node_.outputs[i].spec.dtype;
      const Shape shape = batch_.shape_of(node_.outputs[i].spec.shape);
      if (outputs[i].dtype() != dtype || !outputs[i].shape().is_compatible_with(shape)) {
        fail("the batching rule of {} gave {} for output {}, not {}", op().name(), describe(outputs[i]), i,
             describe(dtype, shape));
      }
      outputs[i] = with_known_shape(outputs[i], shape);
    }
    return outputs;
  }

  const Node& node_;
  const BatchedList& inputs_;
  const Batch& batch_;
};

/// Whether the examples need results of their own from the node even if they share all its inputs.
bool differs_by_example(const Node& node) { return hands_out_random_keys(*node.op) || is_custom_gradient(*node.op); }

bool can_be_shared(const Node& node, const BatchedList& inputs) {
  if (std::ranges::any_of(inputs, &Batched::is_batched) || differs_by_example(node)) return false;
  const Control* control = control_of(node.attrs);
  const auto differs_inside = [](const FunctionPointer& function) { return any_node(*function, differs_by_example); };
  return control == nullptr || std::ranges::none_of(control->functions(), differs_inside);
}

BatchedList all_shared(const Tensors& tensors) { return with_flags(tensors, Flags(tensors.size(), false)); }

BatchedList run_on_batch(const Node& node, const Flags& used_outputs, const BatchedList& inputs, const Batch& batch) {
  const Control* control = control_of(node.attrs);
  if (const auto* loop = dynamic_cast<const Loop*>(control)) return batch_loop(*loop, inputs, used_outputs, batch);
  if (const auto* branch = dynamic_cast<const Branch*>(control)) {
    return batch_branch(branch->variant_for(used_outputs), inputs, used_outputs, batch);
  }
  if (is_custom_gradient(*node.op)) return batch_custom_gradient(node, inputs, batch);
  return BatchedNode(node, inputs, batch).run();
}

}  // namespace

BatchedList replay_batched(const GraphFunction& function, const BatchedList& inputs, const Batch& batch) {
  // What is known of each batched value apart from its tensor, which the replay holds and frees.
  std::map<Endpoint, Batched> batched;
  const auto note = [&](Endpoint at, const Batched& value) {
    if (value.is_batched) batched[at] = {.tensor = {}, .is_batched = true, .by_iteration = value.by_iteration};
  };
  const auto value_at = [&](Endpoint at, const Tensor& tensor) {
    Batched value = batched.contains(at) ? batched.at(at) : Batched();
    value.tensor = tensor;
    return value;
  };
  for (size_t i = 0; i < inputs.size(); ++i) note(function.cut().feeds[i], inputs[i]);

  const bool may_need_twins = may_leave_examples_unchosen(function);
  const UnusedTwins unused_twins(function);
  std::vector<ReplayedNode> replayed;
  const auto run_node = [&](const NodeReplay& replay) {
    BatchedList values;
    for (size_t i = 0; i < replay.inputs.size(); ++i) {
      values.push_back(value_at(replay.node.inputs[i], replay.inputs[i]));
    }
    const auto run = [&node = replay.node, used = replay.used_outputs()](const BatchedList& on, const Batch& of) {
      return run_on_batch(node, used, on, of);
    };
    BatchedList outputs;
    if (const std::optional<BatchedList> skipped = unused_twins.outputs_without_running(replay, values)) {
      outputs = *skipped;
    } else {
      outputs = can_be_shared(replay.node, values) ? all_shared(replay.run_op()) : run(values, batch);
    }
    if (may_need_twins) replayed.push_back({.index = replay.index, .inputs = values, .outputs = outputs, .run = run});
    for (int i = 0; i < std::ssize(outputs); ++i) note({replay.index, i}, outputs[i]);
    return tensors_of(outputs);
  };
  const Tensors tensors = replay(function.graph(), function.cut(), tensors_of(inputs), run_node);

  BatchedList results;
  for (size_t i = 0; i < tensors.size(); ++i) results.push_back(value_at(function.cut().fetches[i], tensors[i]));
  return may_need_twins ? mask_unchosen_examples(function, replayed, std::move(results), batch) : results;
}

bool has_ordered_effects(const GraphFunction& function) {
  return function.changes_state() && any_node(function, [](const Node& node) {
           return node.changes_state() && control_of(node.attrs) == nullptr && behaviour(*node.op).batching == nullptr;
         });
}

Tensors map_over_batch(const TensorFunction& function, const BatchedList& inputs, const Batch& batch) {
  BatchedList feeds;
  std::vector<TensorSpec> specs;
  for (const Batched& input : inputs) {
    if (!input.is_batched) continue;
    feeds.push_back(input);
    specs.push_back(input.example_spec());
  }
  const auto on_slices = [&](const Tensors& slices) { return function(example_of(inputs, slices)); };
  const TraceResult traced = trace_repeated_body("vmap", specs, on_slices);
  for (const Tensor& capture : traced.captures) feeds.push_back({.tensor = capture});

  if (has_ordered_effects(*traced.function)) {
    // This trace is thrown away. It refuses an assignment of a batched value before anything has changed.
    trace_body({}, [&](const Tensors&) { return tensors_of(replay_batched(*traced.function, feeds, batch)); });
    return run_in_loop(
        "vmap", [&](const Tensors& example) { return traced.function->call(example); }, feeds, batch);
  }

  Tensors results;
  for (const Batched& result : replay_batched(*traced.function, feeds, batch)) results.push_back(batch.stacked(result));
  return results;
}

}  // namespace tapeflow
