#include "lib/nn/layers/layer_tools.hpp"

#include "lib/core/errors/fail.hpp"
#include "lib/core/tracking/constructions.hpp"
#include "lib/dispatch/tracer.hpp"
#include "lib/ops/support/extents.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/matmul.hpp"

namespace tapeflow::nn {
namespace {

Tensor draw(const initializers::Initializer& initializer, const Shape& shape, DType dtype) {
  const ScopeGuard eagerly = init_scope();
  return initializer(shape, dtype);
}

}  // namespace

void check_sizes(std::string_view layer, std::initializer_list<NamedSize> sizes) {
  for (const auto& [name, value] : sizes) {
    if (value < 1 || value > int64_t{1} << 40) fail("{}: {} must be from 1 to 2^40, not {}", layer, name, value);
  }
}

Variable make_weight(std::string_view layer, std::string_view name, const Shape& shape, DType dtype,
                     const initializers::Initializer& initializer, bool trainable) {
  if (!is_floating(dtype)) fail("{}: dtype must be float32 or float64, not {}", layer, dtype);
  if (!initializer) fail("{}: the initializer of its {} is empty", layer, name);
  const Tensor value = draw(initializer, shape, dtype);
  if (value.dtype() != dtype || value.shape() != shape) {
    fail("{}: its {} is {}, but the initializer gave {}", layer, name, describe(dtype, shape), describe(value));
  }
  const UnloggedVariables unlogged;  // The layer's own entry stands for them.
  return Variable(value, {.name = fmt::format("{}/{}", layer, name), .trainable = trainable});
}

Variable make_bias(std::string_view layer, bool wanted, const Shape& shape, DType dtype) {
  return wanted ? make_weight(layer, "bias", shape, dtype, initializers::zeros()) : Variable();
}

Tensor read_optional(const Variable& variable) { return variable.defined() ? variable.value() : Tensor(); }

Tensor plus_bias(Tensor x, const Tensor& bias) { return bias.defined() ? std::move(x) + bias : x; }

void check_input(std::string_view layer, const Tensor& x, DType dtype, int64_t features,
                 std::initializer_list<std::string_view> layout) {
  const bool rank_fits = std::empty(layout) ? x.rank() >= 1 : x.rank() == std::ssize(layout) + 1;
  if (rank_fits && x.dtype() == dtype && !differ(x.shape().dim(-1), features)) return;
  std::string axes = std::empty(layout) ? "..., " : "";
  for (const std::string_view axis : layout) axes += fmt::format("{}, ", axis);
  fail("{}: it takes {}[{}{}], not {}{}", layer, dtype, axes, features, describe(x),
       x.dtype() == dtype ? "" : "; cast the input, or give the layer another dtype");
}

Tensor reshape_like(const Tensor& x, const Tensor& model, int count, std::initializer_list<Integer> rest) {
  const Shape known = joined({sub_shape(model.shape(), 0, count), rest});
  if (known.is_fully_defined()) return reshape(x, known);
  // A reshape to computed extents knows none of them, but the next layer needs those that are fixed.
  const Tensor result = reshape(x, concat({dims_between(model, 0, count), IntList(rest).tensor()}, 0));
  return result.is_symbolic() ? symbol_of(result)->graph->narrow(result, known) : result;
}

Tensor project(const Tensor& x, const Tensor& kernel, const Tensor& bias) {
  if (x.rank() == 2) return plus_bias(matmul(x, kernel), bias);
  const Shape sizes = kernel.shape();
  return reshape_like(project(reshape(x, {-1, sizes[0]}), kernel, bias), x, x.rank() - 1, {sizes[1]});
}

}  // namespace tapeflow::nn
