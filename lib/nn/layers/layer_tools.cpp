#include "lib/nn/layers/layer_tools.hpp"

#include <fmt/ranges.h>

#include "lib/core/errors/fail.hpp"
#include "lib/core/tracking/constructions.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/matmul.hpp"

namespace tapeflow::nn {
namespace {

Tensor initialize_eagerly(const initializers::Initializer& initializer, const Shape& shape, DType dtype) {
  const ScopeGuard eagerly = init_scope();
  return initializer(shape, dtype);
}

Variable make_variable(std::string_view layer, std::string_view name, const Shape& shape, DType dtype,
                       const initializers::Initializer& initializer, VariableOptions options) {
  if (!is_floating(dtype)) fail("{}: dtype must be float32 or float64, not {}", layer, dtype);
  if (!initializer) fail("{}: the initializer of its {} is empty", layer, name);

  const Tensor value = initialize_eagerly(initializer, shape, dtype);
  if (value.dtype() != dtype || value.shape() != shape) {
    fail("{}: its {} is {}, but the initializer gave {}", layer, name, describe(dtype, shape), describe(value));
  }

  // The search for unlisted members finds a built-in layer by its own log entry, and needs none for its variables.
  const UnloggedVariables unlogged;
  options.name = fmt::format("{}/{}", layer, name);
  return Variable(value, options);
}

}  // namespace

void check_sizes(std::string_view layer, std::initializer_list<NamedSize> sizes) {
  constexpr int64_t kLargestSize = int64_t{1} << 40;
  for (const auto& [name, value] : sizes) {
    if (value < 1 || value > kLargestSize) fail("{}: {} must be from 1 to 2^40, not {}", layer, name, value);
  }
}

Variable make_weight(std::string_view layer, std::string_view name, const Shape& shape, DType dtype,
                     const initializers::Initializer& initializer) {
  return make_variable(layer, name, shape, dtype, initializer, {.trainable = true});
}

Variable make_state(std::string_view layer, std::string_view name, const Shape& shape, DType dtype,
                    const initializers::Initializer& initializer) {
  return make_variable(layer, name, shape, dtype, initializer, {.trainable = false});
}

Variable make_bias(std::string_view layer, const Shape& shape, DType dtype) {
  return make_weight(layer, "bias", shape, dtype, initializers::zeros());
}

Tensor read_optional(const Variable& variable) { return variable.defined() ? variable.value() : Tensor(); }

Tensor plus_bias(Tensor x, const Tensor& bias) { return bias.defined() ? std::move(x) + bias : x; }

void check_input(std::string_view layer, const Tensor& x, DType dtype, int64_t features,
                 std::initializer_list<std::string_view> leading_axes) {
  const bool takes_any_rank = std::empty(leading_axes);
  const bool rank_fits = takes_any_rank ? x.rank() >= 1 : x.rank() == std::ssize(leading_axes) + 1;
  if (rank_fits && x.dtype() == dtype && !differ(x.shape().dim(-1), features)) return;

  const std::string axes = takes_any_rank ? "..." : fmt::format("{}", fmt::join(std::span(leading_axes), ", "));
  const std::string_view advice = x.dtype() == dtype ? "" : "; cast the input, or give the layer another dtype";
  fail("{}: it takes {}[{}, {}], not {}{}", layer, dtype, axes, features, describe(x), advice);
}

Tensor reshape_like(const Tensor& x, const Tensor& model, int count, std::initializer_list<Integer> rest) {
  const Shape known = joined({sub_shape(model.shape(), 0, count), rest});
  if (known.is_fully_defined()) return reshape(x, known);
  return reshape(x, concat({dims_between(model, 0, count), IntList(rest).tensor()}, 0));
}

Tensor project(const Tensor& x, const Tensor& kernel, const Tensor& bias) {
  if (x.rank() == 2) return plus_bias(matmul(x, kernel), bias);

  // All the leading axes are flattened into the rows of one matrix.
  const int64_t inputs = kernel.shape()[0];
  const int64_t units = kernel.shape()[1];
  const Tensor rows = project(reshape(x, {-1, inputs}), kernel, bias);
  return reshape_like(rows, x, x.rank() - 1, {units});
}

}  // namespace tapeflow::nn
