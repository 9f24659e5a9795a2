// Inputs that need no random state.
#pragma once

#include <cmath>
#include <vector>

#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"

/// Values in [-1, 1] that depend only on the shape and the seed.
inline tapeflow::Tensor sample(const tapeflow::Shape& shape, double seed, tapeflow::DType dtype = tapeflow::float64) {
  std::vector<double> values(shape.num_elements());
  for (size_t i = 0; i < values.size(); ++i) {
    const auto position = static_cast<double>(i);
    values[i] = std::sin(seed + 1.7 * position + 0.31 * position * position);
  }
  return tapeflow::cast(tapeflow::constant(values, shape), dtype);
}
