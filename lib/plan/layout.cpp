#include "lib/plan/layout.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "lib/core/pool.hpp"
#include "lib/dispatch/op_access.hpp"

namespace tapeflow {
namespace {

using Place = Layout::Place;

/// Hands out offsets by best fit, and joins freed neighbours.
class OffsetAllocator {
 public:
  size_t end() const { return end_; }

  size_t allocate(size_t bytes) {
    auto fit = by_size_.lower_bound({bytes, 0});
    if (fit == by_size_.end()) {
      const bool last_is_free = !by_offset_.empty() && by_offset_.rbegin()->first + by_offset_.rbegin()->second == end_;
      const size_t offset = last_is_free ? by_offset_.rbegin()->first : end_;
      if (last_is_free) remove(offset);
      end_ = offset + bytes;
      return offset;
    }
    const auto [size, offset] = *fit;
    remove(offset);
    if (size > bytes) insert(offset + bytes, size - bytes);
    return offset;
  }

  void release(size_t offset, size_t bytes) {
    if (by_offset_.contains(offset + bytes)) bytes += remove(offset + bytes);
    const auto next = by_offset_.lower_bound(offset);
    if (next != by_offset_.begin() && std::prev(next)->first + std::prev(next)->second == offset) {
      offset = std::prev(next)->first;
      bytes += remove(offset);
    }
    insert(offset, bytes);
  }

 private:
  void insert(size_t offset, size_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }
  size_t remove(size_t offset) {
    const size_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<size_t, size_t> by_offset_;
  std::set<std::pair<size_t, size_t>> by_size_;
  size_t end_ = 0;
};

class Planner {
 public:
  explicit Planner(const Program& program)
      : program_(program), owner_(program.values.size()), last_use_(DataFlow(program).last_user) {
    layout_.places.resize(program.values.size());
    layout_.is_tensor = find_tensors(program);
    std::iota(owner_.begin(), owner_.end(), 0);
    for (size_t value = 0; value < program.values.size(); ++value) {
      const Tensor& tensor = program.values[value];
      if (tensor.defined()) layout_.places[value].offset = reinterpret_cast<uintptr_t>(impl(tensor).data);
    }
    for (const Step& step : program.steps) {
      if (!is_free_alias(step)) continue;
      const ValueId owner = owner_[step.outputs[0]] = owner_[step.inputs[0]];
      last_use_[owner] = std::max(last_use_[owner], last_use_[step.outputs[0]]);
    }
  }

  Layout run() {
    for (const ValueId argument : program_.arguments) box(argument);
    for (position_ = 0; position_ < std::ssize(program_.steps); ++position_) {
      const Step& step = program_.steps[position_];
      for (int i = 0; i < std::ssize(step.outputs); ++i) place_output(step, i);
      for (const ValueId input : step.inputs) free_if_dead(owner_[input]);
      for (const ValueId output : step.outputs) free_if_dead(owner_[output]);
    }
    layout_.arena_bytes = arena_.end();
    return std::move(layout_);
  }

 private:
  static constexpr int kGone = INT32_MAX;

  bool is_free_alias(const Step& step) const {
    return step.kind == Step::Kind::alias && layout_.is_tensor[step.outputs[0]] == 0;
  }

  // One line more than it needs, so that equal buffers do not lie a power of two apart and share cache sets.
  size_t room_for(ValueId value) const {
    return (impl(program_.values[value]).bytes() + 2 * pool::kAlignment - 1) / pool::kAlignment * pool::kAlignment;
  }

  void box(ValueId value) { layout_.places[value] = {.kind = Place::Kind::box, .box = layout_.boxes++}; }

  void place_output(const Step& step, int output) {
    const ValueId value = step.outputs[output];
    if (is_free_alias(step)) {
      layout_.places[value] = layout_.places[step.inputs[0]];
      layout_.places[value].offset += step.offset;
    } else if (layout_.is_tensor[value] != 0) {
      box(value);
    } else if (const ValueId dying = input_to_overwrite(step, output); dying >= 0) {
      layout_.places[value] = layout_.places[dying];
      last_use_[dying] = kGone;
    } else {
      layout_.places[value] = {.kind = Place::Kind::arena, .offset = arena_.allocate(room_for(value))};
    }
  }

  ValueId input_to_overwrite(const Step& step, int output) const {
    const ValueId value = step.outputs[output];
    const auto allowed = [&](int input) {
      if (step.fused == nullptr)
        return is_elementwise(*step.op) && program_.size(step.inputs[input]) == program_.size(value);
      return std::count(step.in_place.begin(), step.in_place.end(), std::pair(output, input)) > 0;
    };
    for (int input = 0; input < std::ssize(step.inputs); ++input) {
      const ValueId owner = owner_[step.inputs[input]];
      if (!allowed(input) || layout_.places[owner].kind != Place::Kind::arena || last_use_[owner] != position_)
        continue;
      // The same memory may also arrive at another input, which the kernel reads in its own way.
      bool all_allowed = program_.dtype(owner) == program_.dtype(value) && program_.size(owner) == program_.size(value);
      for (int other = 0; other < std::ssize(step.inputs); ++other) {
        all_allowed = all_allowed && (owner_[step.inputs[other]] != owner || allowed(other));
      }
      if (all_allowed) return owner;
    }
    return -1;
  }

  void free_if_dead(ValueId value) {
    if (last_use_[value] > position_) return;
    last_use_[value] = kGone;
    const Place& place = layout_.places[value];
    if (place.kind == Place::Kind::arena) arena_.release(place.offset, room_for(value));
    if (place.kind == Place::Kind::box) layout_.frees.emplace_back(position_, place.box);
  }

  const Program& program_;
  std::vector<ValueId> owner_;  // The value whose memory an alias shares.
  std::vector<int> last_use_;
  OffsetAllocator arena_;
  Layout layout_;
  int position_ = 0;
};

}  // namespace

std::vector<char> find_tensors(const Program& program) {
  std::vector<char> is_tensor(program.values.size());
  const auto mark = [&](const std::vector<ValueId>& values) {
    for (const ValueId value : values) is_tensor[value] = 1;
  };
  mark(program.arguments);
  mark(program.results);
  for (auto step = program.steps.rbegin(); step != program.steps.rend(); ++step) {
    if (step->kind == Step::Kind::alias && is_tensor[step->outputs[0]] != 0) is_tensor[step->inputs[0]] = 1;
    if (step->kind != Step::Kind::tensors) continue;
    mark(step->inputs);
    mark(step->outputs);
  }
  return is_tensor;
}

Layout lay_out(const Program& program) { return Planner(program).run(); }

}  // namespace tapeflow
