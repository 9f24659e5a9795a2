#include "lib/transform/batched_replay.hpp"

#include <algorithm>
#include <set>

#include "lib/ops/state/random_state.hpp"
#include "lib/ops/support/batching.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

BatchedList all_batched(const Tensors& tensors) {
  BatchedList values;
  for (const Tensor& tensor : tensors) values.push_back({.tensor = tensor, .is_batched = true});
  return values;
}

BatchedList all_shared(const Tensors& tensors) {
  BatchedList values;
  for (const Tensor& tensor : tensors) values.push_back({.tensor = tensor});
  return values;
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
    return run_in_loop(run_op, inputs_, batch_);
  }

  Tensors decomposed() const override {
    const auto decompose = [&](const Tensors& example) { return op().decompose(example, attrs()); };
    Tensors outputs;
    for (const Batched& output : call_batched(decompose, inputs_, batch_)) outputs.push_back(batch_.stacked(output));
    return outputs;
  }

  BatchedList run() const {
    if (op().has(Trait::shape_only)) return all_shared(run_on_shapes());
    if (op().has(Trait::stateful)) refuse_batched_assignment();
    return all_batched(checked(apply_best_rule()));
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

  // If an input has an unknown extent, that may be all that the outputs lack. The loop then compares their shapes.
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

/// The inputs for one example: the next of the `slices` for each batched input, and each shared input itself.
Tensors example_of(const BatchedList& inputs, const Tensors& slices) {
  Tensors example;
  auto next = slices.begin();
  for (const Batched& input : inputs) example.push_back(input.is_batched ? *next++ : input.tensor);
  return example;
}

}  // namespace

BatchedList replay_batched(const GraphFunction& function, const BatchedList& inputs, const Batch& batch) {
  std::set<Endpoint> batched;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].is_batched) batched.insert(function.cut().feeds[i]);
  }

  const auto run_node = [&](const NodeReplay& replay) {
    const Node& node = replay.node;
    BatchedList values;
    for (size_t i = 0; i < node.inputs.size(); ++i)
      values.push_back({replay.inputs[i], batched.contains(node.inputs[i])});
    if (std::ranges::none_of(values, &Batched::is_batched) && !hands_out_random_keys(*node.op)) return replay.run_op();

    const BatchedList outputs = BatchedNode(node, values, batch).run();
    for (int i = 0; i < std::ssize(outputs); ++i) {
      if (outputs[i].is_batched) batched.insert({replay.index, i});
    }
    return tensors_of(outputs);
  };
  const Tensors results = replay(function.graph(), function.cut(), tensors_of(inputs), run_node);

  BatchedList values;
  for (size_t i = 0; i < results.size(); ++i)
    values.push_back({results[i], batched.contains(function.cut().fetches[i])});
  return values;
}

BatchedList call_batched(const TensorFunction& function, const BatchedList& inputs, const Batch& batch) {
  const ExampleTrace traced = trace_for_example(function, inputs);
  return replay_batched(*traced.function, traced.inputs, batch);
}

ExampleTrace trace_for_example(const TensorFunction& function, const BatchedList& inputs) {
  ExampleTrace traced;
  std::vector<TensorSpec> specs;
  for (const Batched& input : inputs) {
    if (!input.is_batched) continue;
    specs.push_back(input.example_spec());
    traced.inputs.push_back(input);
  }

  const TraceResult result =
      trace_body(specs, [&](const Tensors& slices) { return function(example_of(inputs, slices)); });
  traced.function = result.function;
  for (const Tensor& capture : result.captures) traced.inputs.push_back({.tensor = capture});
  return traced;
}

Tensors run_in_loop(const TensorFunction& function, const BatchedList& inputs, const Batch& batch) {
  std::vector<Tensors> columns;
  for (int64_t i = 0; i < batch.size().item<int64_t>(); ++i) {
    Tensors slices;
    for (const Batched& input : inputs) {
      if (input.is_batched) slices.push_back(input.tensor(i));
    }
    const Tensors results = function(example_of(inputs, slices));
    columns.resize(results.size());
    for (size_t j = 0; j < results.size(); ++j) columns[j].push_back(results[j]);
  }
  Tensors stacked;
  for (const Tensors& column : columns) stacked.push_back(stack(column));
  return stacked;
}

}  // namespace tapeflow
