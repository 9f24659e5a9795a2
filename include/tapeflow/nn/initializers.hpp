// Ways to give a layer's weights their first values. The random ones follow `random::set_seed`.
#pragma once

#include <functional>

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::initializers {

/// Gives a tensor of that shape and dtype. A lambda will do.
using Initializer = std::function<Tensor(const Shape&, DType)>;

/// Every element is 0, 1, or `value`.
Initializer zeros();
Initializer ones();
Initializer constant(double value);
/// These very values, converted to the layer's dtype. The shape must be that of the weight.
Initializer constant(const Tensor& values);

/// As the functions of these names in `tf::random`, with the normal ones centred on zero.
Initializer uniform(double minval, double maxval);
Initializer normal(double stddev);
Initializer truncated_normal(double stddev);

// In the next six, the last axis holds a layer's outputs, the one before it its inputs, and any others a window.
// The normal ones are truncated at two deviations, and widened to keep the variance.

/// Variance 2 / (fan_in + fan_out), which suits tanh. Also called Xavier's.
Initializer glorot_uniform();
Initializer glorot_normal();
/// Variance 2 / fan_in, which suits ReLU. Also called Kaiming's.
Initializer he_uniform();
Initializer he_normal();
/// Variance 1 / fan_in, which suits SELU.
Initializer lecun_uniform();
Initializer lecun_normal();

/// `gain` times a random matrix whose columns are orthonormal, or whose rows are if it is wide. All axes but the last
/// count as rows.
Initializer orthogonal(double gain = 1);

}  // namespace tapeflow::initializers
#pragma GCC visibility pop
