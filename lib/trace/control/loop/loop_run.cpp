// Choosing how a Loop runs: as a small program or on bound memory if its shapes allow that, and otherwise on whole
// tensors.
#include <algorithm>
#include <chrono>
#include <cstring>
#include <optional>

#include "lib/dispatch/context.hpp"
#include "lib/dispatch/observer.hpp"
#include "lib/ops/support/extents.hpp"
#include "lib/plan/loop_body.hpp"
#include "lib/plan/lower.hpp"
#include "lib/trace/control/loop/bound_loop.hpp"
#include "lib/trace/control/loop/inline_loop.hpp"
#include "lib/trace/control/loop/tensor_loop.hpp"

namespace tapeflow {
namespace {

// The stacks of a loop with a condition start with room for this many iterations, and then double.
constexpr int64_t kFirstCapacity = 16;

Shape stack_shape(int64_t length, const Shape& slice) { return joined({Shape{length}, slice}); }

FunctionPointer part_of(const GraphFunction& body, const Flags& fetches) {
  GraphCut cut = body.cut();
  cut.fetches = selected(cut.fetches, fetches);
  return body.with_cut(std::move(cut));
}

/// What the body is fed in every iteration, as the values of a Program. Captures that are constants stay so.
Tensors body_feeds(const Loop& loop, const Tensors& inputs, const Flags& needed) {
  Tensors feeds;
  for (size_t feed = 0; feed < loop.form().body->num_inputs(); ++feed) {
    const Tensor& input = inputs[Loop::input_of_feed(feed)];
    if (feed >= loop.first_capture() || !needed[Loop::input_of_feed(feed)]) {
      feeds.push_back(input);
    } else {
      feeds.push_back(program_value(input.dtype(), sub_shape(input.shape(), feed < loop.form().num_carries ? 0 : 1)));
    }
  }
  return feeds;
}

/// Returns nothing if the function is invalid for these feeds. That is an error only in a run that reaches it.
std::optional<Program> try_lower(const GraphFunction& function, const Tensors& feeds, const BackendPointer& backend) {
  try {
    return lower_with_constants(function.graph(), function.cut(), feeds, backend);
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// The length of the needed sequences. Throws if they differ, since the runners trust it.
std::optional<int64_t> length_of_sequences(const Loop& loop, const Tensors& inputs, const Flags& needed) {
  std::optional<int64_t> length;
  for (size_t feed = loop.form().num_carries; feed < loop.first_capture(); ++feed) {
    if (!needed[Loop::input_of_feed(feed)]) continue;
    const int64_t next = inputs[Loop::input_of_feed(feed)].shape()[0];
    if (length && *length != next) {
      fail("{}: the sequences have the lengths {} and {}", loop.form().caller, *length, next);
    }
    length = next;
  }
  return length;
}

void check_count(const Loop& loop, int64_t count, std::optional<int64_t> length) {
  if (length) check_count_of_slices(loop.form().caller, count, *length);
}

/// Describes a loop without a condition to the passes.
LoopBody loop_body_of(const Loop& loop, const Flags& used_outputs, Program lowered, int64_t iterations) {
  LoopBody body{.program = std::move(lowered), .iterations = iterations};
  const size_t num_carries = loop.form().num_carries;
  for (size_t feed = 0; feed < body.program.arguments.size(); ++feed) {
    const bool is_sequence = feed >= num_carries && feed < loop.first_capture();
    body.arguments.push_back({.position = Loop::input_of_feed(feed), .is_stacked = is_sequence});
  }

  const Flags fetches = loop.needed_fetches(used_outputs);
  int next_output = used_outputs[Loop::kIterationsOutput] ? 1 : 0;
  for (size_t fetch = 0; fetch < fetches.size(); ++fetch) {
    if (!fetches[fetch]) continue;
    LoopBody::Port& result = body.results.emplace_back();
    if (used_outputs[Loop::output_of_fetch(fetch)]) result.position = next_output++;
    result.is_stacked = fetch >= num_carries;
    if (!result.is_stacked) result.carried_to = static_cast<int>(fetch);
  }

  body.kernel_for = [&loop, owner = loop.shared_from_this(), used_outputs](Program other) -> Kernel {
    const auto bound = std::make_shared<const BoundLoop>(loop, used_outputs, std::move(other), std::nullopt);
    return [owner, bound](Buffers buffers) { bound->run(buffers); };
  };
  return body;
}

}  // namespace

/// A Loop that is prepared for its used outputs, and for the shapes of its carries, slices and captures. It serves any
/// number of iterations, unless it is given the number of `slices`.
class LoopRunner {
 public:
  LoopRunner(const Loop& loop, const Tensors& inputs, const Flags& used_outputs, const BackendPointer& backend,
             std::optional<int64_t> slices)
      : loop_(loop),
        used_outputs_(used_outputs),
        general_{.loop = loop,
                 .needed_inputs = loop.needed_inputs(used_outputs),
                 .fetches = loop.needed_fetches(used_outputs),
                 .body = {},
                 .condition = {},
                 .fetch_specs = loop.form().body->result_specs()} {
    const LoopForm& form = loop.form();
    const FunctionPointer body = part_of(*form.body, general_.fetches);
    general_.body = [body](const Tensors& feeds) { return body->run(feeds); };
    if (form.condition) general_.condition = [&form](const Tensors& feeds) { return form.condition->run(feeds); };

    const Tensors feeds = body_feeds(loop, inputs, general_.needed_inputs);
    std::optional<Program> lowered = try_lower(*body, feeds, backend);
    const bool keeps_shapes = lowered && keeps_shapes_of_carries(*lowered, feeds);
    carries_are_steady_ = keeps_shapes || !form.carries_change_shape;
    if (lowered && carries_are_steady_) note_shapes_of_outputs(*lowered);
    if (keeps_shapes) choose_fast_path(inputs, feeds, std::move(*lowered), slices);
  }

  /// The specs of the used outputs, for a loop of that length.
  std::vector<TensorSpec> output_specs(const Tensors& inputs, int64_t length) const {
    std::vector<TensorSpec> specs = loop_.output_specs();
    for (size_t fetch = 0; fetch < general_.fetches.size(); ++fetch) {
      Shape& shape = specs[Loop::output_of_fetch(fetch)].shape;
      if (fetch >= loop_.form().num_carries) {
        shape = stack_shape(length, general_.fetch_specs[fetch].shape);
      } else if (carries_are_steady_) {
        shape = inputs[Loop::input_of_feed(fetch)].shape();
      }
    }
    return selected(specs, used_outputs_);
  }

  /// Null unless the loop is a small program.
  const std::shared_ptr<const InlineCode>& code() const { return code_; }
  bool is_bound() const { return bound_.has_value(); }

  /// Makes the kernel of a small program. Call it before `run`, with the inputs and backend that the constructor got.
  void prepare_to_run(const Tensors& inputs, const BackendPointer& backend) {
    if (code_ == nullptr || backend->exports()) return;
    Program program{.backend = backend};
    Step step{.label = "Loop", .inline_code = code_};
    for (const Tensor& input : inputs) step.inputs.push_back(program.add_constant(input));
    for (const auto& [dtype, shape] : output_specs(inputs, /*length=*/0)) {
      step.outputs.push_back(program.add_value(dtype, shape));
    }
    small_kernel_ = program.kernel_of(step);
  }

  /// Runs a bound loop whose outputs have all been allocated.
  void run_kernel(Buffers buffers) const { bound_->run(buffers); }

  /// The body of a bound loop as it was lowered. It can be taken once.
  Program take_body() { return std::move(lowered_body_); }

  Tensors run(const Tensors& inputs) const {
    const auto count = inputs[Loop::kCountInput].item<int64_t>();
    check_count(loop_, count, length_of_sequences(loop_, inputs, general_.needed_inputs));
    if (small_kernel_) return run_small(inputs, count);
    return bound_ ? run_bound(inputs, count) : general_.run(inputs, used_outputs_);
  }

 private:
  int num_used() const { return static_cast<int>(std::count(used_outputs_.begin(), used_outputs_.end(), true)); }
  /// The position of the first stack among the used outputs.
  int first_stack() const {
    const auto end_of_carries = used_outputs_.begin() + Loop::output_of_fetch(loop_.form().num_carries);
    return static_cast<int>(std::count(used_outputs_.begin(), end_of_carries, true));
  }

  bool keeps_shapes_of_carries(const Program& body, const Tensors& feeds) const {
    const std::vector<ValueId> results = spread(body.results, general_.fetches);
    for (size_t carry = 0; carry < loop_.form().num_carries; ++carry) {
      if (general_.fetches[carry] && body.shape(results[carry]) != feeds[carry].shape()) return false;
    }
    return true;
  }

  void note_shapes_of_outputs(const Program& body) {
    const std::vector<ValueId> results = spread(body.results, general_.fetches);
    for (size_t fetch = 0; fetch < results.size(); ++fetch) {
      Shape& shape = general_.fetch_specs[fetch].shape;
      if (general_.fetches[fetch]) shape = merge_shapes(shape, body.shape(results[fetch]));
    }
  }

  void choose_fast_path(const Tensors& inputs, const Tensors& feeds, Program body, std::optional<int64_t> slices) {
    const LoopForm& form = loop_.form();
    std::optional<Program> condition;
    if (form.condition != nullptr) {
      const Tensors carries(feeds.data(), feeds.data() + form.num_carries);
      const auto captures = std::span(inputs).subspan(loop_.input_of_condition_feed(form.num_carries));
      condition = try_lower(*form.condition, joined(carries, captures), body.backend);
      if (!condition || condition->size(condition->results[0]) != 1) return;
    }

    const bool has_growing_stacks = condition && first_stack() < num_used();
    if (!has_growing_stacks) code_ = inline_loop(loop_, used_outputs_, body, condition, slices);
    if (code_ == nullptr && BoundPlan::can_bind(body) && (!condition || BoundPlan::can_bind(*condition))) {
      lowered_body_ = body;
      bound_.emplace(loop_, used_outputs_, std::move(body), std::move(condition));
    }
  }

  Tensors allocate_outputs(const Tensors& inputs, int64_t length) const {
    Tensors outputs;
    for (const auto& [dtype, shape] : output_specs(inputs, length)) outputs.push_back(allocate_tensor(dtype, shape));
    return outputs;
  }

  static pool::Vector<void*> addresses_of(const Tensors& inputs, const Tensors& outputs) {
    pool::Vector<void*> addresses;
    for (const Tensor& tensor : joined(inputs, outputs)) addresses.push_back(impl(tensor).data);
    return addresses;
  }

  Tensors run_small(const Tensors& inputs, int64_t count) const {
    Tensors outputs = allocate_outputs(inputs, std::max<int64_t>(count, 0));
    const pool::Vector<void*> buffers = addresses_of(inputs, outputs);
    const Buffers addresses(buffers.data(), buffers.data() + inputs.size());
    if (this_context.observer == nullptr) {
      (*small_kernel_)(addresses);
    } else {
      run_small_and_report(addresses, inputs, outputs);
    }
    return outputs;
  }

  void run_small_and_report(Buffers addresses, const Tensors& inputs, const Tensors& outputs) const {
    const auto start = std::chrono::steady_clock::now();
    (*small_kernel_)(addresses);
    const auto end = std::chrono::steady_clock::now();
    const std::vector<Input> reported_inputs(inputs.begin(), inputs.end());
    this_context.observer->ran({.op = "Loop",
                                .inputs = reported_inputs,
                                .outputs = outputs,
                                .attrs = {},
                                .backward = this_context.in_backward_pass,
                                .traced = true,
                                .start = start,
                                .end = end});
  }

  Tensors run_bound(const Tensors& inputs, int64_t count) const {
    const bool has_condition = loop_.form().condition != nullptr;
    BoundLoop::Stacks stacks{.capacity = has_condition ? 0 : std::max<int64_t>(count, 0)};
    Tensors outputs = allocate_outputs(inputs, stacks.capacity);
    const std::span stack_tensors = std::span(outputs).subspan(first_stack());
    for (const Tensor& stack : stack_tensors) stacks.starts.push_back(mutable_data<std::byte>(stack));
    if (has_condition) stacks.grow = [&](BoundLoop::Stacks& full) { grow(full, stack_tensors); };

    const pool::Vector<void*> buffers = addresses_of(inputs, outputs);
    const int64_t iterations = bound_->run(Buffers(buffers.data(), buffers.data() + inputs.size()), stacks);
    if (iterations == stacks.capacity) return outputs;

    for (Tensor& stack : stack_tensors) {
      stack = copy_tensor(stack.dtype(), stack_shape(iterations, sub_shape(stack.shape(), 1)), impl(stack).data);
    }
    return outputs;
  }

  static void grow(BoundLoop::Stacks& stacks, std::span<Tensor> tensors) {
    stacks.capacity = std::max(kFirstCapacity, 2 * stacks.capacity);
    for (size_t i = 0; i < tensors.size(); ++i) {
      const TensorImpl& old = impl(tensors[i]);
      Tensor larger = allocate_tensor(old.dtype, stack_shape(stacks.capacity, sub_shape(old.shape, 1)));
      stacks.starts[i] = mutable_data<std::byte>(larger);
      if (old.size > 0) std::memcpy(stacks.starts[i], old.data, old.bytes());
      tensors[i] = std::move(larger);
    }
  }

  const Loop& loop_;
  Flags used_outputs_;
  TensorLoop general_;
  bool carries_are_steady_ = false;  // Whether they end with the shapes that they start with.
  std::shared_ptr<const InlineCode> code_;
  std::optional<Kernel> small_kernel_;
  std::optional<BoundLoop> bound_;
  Program lowered_body_;
};

Tensors Loop::run(const Tensors& inputs, const Flags& used_outputs) const {
  // The runner is cached, so it must not hold the values of this call, and must serve sequences of any length.
  Tensors values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Shape shape = inputs[i].shape();
    const bool is_sequence =
        std::cmp_greater_equal(i, input_of_feed(form_.num_carries)) && std::cmp_less(i, input_of_feed(first_capture()));
    if (is_sequence && shape.rank() > 0) shape.set(0, 0);
    values.push_back(program_value(inputs[i].dtype(), shape, impl(inputs[i]).role));
  }
  const auto make_runner = [&] {
    const BackendPointer backend = backend_for(form_.body->graph());
    auto runner = std::make_shared<LoopRunner>(*this, values, used_outputs, backend, /*slices=*/std::nullopt);
    runner->prepare_to_run(values, backend);
    backend->finish();
    return runner;
  };
  return runners_.find_or_add(plan_key(values, used_outputs), make_runner)->run(inputs);
}

Tensors Loop::run_op_by_op(const Tensors& inputs, const Flags& used_outputs) const {
  const Flags all_inputs(inputs.size(), true);
  check_count(*this, inputs[kCountInput].item<int64_t>(), length_of_sequences(*this, inputs, all_inputs));

  Flags fetches(used_outputs.begin() + output_of_fetch(0), used_outputs.end());
  std::fill_n(fetches.begin(), form_.num_carries, true);
  const FunctionPointer body = part_of(*form_.body, fetches);
  TensorLoop loop{.loop = *this,
                  .needed_inputs = all_inputs,
                  .fetches = fetches,
                  .body = [&](const Tensors& feeds) { return body->call(feeds); },
                  .condition = {},
                  .fetch_specs = form_.body->result_specs()};
  if (form_.condition) loop.condition = [&](const Tensors& feeds) { return form_.condition->call(feeds); };
  return loop.run(inputs, used_outputs);
}

PreparedControl Loop::prepare_for_shapes(const Tensors& inputs, const Flags& used_outputs,
                                         const BackendPointer& backend) const {
  const std::optional<int64_t> slices = length_of_sequences(*this, inputs, needed_inputs(used_outputs));
  const auto runner = std::make_shared<LoopRunner>(*this, inputs, used_outputs, backend, slices);
  const Tensor& count = inputs[kCountInput];
  const bool length_is_known = form_.condition == nullptr && !count.is_symbolic();
  const int64_t length = length_is_known ? std::max<int64_t>(count.item<int64_t>(), 0) : kUnknown;
  PreparedControl prepared{.outputs = runner->output_specs(inputs, length)};

  // A runner refers to its loop, so whatever holds the one must hold the other.
  const std::shared_ptr<const Control> owner = shared_from_this();
  const auto is_known = [](const TensorSpec& spec) { return spec.shape.is_fully_defined(); };
  const bool outputs_are_known = std::ranges::all_of(prepared.outputs, is_known);
  if (outputs_are_known && runner->code() != nullptr) {
    InlineCode code = *runner->code();
    code.write = [owner, write = code.write](scalars::Builder& builder, Arrays from, Arrays to) {
      write(builder, from, to);
    };
    prepared.code = std::make_shared<const InlineCode>(std::move(code));
    return prepared;
  }
  if (!outputs_are_known || !runner->is_bound()) {
    runner->prepare_to_run(inputs, backend);
    prepared.run = [owner, runner](const Tensors& actual_inputs) { return runner->run(actual_inputs); };
    return prepared;
  }

  prepared.kernel = std::make_shared<Kernel>([this, owner, runner, slices](Buffers buffers) {
    check_count(*this, *buffers.in<int64_t>(kCountInput), slices);
    runner->run_kernel(buffers);
  });
  // The kernels that the passes make do not check the count.
  if (length > 0 && slices.value_or(length) == length) {
    prepared.loop_body = std::make_shared<LoopBody>(loop_body_of(*this, used_outputs, runner->take_body(), length));
  }
  return prepared;
}

}  // namespace tapeflow
