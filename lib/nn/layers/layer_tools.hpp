// Helpers for writing a layer; dense.cpp shows them in use. `layer` is the layer's name, which starts each error.
#pragma once

#include <initializer_list>
#include <string_view>

#include "tapeflow/nn/initializers.hpp"
#include "tapeflow/variable.hpp"

namespace tapeflow::nn {

struct NamedSize {
  std::string_view name;
  int64_t value;
};

/// Throws unless each size is from 1 to 2^40. The limit lets a layer multiply a size by a small number, such as an
/// LSTM's four gates, without overflow.
void check_sizes(std::string_view layer, std::initializer_list<NamedSize> sizes);

/// A trainable variable named LAYER/NAME. The initializer runs eagerly, so a seed gives the same weights in every mode.
Variable make_weight(std::string_view layer, std::string_view name, const Shape& shape, DType dtype,
                     const initializers::Initializer& initializer);

/// The same, but not trainable, for `Parts::add_state`.
Variable make_state(std::string_view layer, std::string_view name, const Shape& shape, DType dtype,
                    const initializers::Initializer& initializer);

/// A weight of zeros named LAYER/bias.
Variable make_bias(std::string_view layer, const Shape& shape, DType dtype);

/// The variable's value, or an empty Tensor for an empty Variable.
Tensor read_optional(const Variable& variable);

/// `x + bias`, or `x` if the bias is an empty handle.
Tensor plus_bias(Tensor x, const Tensor& bias);

/// Throws unless `x` has that dtype and its last axis has the extent `features`. `leading_axes` names the other axes,
/// as in {"batch", "time"}, and so fixes the rank. Without it there may be any number of them.
void check_input(std::string_view layer, const Tensor& x, DType dtype, int64_t features,
                 std::initializer_list<std::string_view> leading_axes = {});

/// Reshapes `x` to the first `count` extents of `model` followed by `rest`. The extents that come from `model` may be
/// unknown until the graph runs.
Tensor reshape_like(const Tensor& x, const Tensor& model, int count, std::initializer_list<Integer> rest);

/// `plus_bias(matmul(x, kernel), bias)` along the last axis of `x`, whatever its rank.
Tensor project(const Tensor& x, const Tensor& kernel, const Tensor& bias);

}  // namespace tapeflow::nn
