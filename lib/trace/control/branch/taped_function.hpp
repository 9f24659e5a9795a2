// Running a traced function under an eager tape as plans. The call is recorded as a Branch with one arm, so that its
// forward pass is one plan and its backward pass another.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "lib/trace/control/branch/branch.hpp"

namespace tapeflow {

class TapedFunction {
 public:
  /// `is_tracked` says, for each of the function's embedded tensors and variables, whether a tape tracks it.
  TapedFunction(const GraphFunction& function, const Flags& is_tracked);

  /// False if only a replay op by op would give the tape all that an eager call gives it.
  bool can_run() const { return can_run_; }
  Tensors call(std::span<const Tensor> arguments) const;

 private:
  /// A tape may be asked for the gradient of one result with respect to another, which it cannot find inside a single
  /// op. So the function is cut into stages, after each result on which another depends. Most functions have one stage.
  struct Stage {
    std::shared_ptr<const Branch> branch;
    std::vector<int> inputs;  // These are positions among the values of a call. The outputs are appended to those.
  };

  std::vector<Stage> stages_;
  Tensors sources_;                 // The first values of a call, which are followed by its arguments.
  Tensors variables_without_path_;  // A tape watches them because they are read, though no result depends on them.
  std::vector<int> results_;
  bool can_run_ = true;
};

}  // namespace tapeflow
