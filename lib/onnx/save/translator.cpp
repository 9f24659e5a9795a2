#include "lib/onnx/save/translator.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "lib/core/errors/fail.hpp"
#include "lib/onnx/save/random.hpp"
#include "lib/ops/state/random_state.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::onnx::save {
namespace {

using Step = FlatTrace::Step;

// This limit stops a decomposition that leads back to its own op.
constexpr size_t kMaxFormulaDepth = 32;

/// The rules for an op, in order.
std::span<const Rule> rules_for(const OpDef& op) {
  static const auto* const kRules = [] {
    auto* by_op = new std::map<std::string_view, Rules>();
    for (const auto family : {array_rules, elementwise_rules, indexing_rules, nn_rules, product_rules, random_rules,
                              reduction_rules, window_rules}) {
      for (const Rule& rule : family()) (*by_op)[rule.op].push_back(rule);
    }
    return by_op;
  }();
  static const Names kRegistered = list_ops();

  // A program's own op may have the name of one of the library's, as long as it is not registered.
  const bool is_namesake = std::ranges::binary_search(kRegistered, op.name()) && &find_op(op.name()) != &op;
  const auto found = kRules->find(op.name());
  if (found == kRules->end() || is_namesake) return {};
  return found->second;
}

/// Names the op that the user's trace has, which is the first of those that are being written.
std::string describe_refusal(const std::vector<std::string_view>& ops, const Refusal& refusal) {
  if (!refusal.reason.empty()) return fmt::format("{} {}", ops.front(), refusal.reason);
  return ops.size() == 1 ? std::string(ops.front()) : fmt::format("{} (it needs {})", ops.front(), ops.back());
}

bool is_true(const Tensor& known) { return known.defined() && known.item<bool>(); }

/// A condition has one element, and ONNX's must be a scalar.
Value as_scalar(Value value) {
  while (value.rank() > 0) value = value.without_axis(0);
  return value;
}

}  // namespace

Values Translator::Frame::at(const std::vector<FlatTrace::Id>& ids) const {
  Values found;
  for (const FlatTrace::Id id : ids) found.push_back(values[id]);
  return found;
}

void Translator::Frame::set(const std::vector<FlatTrace::Id>& ids, const Values& given) {
  for (size_t i = 0; i < ids.size(); ++i) {
    const FlatTrace::Value& traced = trace.values[ids[i]];
    Value& value = values[ids[i]];
    value = given[i];
    value.is_shared = value.is_shared || traced.uses > 1;
    for (int axis = 0; axis < value.rank(); ++axis) {
      if (value.shape.dim(axis) == Shape::kUnknown) value.shape.set(axis, traced.shape.dim(axis));
    }
  }
}

Values Translator::Frame::specs(const std::vector<FlatTrace::Id>& ids) const {
  Values found;
  for (const FlatTrace::Id id : ids) {
    found.push_back({.dtype = trace.values[id].dtype, .shape = trace.values[id].shape});
  }
  return found;
}

Translator::Translator(Writer& out, std::map<uint64_t, std::string> variable_names)
    : out_(out), variable_names_(std::move(variable_names)) {}

Values Translator::write_model(const FlatTrace& trace, const Values& arguments) {
  Values results = write_trace(trace, arguments);
  if (refused_.empty()) return results;
  const bool may_be_training = std::ranges::any_of(refused_, [](const std::string& op) {
    return op.starts_with("Assign") || op.starts_with("Dropout") || op.ends_with("dropout");
  });
  fail("these ops cannot be written as ONNX: {}{}", fmt::to_string(fmt::join(refused_, ", ")),
       may_be_training ? "; if a model has dropout or batch norm, take it out of training mode with set_training(false)"
                       : "");
}

Values Translator::write_formula(const Values& arguments, const Formula& formula) {
  // Constants are passed as they are, so that shape rules can read them.
  Values unknown;
  std::vector<TensorSpec> specs;
  for (const Value& argument : arguments) {
    if (argument.known().defined()) continue;
    unknown.push_back(argument);
    specs.push_back({argument.dtype, argument.shape});
  }
  const auto with_constants = [&](const Tensors& parameters) {
    Tensors all;
    auto next = parameters.begin();
    for (const Value& argument : arguments) all.push_back(argument.known().defined() ? argument.known() : *next++);
    return formula(all);
  };
  return write_trace(flat_trace("save_onnx", with_constants, specs), unknown);
}

Value Translator::variable_value(const FlatTrace::Value& source) {
  const Variable& variable = source.variable;
  const auto [entry, is_new] = variables_.try_emplace(variable.id());
  if (is_new) {
    const auto given = variable_names_.find(variable.id());
    const std::string name = given != variable_names_.end() ? given->second : variable.name();
    entry->second = out_.variable(out_.claim(name.empty() ? "Variable" : name), variable.value(), source.is_state);
  }
  return entry->second;
}

