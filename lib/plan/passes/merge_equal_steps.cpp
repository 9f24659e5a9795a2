// Common subexpression elimination: steps with the same op, attributes and inputs are computed once.
#include <bit>
#include <cstring>

#include "lib/dispatch/hash.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/rewriter.hpp"

namespace tapeflow {
namespace {

// Constants up to this size are merged by value. That covers literals and axes, which are made anew for every use.
constexpr int64_t kMostComparedElements = 16;

/// A hash set of indices with linear probing. Unlike std::unordered_set, it does not allocate for each entry.
class IndexSet {
 public:
  explicit IndexSet(size_t most_entries) : slots_(std::bit_ceil(2 * most_entries + 1)) {}

  /// Returns the index with that hash for which `is_equal` holds. If there is none, adds `index` and gives that.
  template <class IsEqual>
  int find_or_add(uint64_t hash, int index, const IsEqual& is_equal) {
    const size_t mask = slots_.size() - 1;
    size_t position = hash & mask;
    while (slots_[position].index != kEmpty) {
      const Slot& slot = slots_[position];
      if (slot.hash == hash && is_equal(slot.index)) return slot.index;
      position = (position + 1) & mask;
    }
    slots_[position] = {.hash = hash, .index = index};
    return index;
  }

 private:
  static constexpr int kEmpty = -1;

  struct Slot {
    uint64_t hash = 0;
    int index = kEmpty;
  };

  std::vector<Slot> slots_;
};

uint64_t hash_of_constant(const Tensor& constant) {
  const TensorImpl& head = impl(constant);
  if (head.size <= kMostComparedElements) return hash_of_values(constant);
  return hash_with(head.size, reinterpret_cast<uintptr_t>(head.data));
}

/// Larger constants are equal only if they are views of the same elements, as a folded SumToShape and its input are.
bool are_equal_constants(const TensorImpl& a, const TensorImpl& b) {
  if (a.dtype != b.dtype || a.shape != b.shape) return false;
  return a.data == b.data || (a.size <= kMostComparedElements && std::memcmp(a.data, b.data, a.bytes()) == 0);
}

class StepMerger {
 public:
  explicit StepMerger(Program& program) : program_(program), rewriter_(program), emitted_(program.steps.size()) {}

  void run() {
    merge_constants();
    rewriter_.run([&](Step& step) {
      if (step.changes_state()) last_state_change_ = static_cast<int>(program_.steps.size());
      if (step.changes_state() || step.outputs.empty()) {
        rewriter_.emit(std::move(step));
      } else {
        merge_or_emit(std::move(step));
      }
    });
  }

 private:
  void merge_constants() {
    IndexSet distinct(program_.values.size());
    for (ValueId value = 0; value < std::ssize(program_.values); ++value) {
      if (!program_.values[value].defined() || !program_.is_constant(value)) continue;
      const TensorImpl& tensor = impl(program_.values[value]);
      if (tensor.role != Role::value || tensor.size == 0) continue;

      const auto is_equal = [&](ValueId other) { return are_equal_constants(tensor, impl(program_.values[other])); };
      rewriter_.replace(value, distinct.find_or_add(hash_of_constant(program_.values[value]), value, is_equal));
    }
  }

  uint64_t hash_of_step(const Step& step) const {
    auto hash = static_cast<uint64_t>(reinterpret_cast<uintptr_t>(step.op));
    for (const ValueId input : step.inputs) hash = hash_with(hash, input);
    for (const Attr& attr : step.attrs) hash = hash_with(hash, hash_of(attr));
    if (step.has_effects) hash = hash_with(hash, last_state_change_);
    if (step.kind == Step::Kind::alias) {
      for (const int64_t extent : program_.shape(step.outputs[0])) hash = hash_with(hash, extent);
    }
    return hash;
  }

  bool repeats(const Step& step, int position) const {
    const Step& earlier = program_.steps[position];
    if (step.op != earlier.op || step.kind != earlier.kind) return false;
    if (step.inputs != earlier.inputs || step.attrs != earlier.attrs) return false;
    // Two reads of a variable are equal only if no state changed between them.
    if (step.has_effects && position < last_state_change_) return false;
    // `simplify` drops the input that tells an alias its shape.
    return step.kind != Step::Kind::alias || program_.shape(step.outputs[0]) == program_.shape(earlier.outputs[0]);
  }

  void merge_or_emit(Step&& step) {
    const auto next = static_cast<int>(program_.steps.size());
    const int first = emitted_.find_or_add(hash_of_step(step), next, [&](int other) { return repeats(step, other); });
    if (first == next) {
      rewriter_.emit(std::move(step));
      return;
    }
    const Step& earlier = program_.steps[first];
    for (size_t i = 0; i < step.outputs.size(); ++i) rewriter_.replace(step.outputs[i], earlier.outputs[i]);
  }

  Program& program_;
  Rewriter rewriter_;
  IndexSet emitted_;                 // The positions of the emitted steps that a later one may repeat.
  int last_state_change_ = kNoStep;  // Its position among the emitted steps.
};

}  // namespace

void merge_equal_steps(Program& program) { StepMerger(program).run(); }

}  // namespace tapeflow
