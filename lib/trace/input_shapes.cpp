#include "lib/trace/input_shapes.hpp"

#include "lib/core/errors/fail.hpp"
#include "lib/ops/support/op.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/graph/graph.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow {
namespace {

bool leaves_fixed_extent_open(const Tensor& argument, const Shape& declared) {
  const Shape& known = impl(argument).shape;
  return merge_shapes(known, declared) != known;
}

}  // namespace

void check_input_shapes(const Shapes& shapes, std::span<const Tensor> arguments) {
  if (arguments.size() != shapes.size()) {
    std::string given;
    for (const Tensor& argument : arguments) given += " " + describe(argument);
    std::string expected;
    for (const Shape& shape : shapes) expected += " " + to_string(shape);
    fail("function: input_shapes needs an entry for each tensor among the arguments; it has {}:{}, but they have {}:{}",
         shapes.size(), expected, arguments.size(), given.empty() ? " none" : given);
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (shapes[i].is_compatible_with(impl(arguments[i]).shape)) continue;
    fail("function: tensor argument {} is {}, but input_shapes asks for {}", i, describe(arguments[i]), shapes[i]);
  }
}

std::vector<TensorSpec> specs_with_shapes(const Shapes& shapes, std::span<const Tensor> arguments) {
  std::vector<TensorSpec> specs;
  for (size_t i = 0; i < arguments.size(); ++i) specs.push_back({arguments[i].dtype(), shapes[i]});
  return specs;
}

Tensors call_with_shapes_ensured(const Shapes& shapes, std::span<const Tensor> arguments,
                                 const TensorFunction& function) {
  Tensors inputs(arguments.begin(), arguments.end());
  Dependencies checks;
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (!leaves_fixed_extent_open(inputs[i], shapes[i])) continue;
    const ScopeGuard named = name_scope(fmt::format("input_shapes/argument_{}", i));  // Errors show the node's name.
    inputs[i] = ensure_shape(inputs[i], shapes[i]);
    checks.emplace_back(inputs[i]);
  }
  if (checks.empty()) return function(inputs);

  // The function may have used an extent as a plain number, so a result need not depend on the checked tensor.
  const ScopeGuard after_checks = control_dependencies(checks);
  Tensors results = function(inputs);
  for (Tensor& result : results) result = identity(result);
  return results;
}

}  // namespace tapeflow