Values Translator::write_trace(const FlatTrace& trace, const Values& arguments) {
  Frame frame{.trace = trace,
              .values = Values(trace.values.size()),
              .fresh_keys = fresh_keys(trace),
              .draws_for_dropout = draws_for_dropout(trace)};
  for (size_t id = 0; id < trace.values.size(); ++id) {
    const FlatTrace::Value& traced = trace.values[id];
    if (traced.constant.defined()) frame.values[id] = out_.constant_value(traced.constant);
    if (traced.variable.defined()) frame.values[id] = variable_value(traced);
  }
  return write_block(frame, trace.main, arguments);
}

Values Translator::write_block(Frame& frame, const FlatTrace::Block& block, const Values& arguments) {
  frame.set(block.parameters, arguments);
  for (const Step& step : block.steps) {
    if (step.kind == Step::Kind::op) frame.set(step.outputs, write_op(frame, step));
    if (step.kind == Step::Kind::branch) frame.set(step.outputs, write_branch(frame, step));
    if (step.kind == Step::Kind::loop) frame.set(step.outputs, write_loop(frame, step));
  }
  return frame.at(block.results);
}

void Translator::admit_draw(const Frame& frame, const Step& draw) {
  if (frame.draws_for_dropout.contains(draw.outputs[0])) throw Refusal{"as a mask for dropout"};
  if (is_in_repeated_loop_ || !frame.fresh_keys.contains(draw.inputs[kRandomKeyInput])) {
    throw Refusal{"whose numbers must be drawn again, as for a gradient (pass them as an input)"};
  }
  // onnxruntime seeds a draw with the position of its node, so those of two graphs can give the very same numbers.
  if (graph_of_draws_.empty()) graph_of_draws_ = out_.graph_name();
  if (graph_of_draws_ != out_.graph_name()) {
    throw Refusal{"in another loop or branch than the other draws (draw before it, and pass the numbers in)"};
  }
}

Values Translator::write_call(const Call& call) {
  if (open_ops_.size() > kMaxFormulaDepth) fail("the decomposition of {} leads back to its own op", open_ops_.back());
  const std::span<const Rule> rules = rules_for(call.op());
  for (const Rule& rule : rules) {
    if (rule.applies == nullptr || rule.applies(call)) return rule.write(call);
  }
  if (call.op().can_decompose(call.attrs())) {
    return write_formula(call.inputs(), [&](const Tensors& x) { return call.op().decompose(x, call.attrs()); });
  }
  throw Refusal{rules.empty() ? "" : fmt::format("of {}", call.output().dtype)};
}

// After a refusal it goes on with stand-ins for the outputs, to find the other ops that cannot be written.
Values Translator::write_op(const Frame& frame, const Step& step) {
  Values outputs = frame.specs(step.outputs);
  open_ops_.push_back(step.op->name());
  try {
    if (is_written_draw(*step.op)) admit_draw(frame, step);
    outputs = write_call(Call(*this, {*step.op, step.attrs}, frame.at(step.inputs), outputs));
  } catch (const Refusal& refusal) {
    refused_.insert(describe_refusal(open_ops_, refusal));
    for (Value& output : outputs) output = out_.named("?", output.dtype, output.shape, plain_layout(output.rank()));
  }
  open_ops_.pop_back();
  return outputs;
}

// ONNX infers not even the rank of a loop's carries.
Values Translator::declared(const Names& names, Values specs) {
  for (size_t i = 0; i < specs.size(); ++i) {
    specs[i] = out_.named(names[i], specs[i].dtype, specs[i].shape, plain_layout(specs[i].rank()));
    out_.declare(specs[i]);
  }
  return specs;
}

Values Translator::write_branch(Frame& frame, const Step& step) {
  const auto write_arm = [&](const FlatTrace::Block& arm) {
    for (const Value& result : write_block(frame, arm, {})) out_.add_output(out_.claim("result"), result);
  };
  const Names inputs = {out_.plain(as_scalar(frame.values[step.inputs[0]]))};
  const Names names = out_.add_with_graphs(
      "If", inputs, step.outputs.size(),
      {{"then_branch", [&] { write_arm(step.blocks[0]); }}, {"else_branch", [&] { write_arm(step.blocks[1]); }}});
  return declared(names, frame.specs(step.outputs));
}

