// The initializers. The Glorot, He and LeCun families differ only in the variance that they aim for.
#include "tapeflow/nn/initializers.hpp"

#include <algorithm>
#include <cmath>

#include "lib/core/errors/fail.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/linalg.hpp"
#include "tapeflow/random.hpp"

namespace tapeflow::initializers {
namespace {

// The standard deviation of a standard normal variable that is truncated at -2 and 2.
constexpr double kTruncatedDeviation = 0.8796256610342398;

/// How many inputs feed each output of a layer, and how many outputs each input feeds.
struct Fans {
  double in;
  double out;
};

Fans fans_of(const Shape& shape) {
  const auto size = static_cast<double>(shape.num_elements());
  if (size == 0) return {.in = 1, .out = 1};
  if (shape.rank() < 2) return {.in = size, .out = size};
  const auto inputs = static_cast<double>(shape[-2]);
  const auto outputs = static_cast<double>(shape[-1]);
  return {.in = size / outputs, .out = size / inputs};
}

using Variance = double (*)(Fans);

double glorot(Fans fans) { return 2 / (fans.in + fans.out); }
double he(Fans fans) { return 2 / fans.in; }
double lecun(Fans fans) { return 1 / fans.in; }

Initializer uniform_with(Variance variance) {
  return [=](const Shape& shape, DType dtype) {
    // A uniform variable between -limit and limit has the variance limit^2 / 3.
    const double limit = std::sqrt(3 * variance(fans_of(shape)));
    return uniform(-limit, limit)(shape, dtype);
  };
}

Initializer normal_with(Variance variance) {
  return [=](const Shape& shape, DType dtype) {
    const double stddev = std::sqrt(variance(fans_of(shape))) / kTruncatedDeviation;
    return truncated_normal(stddev)(shape, dtype);
  };
}

}  // namespace

Initializer zeros() { return constant(0); }
Initializer ones() { return constant(1); }

Initializer constant(double value) {
  return [=](const Shape& shape, DType dtype) { return fill(shape, Operand(value).tensor(dtype)); };
}

Initializer constant(const Tensor& values) {
  return [=](const Shape& shape, DType dtype) {
    if (values.shape() != shape) fail("constant: the values are {}, but the weight is {}", values.shape(), shape);
    return cast(values, dtype);
  };
}

Initializer uniform(double minval, double maxval) {
  return [=](const Shape& shape, DType dtype) {
    return random::uniform(shape, {.minval = minval, .maxval = maxval, .dtype = dtype});
  };
}

Initializer normal(double stddev) {
  return [=](const Shape& shape, DType dtype) { return random::normal(shape, {.stddev = stddev, .dtype = dtype}); };
}

Initializer truncated_normal(double stddev) {
  return [=](const Shape& shape, DType dtype) {
    return random::truncated_normal(shape, {.stddev = stddev, .dtype = dtype});
  };
}

Initializer glorot_uniform() { return uniform_with(glorot); }
Initializer glorot_normal() { return normal_with(glorot); }
Initializer he_uniform() { return uniform_with(he); }
Initializer he_normal() { return normal_with(he); }
Initializer lecun_uniform() { return uniform_with(lecun); }
Initializer lecun_normal() { return normal_with(lecun); }

Initializer orthogonal(double gain) {
  return [=](const Shape& shape, DType dtype) {
    if (shape.rank() < 2 || shape.num_elements() == 0) fail("orthogonal: {} is no matrix with elements", shape);
    const int64_t columns = shape[-1];
    const int64_t rows = shape.num_elements() / columns;
    const Shape tall_shape = {std::max(rows, columns), std::min(rows, columns)};
    const auto [q, r] = linalg::qr(random::normal(tall_shape, {.dtype = dtype}));

    // QR's convention for the signs of Q's columns is biased. With R's diagonal made positive, Q is uniform.
    const Tensor tall = where(linalg::diag_part(r) < 0, -q, q) * gain;
    return reshape(rows < columns ? transpose(tall) : tall, shape);
  };
}

}  // namespace tapeflow::initializers
