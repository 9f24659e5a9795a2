// Vector norms of float and double, which overflow or underflow only if the norm itself does.
#pragma once

#include <cstdint>
#include <limits>

#include "kernels/reduce/reduce.hpp"

namespace tapeflow::kernels {

/// sum(|x|^ord)^(1 / ord) for each output of a reduction.
struct Norm {
  Reduction reduction;
  double ord = 2;        // Finite, and at least 1.
  bool average = false;  // Take the mean of the powers instead of their sum.
};

template <class T>
void norm(const Norm& shape, const T* in, T* out);

/// The mean of the squares, for each output. It is finite whenever the true mean is in range, even if the sum is not.
template <class T>
void mean_square(const Reduction& reduction, const T* in, T* out);

/// The 2-norm of a whole array, in double.
double euclidean_norm(const float* values, int64_t count);
double euclidean_norm(const double* values, int64_t count);

/// The smallest sum of squares that is sure to be accurate: beside it, any square that underflowed is negligible.
template <class T>
inline constexpr T kLeastAccurateSum = std::numeric_limits<T>::min() / std::numeric_limits<T>::epsilon();

/// Whether a sum of squares has neither overflowed nor lost precision to underflow. It is false for NaN.
template <class T>
bool is_accurate_sum_of_squares(T sum) {
  return sum >= kLeastAccurateSum<T> && sum <= std::numeric_limits<T>::max();
}

}  // namespace tapeflow::kernels