// It gives what is stacked. ONNX's Loop does not tell the number of its iterations, so that may be a further carry.
Values Translator::write_loop_body(Frame& frame, const Step& step, bool counts_iterations, const Stacking& stacking) {
  const FlatTrace::Block& body = step.blocks[0];
  const Values inputs = frame.at(step.inputs);
  const Value iteration = out_.add_input(out_.claim("iteration"), int64, {});
  const Value condition = out_.add_input(out_.claim("condition"), boolean, {});
  if (counts_iterations) out_.add_input(out_.claim("iterations"), int64, {});

  Values arguments = frame.specs(body.parameters);
  const auto from_end = [](const Tensors& x) { return Tensors{x[0] - 1 - x[1]}; };
  const Value position = step.reverse ? write_formula({inputs[FlatTrace::kCount], iteration}, from_end)[0] : iteration;
  for (size_t i = 0; i < arguments.size(); ++i) {
    Value& argument = arguments[i];
    if (i < step.num_carries) {
      argument = out_.add_input(out_.claim("carry"), argument.dtype, argument.shape);
    } else {
      const Names picked = {out_.plain(inputs[FlatTrace::kFirstCarry + i]), out_.plain(position)};
      argument = out_.named(out_.add("Gather", picked), argument.dtype, argument.shape, plain_layout(argument.rank()));
    }
  }

  Values results = write_block(frame, body, arguments);
  Values stacked;
  for (size_t i = 1 + step.num_carries; i < results.size(); ++i) {
    results[i] = stacking(stacked.size(), results[i]);
    stacked.push_back(results[i]);
  }
  // Runtimes recognise a plain counted loop by a body that passes its condition through unchanged.
  results[0] = is_true(results[0].known()) ? condition : as_scalar(results[0]);
  if (counts_iterations) {
    const auto next = [](const Tensors& x) { return Tensors{x[0] + 1}; };
    results.insert(results.begin() + 1, write_formula({iteration}, next)[0]);
  }
  for (const Value& result : results) out_.add_output(out_.claim("result"), result);
  return stacked;
}

// A scan is a Loop too, since onnxruntime's Scan fails on sequences of length 0.
Values Translator::write_pass(Frame& frame, const Step& step, const Stacking& stacking) {
  const Values inputs = frame.at(step.inputs);
  const Tensor goes_on = frame.trace.values[step.blocks[0].results[0]].constant;
  const bool only_counts = is_true(inputs[FlatTrace::kCondition].known()) && is_true(goes_on);
  const bool counts_iterations = !only_counts && frame.trace.values[step.outputs[0]].uses > 0;

  Names names = {out_.plain(inputs[FlatTrace::kCount]), out_.plain(as_scalar(inputs[FlatTrace::kCondition]))};
  if (counts_iterations) names.push_back(out_.scalar(0, int64));
  for (size_t i = 0; i < step.num_carries; ++i) names.push_back(out_.plain(inputs[FlatTrace::kFirstCarry + i]));
  Values outputs = frame.specs(step.outputs);
  if (!counts_iterations) outputs.erase(outputs.begin());
  const auto write_body = [&] {
    auto stack = outputs.end() - std::ssize(step.is_padded);
    for (const Value& slice : write_loop_body(frame, step, counts_iterations, stacking)) {
      Shape shape = slice.with_unit_axis(0).shape;
      shape.set(0, stack->shape.dim(0));
      *stack++ = {.dtype = slice.dtype, .shape = shape};
    }
  };
  names = out_.add_with_graphs("Loop", names, outputs.size(), {{"body", write_body}});
  outputs = declared(names, outputs);

  if (!counts_iterations) {
    const auto at_least_zero = [](const Tensors& x) { return Tensors{maximum(x[0], 0)}; };
    outputs.insert(outputs.begin(), write_formula({inputs[FlatTrace::kCount]}, at_least_zero)[0]);
  }
  const auto reversed = [](const Tensors& x) { return Tensors{reverse(x[0], 0)}; };
  for (size_t i = 1 + step.num_carries; step.reverse && i < outputs.size(); ++i) {
    outputs[i] = write_formula({outputs[i]}, reversed)[0];
  }
  return outputs;
}

// ONNX stacks only outputs of one shape. If theirs may differ, the loop first runs once just to find the largest.
Values Translator::write_loop(Frame& frame, const Step& step) {
  const auto may_differ = [&](size_t i, const Value& x) { return step.is_padded[i] && !x.shape.is_fully_defined(); };
  const Values slices = frame.specs(step.blocks[0].results);
  bool any_may_differ = false;
  for (size_t i = 0; i < step.is_padded.size(); ++i) any_may_differ |= may_differ(i, slices[1 + step.num_carries + i]);
  if (!any_may_differ) return write_pass(frame, step, [](size_t, const Value& output) { return output; });

  const bool was_in_repeated_loop = std::exchange(is_in_repeated_loop_, true);
  const auto dims_of = [](const Tensors& x) { return Tensors{shape(x[0], int64)}; };
  const Values dims = write_pass(frame, step, [&](size_t, const Value& x) { return write_formula({x}, dims_of)[0]; });
  const auto largest = [](const Tensors& x) { return Tensors{reduce_max(x[0], 0)}; };
  Values widest;
  for (size_t i = 1 + step.num_carries; i < dims.size(); ++i) widest.push_back(write_formula({dims[i]}, largest)[0]);

  const auto padded = [](const Tensors& x) {
    return Tensors{pad(x[0], stack({zeros_like(x[1]), x[1] - shape(x[0], int64)}, 1))};
  };
  Values outputs = write_pass(frame, step, [&](size_t i, const Value& output) {
    return may_differ(i, output) ? write_formula({output, widest[i]}, padded)[0] : output;
  });
  is_in_repeated_loop_ = was_in_repeated_loop;
  return outputs;
}

}  // namespace tapeflow::onnx::save
