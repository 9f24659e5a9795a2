#include "lib/plan/memory_layout.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "lib/core/pool.hpp"
#include "lib/dispatch/op_access.hpp"
#include "lib/plan/offset_allocator.hpp"

namespace tapeflow {
namespace {

using Place = MemoryLayout::Place;

/// Goes through the steps in order, placing each one's outputs and then releasing the values that are dead after it.
class LayoutBuilder {
 public:
  explicit LayoutBuilder(const Program& program)
      : program_(program), owner_(program.values.size()), last_use_(ValueUses(program).last_user) {
    layout_.places.resize(program.values.size());
    layout_.is_boxed = find_boxed_values(program);
  }

  MemoryLayout build() {
    place_constants();
    find_owners();
    for (const ValueId argument : program_.arguments) place_in_new_box(argument);

    for (position_ = 0; position_ < std::ssize(program_.steps); ++position_) {
      const Step& step = program_.steps[position_];
      for (int i = 0; i < std::ssize(step.outputs); ++i) place_output(step, i);
      for (const ValueId input : step.inputs) release_if_dead(owner_[input]);
      for (const ValueId output : step.outputs) release_if_dead(owner_[output]);
    }
    layout_.arena_bytes = arena_.arena_bytes();
    return std::move(layout_);
  }

 private:
  // Stored in `last_use_` once a value's memory is released or taken over, so that it is not released a second time.
  static constexpr int kReleased = std::numeric_limits<int>::max();

  void place_constants() {
    for (size_t value = 0; value < program_.values.size(); ++value) {
      const Tensor& tensor = program_.values[value];
      if (tensor.defined()) layout_.places[value].offset = reinterpret_cast<uintptr_t>(impl(tensor).data);
    }
  }

  /// An alias whose output has no box is just another name for an address, and does nothing at run time.
  bool is_unboxed_alias(const Step& step) const {
    return step.kind == Step::Kind::alias && layout_.is_boxed[step.outputs[0]] == 0;
  }

  /// A value must stay alive until the last use of any of its aliases.
  void find_owners() {
    std::iota(owner_.begin(), owner_.end(), 0);
    for (const Step& step : program_.steps) {
      if (!is_unboxed_alias(step)) continue;
      const ValueId alias = step.outputs[0];
      const ValueId owner = owner_[step.inputs[0]];
      owner_[alias] = owner;
      last_use_[owner] = std::max(last_use_[owner], last_use_[alias]);
    }
  }

  /// A buffer gets one cache line more than it needs, so that buffers of equal size do not lie a power of two apart
  /// and compete for the same cache sets.
  size_t arena_bytes_for(ValueId value) const { return aligned_size(program_.bytes(value)) + pool::kAlignment; }

  void place_in_new_box(ValueId value) {
    layout_.places[value] = {.kind = Place::Kind::box, .box = layout_.num_boxes};
    ++layout_.num_boxes;
  }

  void place_output(const Step& step, int output) {
    const ValueId value = step.outputs[output];
    if (is_unboxed_alias(step)) {
      layout_.places[value] = layout_.places[step.inputs[0]];
      layout_.places[value].offset += step.alias_offset;
    } else if (layout_.is_boxed[value] != 0) {
      place_in_new_box(value);
    } else if (const ValueId overwritten = value_to_overwrite(step, output); overwritten != kNoValue) {
      layout_.places[value] = layout_.places[overwritten];
      last_use_[overwritten] = kReleased;
    } else {
      layout_.places[value] = {.kind = Place::Kind::arena, .offset = arena_.allocate(arena_bytes_for(value))};
    }
  }

  /// Whether the step's kernel stays correct if that output and that input are the same memory.
  bool works_in_place(const Step& step, int output, int input) const {
    if (step.fused_kernel != nullptr || step.inline_code != nullptr) {
      return std::ranges::count(step.in_place, Step::InPlacePair{.output = output, .input = input}) > 0;
    }
    return is_elementwise(*step.op) && program_.size(step.inputs[input]) == program_.size(step.outputs[output]);
  }

  bool can_overwrite(const Step& step, int output, ValueId owner) const {
    if (layout_.places[owner].kind != Place::Kind::arena || last_use_[owner] != position_) return false;
    const ValueId value = step.outputs[output];
    if (program_.dtype(owner) != program_.dtype(value) || program_.size(owner) != program_.size(value)) return false;

    // The same memory may arrive at several inputs, each of which the kernel reads in its own way.
    for (int input = 0; input < std::ssize(step.inputs); ++input) {
      if (owner_[step.inputs[input]] == owner && !works_in_place(step, output, input)) return false;
    }
    return true;
  }

  /// A value that dies at this step and whose memory the output can take over, or kNoValue.
  ValueId value_to_overwrite(const Step& step, int output) const {
    for (int input = 0; input < std::ssize(step.inputs); ++input) {
      const ValueId owner = owner_[step.inputs[input]];
      if (works_in_place(step, output, input) && can_overwrite(step, output, owner)) return owner;
    }
    return kNoValue;
  }

  void release_if_dead(ValueId value) {
    if (last_use_[value] > position_) return;
    last_use_[value] = kReleased;
    const Place& place = layout_.places[value];
    if (place.kind == Place::Kind::arena) arena_.release(place.offset, arena_bytes_for(value));
    if (place.kind == Place::Kind::box) layout_.dead_boxes.push_back({.after_step = position_, .box = place.box});
  }

  const Program& program_;
  std::vector<ValueId> owner_;  // For an unboxed alias, the value whose memory it shares. For any other value, itself.
  std::vector<int> last_use_;
  OffsetAllocator arena_;
  MemoryLayout layout_;
  int position_ = 0;  // Of the step that is being placed.
};

}  // namespace

std::vector<char> find_boxed_values(const Program& program) {
  std::vector<char> is_boxed(program.values.size());
  const auto mark = [&](const std::vector<ValueId>& values) {
    for (const ValueId value : values) is_boxed[value] = 1;
  };
  mark(program.arguments);
  mark(program.results);
  for (auto step = program.steps.rbegin(); step != program.steps.rend(); ++step) {
    if (step->kind == Step::Kind::tensors) {
      mark(step->inputs);
      mark(step->outputs);
    } else if (step->kind == Step::Kind::alias && is_boxed[step->outputs[0]] != 0) {
      is_boxed[step->inputs[0]] = 1;  // The output is a view, which needs a Tensor to look into.
    }
  }
  return is_boxed;
}

MemoryLayout lay_out(const Program& program) { return LayoutBuilder(program).build(); }

}  // namespace tapeflow
