// Computes once what is computed twice: the same op, with the same attributes, on the same values.
#include <algorithm>
#include <string>
#include <unordered_map>

#include "lib/dispatch/hash.hpp"
#include "lib/plan/passes/passes.hpp"
#include "lib/plan/passes/rewriter.hpp"

namespace tapeflow {
namespace {

// Literals and axes, which are made anew for every use.
constexpr int64_t kMostComparedElements = 16;

template <class T>
void append_bytes(std::string& key, const T* items, size_t count = 1) {
  key.append(reinterpret_cast<const char*>(items), count * sizeof(T));
}

void merge_small_constants(const Program& program, Rewriter& rewriter) {
  std::unordered_map<std::string, ValueId> seen;
  for (ValueId value = 0; value < std::ssize(program.values); ++value) {
    if (!program.values[value].defined() || !program.is_constant(value)) continue;
    const TensorImpl& tensor = impl(program.values[value]);
    if (tensor.role != Role::value || tensor.size == 0 || tensor.size > kMostComparedElements) continue;
    std::string key{static_cast<char>(tensor.dtype), static_cast<char>(tensor.shape.rank())};
    append_bytes(key, tensor.shape.begin(), tensor.shape.rank());
    append_bytes(key, static_cast<const char*>(tensor.data), tensor.bytes());
    rewriter.replace(value, seen.emplace(std::move(key), value).first->second);
  }
}

}  // namespace

void merge_equal_steps(Program& program) {
  Rewriter rewriter(program);
  merge_small_constants(program, rewriter);
  std::unordered_map<std::string, std::vector<size_t>> seen;
  int changes = 0;
  rewriter.run([&](Step& step) {
    changes += step.changes_state() ? 1 : 0;
    if (step.changes_state() || step.outputs.empty()) return rewriter.emit(std::move(step));
    std::string key;
    append_bytes(key, &step.op);
    append_bytes(key, step.inputs.data(), step.inputs.size());
    for (const Attr& attr : step.attrs) {
      const uint64_t hash = hash_of(attr);
      append_bytes(key, &hash);
    }
    if (step.has_effects) append_bytes(key, &changes);  // Two reads are equal if nothing was changed in between.
    if (step.kind == Step::Kind::alias) key += to_string(program.shape(step.outputs[0]));

    std::vector<size_t>& candidates = seen[std::move(key)];
    const auto equal = std::find_if(candidates.begin(), candidates.end(),
                                    [&](size_t position) { return program.steps[position].attrs == step.attrs; });
    if (equal == candidates.end()) {
      candidates.push_back(program.steps.size());
      return rewriter.emit(std::move(step));
    }
    for (size_t i = 0; i < step.outputs.size(); ++i)
      rewriter.replace(step.outputs[i], program.steps[*equal].outputs[i]);
  });
}

}  // namespace tapeflow
