// Ways to give a layer's weights their initial values. The random initializers follow `random::set_seed`.
#pragma once

#include <functional>

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::initializers {

/// A function that gives a tensor of the requested shape and dtype. Any such lambda can be used.
using Initializer = std::function<Tensor(const Shape&, DType)>;

/// Every element is 0, 1, or `value`.
Initializer zeros();
Initializer ones();
Initializer constant(double value);
/// The given values, converted to the layer's dtype. The shape must be that of the weight.
Initializer constant(const Tensor& values);

/// Draws as the functions of the same names in `tf::random` do. The normal distributions have the mean zero.
Initializer uniform(double minval, double maxval);
Initializer normal(double stddev);
Initializer truncated_normal(double stddev);

// The next six take fan_in and fan_out from a shape of the form [window..., inputs, outputs]. Their normal variants are
// truncated at two standard deviations, and scaled up so that they still have the stated variance.

/// Variance 2 / (fan_in + fan_out), which suits tanh. Also called Xavier initialisation.
Initializer glorot_uniform();
Initializer glorot_normal();
/// Variance 2 / fan_in, which suits ReLU. Also called Kaiming initialisation.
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
