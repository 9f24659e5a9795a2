#include "lib/optimize/frozen.hpp"

#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "lib/dispatch/context.hpp"
#include "lib/ops/state/host_state.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/trace/call.hpp"

namespace tapeflow::train {
namespace {

// Ties the trace to which of the variables are frozen now. It uses one guard for them all, since a traced step checks
// its guards on every call.
void guard_freezing(const Variables& variables) {
  struct Observation {
    Tensor handle;
    bool frozen;

    bool still_holds() const { return state_of(handle).frozen == frozen; }
  };
  std::vector<Observation> observations;
  for (const Variable& variable : variables) {
    const Tensor& handle = VariableAccess::handle(variable);
    observations.push_back({.handle = handle, .frozen = state_of(handle).frozen});
  }
  this_context.tracer->guard([observations] { return std::ranges::all_of(observations, &Observation::still_holds); });
}

/// The body of the node that `add_check_of_freezing` adds.
class FreezingCheck final : public Routine {
 public:
  FreezingCheck(std::string_view optimizer, Tensors handles) : optimizer_(optimizer), handles_(std::move(handles)) {}

  bool has_effects() const override { return true; }

  Tensors call(const Tensors& /*inputs*/) const override {
    for (const Tensor& handle : handles_) {
      if (!state_of(handle).frozen) continue;
      fail(
          "{}: the variable {} {} was frozen after this step was built to update it; build another step with "
          "minimize or apply_gradients and run that, or call set_trainable(true)",
          optimizer_, state_of(handle).name, describe(handle.dtype(), handle.shape()));
    }
    return {};
  }

 private:
  std::string optimizer_;
  Tensors handles_;
};

}  // namespace

std::vector<size_t> find_frozen(const Variables& variables) {
  if (is_tracing()) guard_freezing(variables);
  std::vector<size_t> positions;
  for (size_t i = 0; i < variables.size(); ++i) {
    if (state_of(VariableAccess::handle(variables[i])).frozen) positions.push_back(i);
  }
  return positions;
}

Variables without_frozen(const Variables& variables) {
  const std::vector<size_t> frozen = find_frozen(variables);
  Variables others;
  for (size_t i = 0; i < variables.size(); ++i) {
    if (!std::binary_search(frozen.begin(), frozen.end(), i)) others.push_back(variables[i]);
  }
  return others;
}

void add_check_of_freezing(std::string_view optimizer, const Gradients& gradients, const Variables& variables) {
  Tensors handles;
  for (size_t i = 0; i < variables.size(); ++i) {
    if (gradients[i].connected()) handles.push_back(VariableAccess::handle(variables[i]));
  }
  call_op(std::make_shared<FreezingCheck>(optimizer, std::move(handles)), {}, {}, "not_frozen");
}

void check_trainable(std::string_view optimizer, const Gradients& gradients, const Variables& variables) {
  for (size_t i = 0; i < variables.size(); ++i) {
    const VariableState& state = state_of(VariableAccess::handle(variables[i]));
    if (state.trainable || state.frozen || !gradients[i].connected()) continue;
    fail(
        "{}: the variable {} {} is listed, but was made with .trainable = false; to train it, call "
        "set_trainable(true), and to keep it as it is, leave it out, as a module's trainable_variables() does",
        optimizer, state.name, describe(variables[i].dtype(), variables[i].shape()));
  }
}

}  // namespace tapeflow::train
