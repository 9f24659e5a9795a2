// Finding the inputs of a loop or a branch that the gradient of one output can reach. It does not reach an input that
// is used only in a condition, under `stop_gradient`, or for another output.
#pragma once

#include <map>
#include <set>
#include <utility>

#include "lib/trace/control/control.hpp"

namespace tapeflow {

class GradientPaths {
 public:
  const std::set<int>& inputs_behind(const Control& control, int output);

 private:
  std::set<int> find_inputs_behind(const Control& control, int output);
  /// The feeds behind a fetch. Each of the first `num_carries` feeds leads on to the fetch at its position.
  std::set<int> feeds_behind(const GraphFunction& function, size_t fetch, size_t num_carries);

  // Without this cache, nested loops would take exponential time.
  std::map<std::pair<const Control*, int>, std::set<int>> found_;
};

}  // namespace tapeflow
