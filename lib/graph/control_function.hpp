// What graphs and plans know of an op that runs traced functions, such as a loop or a branch. The functions themselves
// are in lib/trace/control/.
//
// Such an op has more outputs than its caller sees: it also gives the values that its gradient would read. So whoever
// runs it says which outputs are used, and the rest cost nothing.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "lib/dispatch/op_access.hpp"
#include "lib/graph/node.hpp"

namespace tapeflow {

// These belong to plans.
class Backend;
struct InlineCode;
struct LoopBody;

/// A flag for each input or output of an op, or for each feed or fetch of a function.
using Flags = std::vector<bool>;

/// How a plan runs the op. Exactly one of `code`, `kernel` and `run` is set. All take all inputs, and give the used
/// outputs.
struct PreparedControl {
  std::vector<TensorSpec> outputs;
  std::shared_ptr<const InlineCode> code = {};
  std::shared_ptr<const Kernel> kernel = {};
  std::shared_ptr<const LoopBody> loop_body = {};  // May come with a kernel.
  std::function<Tensors(const Tensors&)> run = {};
};

/// The first attribute of the op.
class ControlFunction : public LibraryCallable {
 public:
  /// The inputs on which the used outputs and the op's effects depend.
  virtual Flags needed_inputs(const Flags& used_outputs) const = 0;

  /// Executes the op, or adds it to the current graph. An output that is not used may be an empty handle.
  virtual Tensors apply(const Tensors& inputs, const Flags& used_outputs, std::string_view name) const = 0;

  /// `inputs` are the values of a Program: constants, or symbolic tensors that have only a dtype and a shape. One that
  /// is not needed may be any tensor, here and when the op runs.
  virtual PreparedControl prepare(const Tensors& inputs, const Flags& used_outputs,
                                  const std::shared_ptr<Backend>& backend) const = 0;
};

/// Null unless these are the attributes of such an op.
inline const ControlFunction* control_function_of(std::span<const Attr> attrs) {
  if (attrs.empty() || attrs[0].kind() != AttrKind::function) return nullptr;
  return dynamic_cast<const ControlFunction*>(attrs[0].get<std::shared_ptr<const Callable>>().get());
}

}  // namespace tapeflow
