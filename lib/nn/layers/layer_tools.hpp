// What the layers have in common. `layer` is the name that errors give.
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

/// Throws unless each is from 1 to 2^40, which leaves room to multiply it by a few gates.
void check_sizes(std::string_view layer, std::initializer_list<NamedSize> sizes);

/// A new variable named LAYER/NAME. Its value is drawn eagerly, so that a seed gives the same weights in every mode.
Variable make_weight(std::string_view layer, std::string_view name, const Shape& shape, DType dtype,
                     const initializers::Initializer& initializer, bool trainable = true);

/// Zeros named LAYER/bias, or an empty handle if it is not wanted.
Variable make_bias(std::string_view layer, bool wanted, const Shape& shape, DType dtype);

/// Its value, or an empty handle if it is one.
Tensor read_optional(const Variable& variable);

/// `x + bias`, or `x` if the bias is an empty handle.
Tensor plus_bias(Tensor x, const Tensor& bias);

/// Throws unless `x` has that dtype, and `features` along its last axis. `layout` names the other axes, as in
/// {"batch", "time"}; without it there may be any.
void check_input(std::string_view layer, const Tensor& x, DType dtype, int64_t features,
                 std::initializer_list<std::string_view> layout = {});

/// `x` with the first `count` extents of `model`, which may be unknown, followed by `rest`.
Tensor reshape_like(const Tensor& x, const Tensor& model, int count, std::initializer_list<Integer> rest);

/// `plus_bias(matmul(x, kernel), bias)` along the last axis, whatever the rank.
Tensor project(const Tensor& x, const Tensor& kernel, const Tensor& bias);

}  // namespace tapeflow::nn
