#include "lib/optimize/step_checks.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "lib/core/pool.hpp"
#include "lib/ops/state/variable_state.hpp"
#include "lib/ops/support/gradient_sum.hpp"
#include "lib/optimize/frozen.hpp"

namespace tapeflow::train {
namespace {

std::string describe_variable(const Variable& variable) {
  return variable.name() + " " + describe(variable.dtype(), variable.shape());
}

std::string describe_variables(const Variables& variables) {
  constexpr size_t kMostNamed = 20;
  const size_t named = std::min(variables.size(), kMostNamed);
  std::vector<std::string> descriptions;
  for (size_t i = 0; i < named; ++i) descriptions.push_back(describe_variable(variables[i]));

  std::string text = fmt::format("{}", fmt::join(descriptions, ", "));
  if (variables.size() > named) text += fmt::format(" and {} more", variables.size() - named);
  return text;
}

/// A variable that is listed more than once, or null.
const Variable* find_repeated(const Variables& variables) {
  // Variables are usually listed in the order in which they were made, and then nothing needs sorting.
  const auto out_of_order = [](const Variable& a, const Variable& b) { return a.id() >= b.id(); };
  if (std::ranges::adjacent_find(variables, out_of_order) == variables.end()) return nullptr;

  pool::Vector<std::pair<uint64_t, const Variable*>> by_id;
  by_id.reserve(variables.size());
  for (const Variable& variable : variables) by_id.emplace_back(variable.id(), &variable);
  std::sort(by_id.begin(), by_id.end());

  const auto have_same_id = [](const auto& a, const auto& b) { return a.first == b.first; };
  const auto repeated = std::adjacent_find(by_id.begin(), by_id.end(), have_same_id);
  return repeated == by_id.end() ? nullptr : repeated->second;
}

void require_fit(std::string_view optimizer, DType dtype, const Shape& shape, const Variable& variable) {
  const TensorImpl& target = impl(VariableAccess::handle(variable));
  check_differentiable(optimizer, variable);
  if (dtype != target.dtype || !shape.is_compatible_with(target.shape)) {
    fail("{}: the gradient {} does not fit the variable {}", optimizer, describe(dtype, shape),
         describe_variable(variable));
  }
}

std::string_view why_unconnected(const Variables& variables) {
  if (std::ranges::none_of(variables, is_differentiable, &Variable::dtype)) {
    return "only floating variables have one, so write 1.0F rather than 1";
  }
  if (without_frozen(variables).empty()) return "all are frozen; thaw those to train with set_trainable(true)";
  if (std::ranges::none_of(variables, &Variable::trainable)) {
    return "the loss must be computed from them while it is recorded, and a tape follows variables that are not "
           "trainable only after tape.watch";
  }
  return "the loss must be computed from them while it is recorded";
}

}  // namespace

void check_variables(std::string_view optimizer, const Variables& variables) {
  if (variables.empty()) fail("{}: there are no variables to optimize", optimizer);
  if (const Variable* repeated = find_repeated(variables)) {
    fail("{}: the variable {} is listed twice, so it would take two steps; list it once", optimizer,
         describe_variable(*repeated));
  }
}

void check_differentiable(std::string_view optimizer, const Variable& variable) {
  if (!is_differentiable(variable.dtype())) {
    fail("{}: the variable {} is not floating", optimizer, describe_variable(variable));
  }
}

void check_gradients_fit(std::string_view optimizer, const Gradients& gradients, const Variables& variables) {
  if (gradients.size() != variables.size()) {
    fail("{}: there are {} gradients for {} variables", optimizer, gradients.size(), variables.size());
  }
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i].is_sparse()) {
      const IndexedSlices slices = gradients[i].slices();
      require_fit(optimizer, slices.values.dtype(), slices.dense_shape, variables[i]);
    } else if (gradients[i].connected()) {
      const TensorImpl& dense = impl(values_of(gradients[i]));
      require_fit(optimizer, dense.dtype, dense.shape, variables[i]);
    }
  }
}

void check_connected(std::string_view optimizer, const Gradients& gradients, const Variables& variables) {
  if (std::ranges::any_of(gradients, &Gradient::connected)) return;
  fail("{}: no gradient for any of the variables {}; {}", optimizer, describe_variables(variables),
       why_unconnected(variables));
}

void check_global_step(std::string_view optimizer, const Variable& global_step) {
  if (!global_step.defined()) return;
  if (kIndex.contains(global_step.dtype()) && global_step.rank() == 0) return;

  // For a symbolic loss, `minimize(loss, {w})` compiles, and makes `w` the first option, which is global_step.
  const std::string_view advice =
      global_step.trainable() ? "; to train it from a symbolic loss, write {.var_list = {w}}" : "";
  fail("{}: global_step must be an int32 or int64 scalar, not {}{}", optimizer, describe_variable(global_step), advice);
}

}  // namespace tapeflow::train
