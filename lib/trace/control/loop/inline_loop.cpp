#include "lib/trace/control/loop/inline_loop.hpp"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "lib/plan/scalar/inlined_body.hpp"

namespace tapeflow {
namespace {

using scalars::Array;
using scalars::Builder;
using scalars::Position;
using scalars::Scalar;
using scalars::Scalars;

/// All that the code of a loop depends on.
struct LoopParts {
  const Loop& loop;
  Flags used_outputs;
  InlinedBody body;
  std::optional<InlinedBody> condition;
  std::optional<int64_t> slices;
};

class LoopWriter {
 public:
  LoopWriter(const LoopParts& parts, Builder& builder, Arrays inputs, Arrays outputs)
      : parts_(parts),
        loop_(parts.loop),
        body_(parts.body.program()),
        builder_(builder),
        inputs_(inputs),
        outputs_(spread(std::vector<Array*>(outputs.begin(), outputs.end()), parts.used_outputs)),
        needed_inputs_(loop_.needed_inputs(parts.used_outputs)),
        count_(inputs[Loop::kCountInput]->at(0)) {}

  void write() {
    check_count();
    Scalars initial = {/*iterations=*/count_.like(0), /*half=*/count_.like(0)};
    start_carries(initial);
    prepare_arguments();
    for (Array* stack : stacks()) stack->address();

    const auto body = [&](const Position& iteration, const Scalars& carried) {
      return write_iteration(iteration, carried);
    };
    const Scalars last = builder_.loop(count_.like(0), count_, initial, body);

    if (Array* iterations = outputs_[Loop::kIterationsOutput]) iterations->set(0, last[kIterations]);
    const Position last_half = builder_.to_position(last[kHalf]);
    for (const Carry& carry : carries_) {
      if (Array* output = outputs_[Loop::output_of_fetch(carry.feed)]) {
        builder_.copy(current(carry, last, last_half), *output);
      }
    }
  }

 private:
  // The loop carries the number of iterations so far, which half of each carry in memory is current (0 or 1), and then
  // the elements of the carries that are in registers.
  enum { kIterations, kHalf };

  /// A carry in memory has room for two values. An iteration reads one half and writes the other.
  struct Carry {
    size_t feed;
    DType dtype;
    int64_t size;
    Array* halves = nullptr;    // Null if it is in registers.
    size_t first_register = 0;  // Among the numbers that the loop carries.
  };

  std::vector<Array*> stacks() const {
    std::vector<Array*> used(outputs_.begin() + Loop::output_of_fetch(loop_.form().num_carries), outputs_.end());
    std::erase(used, nullptr);
    return used;
  }

  void check_count() {
    if (!parts_.slices) return;
    const int64_t slices = *parts_.slices;
    const auto refuse = [caller = loop_.form().caller, slices](int64_t count, int64_t /*unused*/) {
      check_count_of_slices(caller, count, slices);
    };
    const Scalar agrees = maximum(count_, count_.like(0)) == builder_.constant(slices);
    builder_.check(agrees, builder_.to_position(count_), 0, refuse);
  }

  void start_carries(Scalars& in_registers) {
    for (size_t feed = 0; feed < loop_.form().num_carries; ++feed) {
      if (!needed_inputs_[Loop::input_of_feed(feed)]) continue;
      const ValueId argument = body_.arguments[feed];
      Carry carry{.feed = feed,
                  .dtype = body_.dtype(argument),
                  .size = body_.size(argument),
                  .first_register = in_registers.size()};
      Array& first = *inputs_[Loop::input_of_feed(feed)];
      if (parts_.body.suits_registers(argument)) {
        for (int64_t i = 0; i < carry.size; ++i) in_registers.push_back(first.at(i));
      } else {
        carry.halves = &builder_.new_array(carry.dtype, 2 * carry.size);
        builder_.copy(first, builder_.row_of(*carry.halves, 0, carry.size, Array::Status::changing));
      }
      carries_.push_back(carry);
    }
  }

  /// Fills in the arguments that never change: the captures and the hoisted values. Each iteration sets the others.
  void prepare_arguments() {
    const auto arguments_for = [&](const InlinedBody& function, size_t first_capture, Arrays captures) {
      std::vector<Array*> arguments(first_capture);
      arguments.insert(arguments.end(), captures.begin(), captures.end());
      const std::vector<Array*> hoisted = function.write_hoisted(builder_, arguments);
      arguments.insert(arguments.end(), hoisted.begin(), hoisted.end());
      return arguments;
    };
    const LoopForm& form = loop_.form();
    const size_t num_captures = form.body->num_inputs() - loop_.first_capture();
    body_arguments_ = arguments_for(parts_.body, loop_.first_capture(),
                                    inputs_.subspan(Loop::input_of_feed(loop_.first_capture()), num_captures));
    if (!parts_.condition) return;
    condition_arguments_ = arguments_for(*parts_.condition, form.num_carries,
                                         inputs_.subspan(loop_.input_of_condition_feed(form.num_carries)));
  }

