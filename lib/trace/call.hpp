// The one op that runs a function: a conditional, a loop, a part to recompute, or the gradient of any of them.
#pragma once

#include <memory>
#include <string_view>

#include "lib/dispatch/context.hpp"
#include "lib/trace/graph_function.hpp"

namespace tapeflow {

/// Executes a Call op, whose results are like `outputs`.
Tensors call_op(std::shared_ptr<const Callable> function, const Tensors& inputs, const std::vector<TensorSpec>& outputs,
                std::string_view name);

/// Tells the tapes of a Call that ran eagerly by other means, with those effects, and gives its results.
Tensors record_call(std::shared_ptr<const Callable> function, const Tensors& inputs, const Tensors& outputs,
                    EffectLog log);

/// A C++ function as a Routine. It takes `arguments` inputs, and reaches the others by itself, having captured them.
class Closure final : public Routine {
 public:
  Closure(TensorFunction body, size_t arguments, bool effects)
      : body_(std::move(body)), arguments_(arguments), has_effects_(effects) {}

  Tensors call(const Tensors& inputs) const override { return body_({inputs.data(), inputs.data() + arguments_}); }
  bool has_effects() const override { return has_effects_; }
  size_t arguments() const { return arguments_; }

 private:
  TensorFunction body_;
  size_t arguments_;
  bool has_effects_;
};

}  // namespace tapeflow
