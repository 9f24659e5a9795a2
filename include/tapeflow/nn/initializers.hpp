// Initializers, which set the starting values of a layer's weights.
//
// The random ones follow `random::set_seed`. The Glorot, He and LeCun initializers read a shape as
// [window..., inputs, outputs]. fan_in is the number of elements in the window times inputs, and fan_out is that number
// times outputs. Their normal variants are truncated at two standard deviations, and scaled up so that they still have
// the stated variance.
#pragma once

#include <functional>

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::initializers {

/// A function that returns a tensor of the requested shape and dtype. Any such lambda can be used.
using Initializer = std::function<Tensor(const Shape&, DType)>;

/// Sets every element to 0.
Initializer zeros();
/// Sets every element to 1.
Initializer ones();
/// Sets every element to `value`.
Initializer constant(double value);
/// Uses the given values, converted to the layer's dtype. They must have the shape of the weight.
Initializer constant(const Tensor& values);

/// Draws uniformly from [minval, maxval).
Initializer uniform(double minval, double maxval);
/// Draws from a normal distribution with mean 0.
Initializer normal(double stddev);
/// Draws as `random::truncated_normal` does, with mean 0.
Initializer truncated_normal(double stddev);

/// Uniform with variance 2 / (fan_in + fan_out), which suits tanh. Also called Xavier initialisation.
Initializer glorot_uniform();
/// Truncated normal with variance 2 / (fan_in + fan_out).
Initializer glorot_normal();
/// Uniform with variance 2 / fan_in, which suits ReLU. Also called Kaiming initialisation.
Initializer he_uniform();
/// Truncated normal with variance 2 / fan_in.
Initializer he_normal();
/// Uniform with variance 1 / fan_in.
Initializer lecun_uniform();
/// Truncated normal with variance 1 / fan_in, which suits SELU.
Initializer lecun_normal();

/// `gain` times a random matrix whose columns are orthonormal, or whose rows are if it is wide. All axes but the last
/// count as rows.
Initializer orthogonal(double gain = 1);

}  // namespace tapeflow::initializers
#pragma GCC visibility pop