  Array& current(const Carry& carry, const Scalars& carried, const Position& half) {
    if (carry.halves != nullptr) return builder_.row_of(*carry.halves, half, carry.size, Array::Status::complete);
    return builder_.array_of(carry.dtype, std::span(carried).subspan(carry.first_register, carry.size));
  }

  Scalars write_iteration(const Position& iteration, const Scalars& carried) {
    const Position half = Position::of(carried[kHalf].number());
    for (const Carry& carry : carries_) body_arguments_[carry.feed] = &current(carry, carried, half);
    if (parts_.condition) write_condition();

    const Position row = loop_.form().reverse ? last_row_ - iteration : iteration;
    for (size_t feed = loop_.form().num_carries; feed < loop_.first_capture(); ++feed) {
      if (!needed_inputs_[Loop::input_of_feed(feed)]) continue;
      const int64_t size = body_.size(body_.arguments[feed]);
      body_arguments_[feed] = &builder_.row_of(*inputs_[Loop::input_of_feed(feed)], row, size, Array::Status::complete);
    }

    const std::vector<Array*> homes = homes_of_results(row, 1 - half);
    ProgramWriter writer(builder_, body_);
    writer.set_arguments(body_arguments_);
    for (size_t result = 0; result < homes.size(); ++result) {
      if (homes[result] != nullptr) writer.suggest_home(result, *homes[result]);
    }
    writer.write_steps();

    Scalars next = {carried[kIterations] + 1, builder_.to_scalar(1 - half)};
    for (size_t result = 0; result < homes.size(); ++result) {
      if (homes[result] != nullptr) {
        writer.deliver(result, *homes[result]);
        homes[result]->address();
      } else {
        for (int64_t i = 0; i < carries_[result].size; ++i) next.push_back(writer.result(result).at(i));
      }
    }
    return next;
  }

  /// Where each result of the body goes, or null for a carry in registers.
  std::vector<Array*> homes_of_results(const Position& row, const Position& next_half) {
    std::vector<Array*> homes;
    const auto add_home = [&](Array* matrix, const Position& at) {
      const int64_t size = body_.size(body_.results[homes.size()]);
      homes.push_back(matrix == nullptr ? nullptr : &builder_.row_of(*matrix, at, size, Array::Status::unwritten));
    };
    for (const Carry& carry : carries_) add_home(carry.halves, next_half);
    for (Array* stack : stacks()) add_home(stack, row);
    return homes;
  }

  void write_condition() {
    std::copy_n(body_arguments_.begin(), loop_.form().num_carries, condition_arguments_.begin());
    ProgramWriter writer(builder_, parts_.condition->program());
    writer.set_arguments(condition_arguments_);
    writer.write_steps();
    builder_.exit_unless(writer.result(0).at(0));
  }

  const LoopParts& parts_;
  const Loop& loop_;
  const Program& body_;
  Builder& builder_;
  Arrays inputs_;
  std::vector<Array*> outputs_;  // Null where they are not used.
  Flags needed_inputs_;
  Scalar count_;
  Position last_row_ = builder_.to_position(count_) - 1;
  std::vector<Carry> carries_;  // Only the needed ones.
  std::vector<Array*> body_arguments_;
  std::vector<Array*> condition_arguments_;
};

}  // namespace

std::shared_ptr<const InlineCode> inline_loop(const Loop& loop, const Flags& used_outputs, Program body,
                                              std::optional<Program> condition, std::optional<int64_t> slices) {
  body.mark_invariant_from(loop.first_capture());
  std::optional<InlinedBody> inlined_body = InlinedBody::of(std::move(body));
  if (!inlined_body) return nullptr;

  std::optional<InlinedBody> inlined_condition;
  if (condition) {
    condition->mark_invariant_from(loop.form().num_carries);
    inlined_condition = InlinedBody::of(std::move(*condition));
    if (!inlined_condition) return nullptr;
  }

  // Hoisted steps run even if the loop does not.
  const bool surely_runs = loop.form().length > 0;
  if (!surely_runs && inlined_body->hoists_control_flow()) return nullptr;
  if (inlined_condition && inlined_condition->hoists_control_flow()) return nullptr;

  const bool may_fail = inlined_body->may_fail() || inlined_condition || slices;
  const auto parts = std::make_shared<const LoopParts>(
      LoopParts{loop, used_outputs, std::move(*inlined_body), std::move(inlined_condition), slices});
  const auto write = [parts](Builder& builder, Arrays inputs, Arrays outputs) {
    LoopWriter(*parts, builder, inputs, outputs).write();
  };
  return std::make_shared<InlineCode>(InlineCode{.write = write, .may_fail = may_fail});
}

}  // namespace tapeflow
