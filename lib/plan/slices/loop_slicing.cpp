#include "lib/plan/slices/loop_slicing.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <numeric>

#include "lib/plan/loop_body.hpp"
#include "lib/plan/passes/passes.hpp"

namespace tapeflow {
namespace {

bool has_equal_elements(const Tensor& constant) {
  const TensorImpl& head = impl(constant);
  const auto* bytes = static_cast<const std::byte*>(head.data);
  const size_t item_bytes = size_of(head.dtype);
  return head.bytes() <= item_bytes || std::memcmp(bytes, bytes + item_bytes, head.bytes() - item_bytes) == 0;
}

/// Propagates the sliced axis of one step through a loop's body: forwards, backwards, and from each carry to its next
/// value. A region can postpone a step that cannot be sliced, but a loop cannot, so one such step rules out the whole
/// loop.
class BodySlicer {
 public:
  explicit BodySlicer(const LoopBody& loop)
      : body_{.program = simplified(loop.program)},
        program_(body_.program),
        steps_touching_(program_.values.size()),
        carry_partners_(program_.values.size()) {
    body_.axes.assign(program_.values.size(), kUndecided);
    body_.steps.resize(program_.steps.size());
    for (size_t position = 0; position < program_.steps.size(); ++position) {
      for (const ValueId input : program_.steps[position].inputs) steps_touching_[input].push_back(position);
      for (const ValueId output : program_.steps[position].outputs) steps_touching_[output].push_back(position);
    }
    for (size_t result = 0; result < loop.results.size(); ++result) {
      const std::optional<int> argument = loop.results[result].carried_to;
      if (!argument) continue;
      carry_partners_[program_.results[result]].push_back(program_.arguments[*argument]);
      carry_partners_[program_.arguments[*argument]].push_back(program_.results[result]);
    }
  }

  std::optional<SlicedProgram> run() && {
    if (!start()) return std::nullopt;
    while (!pending_.empty()) {
      const size_t position = pending_.front();
      pending_.pop_front();
      const bool is_decided = !body_.steps[position].way.outputs.empty();
      if (!is_decided && !follow(position)) return std::nullopt;
    }
    std::ranges::replace(body_.axes, kUndecided, Slicing::kWhole);
    return std::move(body_);
  }

 private:
  static constexpr int kUndecided = -100;

  bool start() {
    for (size_t position = 0; position < program_.steps.size(); ++position) {
      const Step& step = program_.steps[position];
      const std::optional<StepSlicing> leading = leading_slicing(program_, step, slicings_of(program_, step));
      if (leading) return take(position, *leading);
    }
    return false;
  }

  bool follow(size_t position) {
    const Step& step = program_.steps[position];
    for (const StepSlicing& slicing : slicings_of(program_, step)) {
      const bool fits = agree(step.inputs, slicing.way.inputs) && agree(step.outputs, slicing.way.outputs);
      if (fits) return take(position, slicing);
    }
    return false;
  }

  bool agree(std::span<const ValueId> values, std::span<const int> axes) const {
    return std::ranges::equal(values, axes, [&](ValueId value, int axis) {
      return body_.axes[value] == kUndecided || body_.axes[value] == axis || axis == Slicing::kOutputShape;
    });
  }

  bool take(size_t position, const StepSlicing& slicing) {
    // A body does not know the position of its slice in the batch.
    if (slicing.way.op_at_position != nullptr) return false;
    body_.steps[position] = slicing;
    const Step& step = program_.steps[position];
    return decide_all(step.inputs, slicing.way.inputs) && decide_all(step.outputs, slicing.way.outputs);
  }

  bool decide_all(std::span<const ValueId> values, std::span<const int> axes) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (axes[i] != Slicing::kOutputShape && !decide(values[i], axes[i])) return false;
    }
    return true;
  }

  bool decide(ValueId value, int axis) {
    if (body_.axes[value] != kUndecided) return body_.axes[value] == axis;
    body_.axes[value] = axis;
    if (axis != Slicing::kWhole) {
      // All slices run one program, so they must have the same part of a constant.
      if (program_.is_constant(value) && !(is_cut(axis) && has_equal_elements(program_.values[value]))) return false;
      // A cut axis determines how the neighbouring steps are sliced. A sum may be over any axis, so the neighbours of
      // sums are decided last.
      const std::vector<size_t>& steps = steps_touching_[value];
      pending_.insert(is_cut(axis) ? pending_.begin() : pending_.end(), steps.begin(), steps.end());
    }
    return std::ranges::all_of(carry_partners_[value], [&](ValueId partner) { return decide(partner, axis); });
  }

  SlicedProgram body_;
  const Program& program_;
  std::vector<std::vector<size_t>> steps_touching_;   // For each value, the positions of its producer and its users.
  std::vector<std::vector<ValueId>> carry_partners_;  // For each value, what it is in the next or previous iteration.
  std::deque<size_t> pending_;                        // Steps that touch a value which is not whole.
};

/// Writes the axes of a body's arguments or results to those of the step's inputs or outputs.
void connect(const SlicedProgram& body, std::span<const ValueId> values, std::span<const LoopBody::Port> ports,
             std::vector<int>& axes_of_step) {
  for (size_t i = 0; i < ports.size(); ++i) {
    const LoopBody::Port& port = ports[i];
    const int axis = body.axes[values[i]];
    if (port.position) axes_of_step[*port.position] = is_cut(axis) && port.is_stacked ? axis + 1 : axis;
  }
}

}  // namespace

std::vector<StepSlicing> slicings_of_loop(const Step& loop) {
  std::optional<SlicedProgram> body = BodySlicer(*loop.loop_body).run();
  if (!body) return {};

  StepSlicing slicing{.way = {.inputs = std::vector(loop.inputs.size(), Slicing::kWhole),
                              .outputs = std::vector(loop.outputs.size(), Slicing::kWhole)}};
  connect(*body, body->program.arguments, loop.loop_body->arguments, slicing.way.inputs);
  connect(*body, body->program.results, loop.loop_body->results, slicing.way.outputs);
  for (const StepSlicing& step : body->steps) {
    slicing.multiply_adds += step.multiply_adds * static_cast<double>(loop.loop_body->iterations);
    slicing.most_units = std::gcd(slicing.most_units, step.most_units);
  }
  if (slicing.most_units < 2) return {};

  slicing.loop_body = std::make_shared<SlicedProgram>(std::move(*body));
  return {slicing};
}

}  // namespace tapeflow
