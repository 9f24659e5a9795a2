// Finding the ops at which the slope of an ODE may jump, such as comparisons and `floor`. This is the one part of the
// solvers that reads a trace.
#pragma once

#include <set>

#include "lib/solvers/ode/integration.hpp"
#include "lib/trace/graph_function.hpp"

namespace tapeflow::solvers {

/// A "switch" is an op of the slope that chooses between smooth pieces, depending on an input that is being
/// differentiated. Only the slope's values can tell whether the pieces join continuously, as those of `where(x > 0, x,
/// 0)` do.
class Switches {
 public:
  /// `varies` says for the time, the state and each capture whether it counts as such an input. Those past its end do
  /// not.
  Switches(const OpenFunction& slope, const OdeInputs& inputs, std::vector<bool> varies);

  bool empty() const { return nodes_.empty() && !has_nested_; }

  /// What each switch chooses.
  Tensors choices(const Tensor& t, const Tensor& y, const Tensors& captures) const;
  /// Whether two points with these choices may lie on different pieces. The choices inside a branch or a loop cannot be
  /// seen, so with such a switch any two points may.
  Tensor may_differ(const Tensors& choices, const Tensors& other_choices) const;

 private:
  TraceResult traced_;
  std::set<int> nodes_;
  bool has_nested_ = false;
};

}  // namespace tapeflow::solvers
