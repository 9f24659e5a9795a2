#include "lib/trace/control/branch/inline_branch.hpp"

#include <optional>
#include <utility>

#include "lib/plan/scalar/inlined_body.hpp"
#include "lib/plan/scalar/step_trial.hpp"

namespace tapeflow {
namespace {

using scalars::Array;
using scalars::Builder;
using scalars::Scalars;

constexpr int kNotGiven = -1;

struct InlinedArm {
  InlinedBody body;
  std::vector<int> inputs;   // The op's input for each argument.
  std::vector<int> results;  // The arm's result for each used output, or kNotGiven.
};

struct BranchParts {
  std::vector<InlinedArm> arms;
  Flags is_in_registers;  // For each used output.
};

/// Writes the outputs that are in memory, and gives the elements of the others.
Scalars write_arm(Builder& builder, const BranchParts& parts, const InlinedArm& arm, Arrays inputs, Arrays outputs) {
  ProgramWriter writer(builder, arm.body.program());
  writer.set_arguments(picked(std::vector<Array*>(inputs.begin(), inputs.end()), arm.inputs));
  std::vector<Array*> homes(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (parts.is_in_registers[i]) continue;
    homes[i] = &builder.row_of(*outputs[i], 0, outputs[i]->size(), Array::Status::unwritten);
    if (arm.results[i] != kNotGiven) writer.suggest_home(arm.results[i], *homes[i]);
  }
  writer.write_steps();

  Scalars elements;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const bool is_given = arm.results[i] != kNotGiven;
    const scalars::Scalar zero = builder.constant(0, outputs[i]->dtype());
    if (parts.is_in_registers[i]) {
      for (int64_t k = 0; k < outputs[i]->size(); ++k) {
        elements.push_back(is_given ? writer.result(arm.results[i]).at(k) : zero);
      }
    } else if (is_given) {
      writer.deliver(arm.results[i], *homes[i]);
      homes[i]->address();
    } else {
      builder.fill(*homes[i], zero);
    }
  }
  return elements;
}

void write_branch(Builder& builder, const BranchParts& parts, Arrays inputs, Arrays outputs) {
  const auto first_arm = [&] { return write_arm(builder, parts, parts.arms.front(), inputs, outputs); };
  const auto second_arm = [&] { return write_arm(builder, parts, parts.arms.back(), inputs, outputs); };
  const Scalars elements =
      parts.arms.size() == 1 ? first_arm() : builder.branch(inputs[0]->at(0), first_arm, second_arm);

  auto next = elements.begin();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!parts.is_in_registers[i]) continue;
    for (int64_t k = 0; k < outputs[i]->size(); ++k) outputs[i]->set(k, *next++);
  }
}

}  // namespace

std::shared_ptr<const InlineCode> inline_branch(const std::vector<LoweredArm>& arms, const Flags& used_outputs,
                                                const std::vector<TensorSpec>& specs) {
  const auto parts = std::make_shared<BranchParts>();
  bool may_fail = false;
  for (const auto& [arm, program] : arms) {
    std::optional<InlinedBody> body = InlinedBody::of(program);
    if (!body) return nullptr;
    may_fail = may_fail || body->may_fail();

    std::vector<int> results(specs.size(), kNotGiven);
    const std::vector<int> given = used_outputs_of(*arm, used_outputs);
    for (int result = 0; result < std::ssize(given); ++result) results[given[result]] = result;
    parts->arms.push_back(
        {.body = std::move(*body), .inputs = arm->inputs, .results = selected(results, used_outputs)});
  }
  for (const TensorSpec& spec : selected(specs, used_outputs)) {
    parts->is_in_registers.push_back(stays_in_registers(*arms[0].program.backend, spec.shape));
  }

  const auto write = [parts](Builder& builder, Arrays inputs, Arrays outputs) {
    write_branch(builder, *parts, inputs, outputs);
  };
  return std::make_shared<InlineCode>(InlineCode{.write = write, .may_fail = may_fail});
}

}  // namespace tapeflow
