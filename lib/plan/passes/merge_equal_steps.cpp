// Common subexpression elimination: steps with the same op, attributes and inputs are computed once.
#include <string>
#include <unordered_map>

#include "lib/dispatch/hash.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/rewriter.hpp"

namespace tapeflow {
namespace {

// Constants up to this size are merged by value. That covers literals and axes, which are made anew for every use.
constexpr int64_t kMostComparedElements = 16;

template <class T>
void append_bytes(std::string& key, const T* items, size_t count = 1) {
  key.append(reinterpret_cast<const char*>(items), count * sizeof(T));
}

class StepMerger {
 public:
  explicit StepMerger(Program& program) : program_(program), rewriter_(program) {}

  void run() {
    merge_small_constants();
    rewriter_.run([&](Step& step) {
      if (step.changes_state()) ++state_changes_;
      if (step.changes_state() || step.outputs.empty()) {
        rewriter_.emit(std::move(step));
      } else {
        merge_or_emit(std::move(step));
      }
    });
  }

 private:
  void merge_small_constants() {
    std::unordered_map<std::string, ValueId> first_with_key;
    for (ValueId value = 0; value < std::ssize(program_.values); ++value) {
      if (!program_.values[value].defined() || !program_.is_constant(value)) continue;
      const TensorImpl& tensor = impl(program_.values[value]);
      if (tensor.role != Role::value || tensor.size == 0 || tensor.size > kMostComparedElements) continue;

      std::string key{static_cast<char>(tensor.dtype), static_cast<char>(tensor.shape.rank())};
      append_bytes(key, tensor.shape.begin(), tensor.shape.rank());
      append_bytes(key, static_cast<const char*>(tensor.data), tensor.bytes());
      const auto entry = first_with_key.emplace(std::move(key), value).first;
      rewriter_.replace(value, entry->second);
    }
  }

  /// Steps with the same key are equal if their attributes are, of which the key has only the hashes.
  std::string key_of(const Step& step) const {
    std::string key;
    append_bytes(key, &step.op);
    append_bytes(key, step.inputs.data(), step.inputs.size());
    for (const Attr& attr : step.attrs) {
      const uint64_t hash = hash_of(attr);
      append_bytes(key, &hash);
    }
    // Two reads of a variable are equal only if no state changed between them.
    if (step.has_effects) append_bytes(key, &state_changes_);
    // `simplify` drops the input that tells an alias its shape.
    if (step.kind == Step::Kind::alias) key += to_string(program_.shape(step.outputs[0]));
    return key;
  }

  void merge_or_emit(Step step) {
    std::vector<size_t>& candidates = positions_by_key_[key_of(step)];
    for (const size_t position : candidates) {
      const Step& earlier = program_.steps[position];
      if (earlier.attrs != step.attrs) continue;
      for (size_t i = 0; i < step.outputs.size(); ++i) rewriter_.replace(step.outputs[i], earlier.outputs[i]);
      return;
    }
    candidates.push_back(program_.steps.size());
    rewriter_.emit(std::move(step));
  }

  Program& program_;
  Rewriter rewriter_;
  std::unordered_map<std::string, std::vector<size_t>> positions_by_key_;  // Of the steps that were emitted.
  int state_changes_ = 0;                                                  // Among the steps so far.
};

}  // namespace

void merge_equal_steps(Program& program) { StepMerger(program).run(); }

}  // namespace tapeflow
