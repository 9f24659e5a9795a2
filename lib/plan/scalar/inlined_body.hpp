// The body of a loop or a branch, if all of it can be written into a small program.
#pragma once

#include <optional>
#include <vector>

#include "lib/plan/scalar/program_writer.hpp"
#include "lib/plan/scalar/step_trial.hpp"

namespace tapeflow {

class InlinedBody {
 public:
  /// Returns nothing if a step needs its kernel, or if kernels would be faster. The exporter takes any program whose
  /// results have known shapes.
  static std::optional<InlinedBody> of(Program lowered);

  /// Writes the steps that depend only on the `invariant_arguments`. The other arguments may be null. Returns the
  /// hoisted values, which are the last arguments of `program`.
  std::vector<scalars::Array*> write_hoisted(scalars::Builder& builder, Arrays arguments) const;

  /// The steps that are not hoisted. This program takes the arguments and then what `write_hoisted` gave.
  const Program& program() const { return program_; }
  /// Whether a loop should carry an argument in registers.
  bool suits_registers(ValueId argument) const;
  /// Whether `write_hoisted` writes a loop or a branch, which can take any time.
  bool hoists_control_flow() const;
  bool may_fail() const { return may_fail_; }

 private:
  Program hoisted_;
  Program program_;
  int64_t least_lanes_ = kLeastLanes;
  bool may_fail_ = false;
};

}  // namespace tapeflow
