#include "kernels/linalg/matrix_functions.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <optional>
#include <sstream>
#include <utility>
#include <vector>

#include "kernels/linalg/exponential.hpp"
#include "kernels/linalg/jet.hpp"
#include "kernels/linalg/lapack.hpp"
#include "kernels/linalg/triangular.hpp"
#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {
namespace {

using Vector = std::vector<double>;

// Each pair of elements may differ in the second half of its digits, as in a computed inverse. The diagonal elements of
// its row and its column give the scale, unless rounding errors of the largest element are larger.
void require_symmetric(const Matrices& shape, int64_t index, const double* a, double epsilon) {
  constexpr double kNoiseInEpsilons = 8;
  const int64_t n = shape.rows;
  double largest = 0;
  for (int64_t i = 0; i < n * n; ++i) largest = std::max(largest, std::abs(a[i]));

  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < i; ++j) {
      const double below = a[i * n + j];
      const double above = a[j * n + i];
      const double of_diagonal = std::sqrt(std::abs(a[i * n + i])) * std::sqrt(std::abs(a[j * n + j]));
      const double scale = std::max(of_diagonal, std::abs(below));
      if (std::abs(below - above) <= std::max(std::sqrt(epsilon) * scale, kNoiseInEpsilons * epsilon * largest))
        continue;
      constexpr int kDigits = 10;  // Enough to show any difference that is refused.
      std::ostringstream problem;
      problem.precision(kDigits);
      problem << "is not symmetric: it has " << below << " at [" << i << ", " << j << "] but " << above << " at [" << j
              << ", " << i << "]";
      refuse_matrix(shape, index, problem.str().c_str());
    }
  }
}

void symmetrize(int64_t n, double* a) {
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < i; ++j) {
      const double mean = a[i * n + j] / 2 + a[j * n + i] / 2;
      a[i * n + j] = mean;
      a[j * n + i] = mean;
    }
  }
}

// The relative error of a matrix that was computed as a sum of many products, as a covariance is.
double rounding_noise(int64_t n, double epsilon) {
  constexpr double kNoiseInEpsilons = 32;
  return kNoiseInEpsilons * std::sqrt(static_cast<double>(n)) * epsilon;
}

// The Cholesky factor of a graded matrix, such as the covariance of quantities in very different units. `eigh` would
// give its small eigenvalues the absolute error of the largest. There is none if the matrix is not graded, or if it
// is indefinite by more than the noise in its diagonal.
std::optional<Vector> factor_if_graded(int64_t n, const double* a, double noise) {
  constexpr double kLeastSpread = 1e6;  // Up to here `eigh` keeps ten digits, less those that correlations cost.
  double smallest = HUGE_VAL;
  double largest = 0;
  for (int64_t i = 0; i < n; ++i) {
    if (a[i * n + i] > 0) smallest = std::min(smallest, a[i * n + i]);
    largest = std::max(largest, a[i * n + i]);
  }
  if (largest <= kLeastSpread * smallest) return std::nullopt;

  // A matrix of deficient rank needs a little more on its diagonal. What that adds to an eigenvalue of zero counts as
  // an error of that eigenvalue, so it becomes zero again.
  Vector raised(a, a + n * n);
  Vector lower(n * n);
  for (const double share : {0.0, noise / 256, noise / 16, noise / 2}) {
    for (int64_t i = 0; i < n; ++i) raised[i * n + i] = a[i * n + i] + share * std::max(a[i * n + i], smallest);
    Triangular<double>::cholesky({.count = 1, .rows = n, .columns = n}, raised.data(), lower.data());
    if (all_finite(lower.data(), n * n)) return lower;
  }
  return std::nullopt;
}

// The eigenvalues and eigenvectors of a symmetric matrix that should be positive semidefinite.
class Eigenbasis {
 public:
  // `epsilon` is that of the type to which the elements were rounded.
  Eigenbasis(int64_t n, const double* a, double epsilon) : n_(n), values_(n), vectors_(n * n) {
    const double noise = rounding_noise(n, epsilon);
    if (const std::optional<Vector> lower = factor_if_graded(n, a, noise)) {
      eigh_from_cholesky(n, lower->data(), values_.data(), vectors_.data());
    } else {
      Lapack<double>::eigh({.count = 1, .rows = n, .columns = n}, a, values_.data(), vectors_.data());
    }

    const double largest = values_.back();
    is_semidefinite_ = std::isfinite(largest) && values_.front() >= -noise * largest;
    for (int64_t k = 0; is_semidefinite_ && k < n && values_[k] <= noise * largest; ++k) {
      const auto [quotient, magnitudes] = rayleigh_quotient(a, k);
      is_semidefinite_ = quotient >= -(noise * magnitudes + epsilon * largest);
      // So 1e-20 is an eigenvalue of diag(1, 1e-20), but in a rotation of that matrix it cannot be told from zero.
      const double uncertainty = std::abs(values_[k] - quotient) + epsilon * magnitudes;
      if (values_[k] <= 2 * uncertainty) values_[k] = 0;
    }
  }

  bool is_semidefinite() const { return is_semidefinite_; }
  bool is_definite() const { return is_semidefinite_ && std::ranges::count(values_, 0) == 0; }
  const Vector& values() const { return values_; }

  // Overwrites a matrix X with the symmetric part of V^T X V, or of V X V^T.
  void rotate_in(double* x) const { rotate(x, /*is_inward=*/true); }
  void rotate_out(double* x) const { rotate(x, /*is_inward=*/false); }

 private:
  // v^T A v for an eigenvector, and the sum of the magnitudes of its terms, which says how far rounding can move it.
  std::pair<double, double> rayleigh_quotient(const double* a, int64_t k) const {
    Vector v(n_);
    for (int64_t i = 0; i < n_; ++i) v[i] = vectors_[i * n_ + k];
    double quotient = 0;
    double magnitudes = 0;
    for (int64_t i = 0; i < n_; ++i) {
      double row_sum = 0;
      double row_magnitudes = 0;
#pragma omp simd reduction(+ : row_sum, row_magnitudes)
      for (int64_t j = 0; j < n_; ++j) {
        row_sum += a[i * n_ + j] * v[j];
        row_magnitudes += std::abs(a[i * n_ + j] * v[j]);
      }
      quotient += v[i] * row_sum;
      magnitudes += std::abs(v[i]) * row_magnitudes;
    }
    return {quotient, magnitudes};
  }

  void rotate(double* x, bool is_inward) const {
    Vector half(n_ * n_);
    gemm(contiguous_gemm(n_, n_, n_, is_inward, /*transpose_b=*/false), vectors_.data(), x, half.data());
    gemm(contiguous_gemm(n_, n_, n_, /*transpose_a=*/false, !is_inward), half.data(), vectors_.data(), x);
    symmetrize(n_, x);
  }

  int64_t n_;
  Vector values_;
  Vector vectors_;
  bool is_semidefinite_ = false;
};

// Takes the square root of the jet whose value is diag(`diagonal`) and whose derivatives are `scale` times those in
// `jet`. The new derivatives are `scale / 2` times those that it leaves in `jet`, so repeated roots do not underflow.
//
// Differentiating R R = A gives a Sylvester equation for each part of R. In the eigenbasis it divides by sums of the
// roots and never by their differences, so repeated eigenvalues are nothing special.
void take_square_root(Vector& diagonal, Jet& jet, double scale) {
  const int64_t n = jet.order();
  for (double& value : diagonal) value = std::sqrt(value);
  Vector cross_terms(jet.directions() > 1 ? n * n : 0);
  for (int subset = 1; subset < jet.num_parts(); ++subset) {
    double* const part = jet.part(subset);
    if (!std::has_single_bit(static_cast<unsigned>(subset))) {
      std::ranges::fill(cross_terms, 0);
      add_cross_terms(jet, jet, subset, cross_terms.data());
      for (int64_t i = 0; i < n * n; ++i) part[i] -= scale / 4 * cross_terms[i];
    }
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = 0; j < n; ++j) part[i * n + j] /= (diagonal[i] + diagonal[j]) / 2;
    }
  }
}

// Overwrites the derivatives of a jet in the eigenbasis with those of the function, of which only the last is wanted.
void differentiate(MatrixFunction function, Vector eigenvalues, Jet& jet) {
  if (function == MatrixFunction::square_root) {
    take_square_root(eigenvalues, jet, /*scale=*/1);
    for (double& element : jet.values()) element /= 2;
    return;
  }

  // log A is the limit of 2^s (A^(2^-s) - I). The derivatives lose nothing to that subtraction, and have a relative
  // error of 2^-s log(e) for an eigenvalue e. That is below epsilon for any double.
  constexpr int kRoots = 64;
  for (int root = 0; root < kRoots; ++root) take_square_root(eigenvalues, jet, std::ldexp(1.0, -root));
}

// Overwrites the last part of the jet with that of the function. Returns false if the function has none.
bool apply_to_symmetric(MatrixFunction function, Jet& jet, double epsilon) {
  const int64_t n = jet.order();
  symmetrize(n, jet.part(0));
  const Eigenbasis basis(n, jet.part(0), epsilon);
  const bool is_plain_root = function == MatrixFunction::square_root && jet.directions() == 0;
  if (!(is_plain_root ? basis.is_semidefinite() : basis.is_definite())) return false;

  double* const result = jet.part(jet.num_parts() - 1);
  if (jet.directions() == 0) {
    std::fill_n(result, n * n, 0);
    for (int64_t i = 0; i < n; ++i) {
      result[i * n + i] = is_plain_root ? std::sqrt(basis.values()[i]) : std::log(basis.values()[i]);
    }
  } else {
    for (int direction = 0; direction < jet.directions(); ++direction) basis.rotate_in(jet.part(1 << direction));
    differentiate(function, basis.values(), jet);
  }
  basis.rotate_out(result);
  return true;
}

// Overwrites the last part of the jet of matrix `index` with that of the function. Returns false if there is none.
bool apply_to_jet(MatrixFunction function, const Matrices& shape, int64_t index, Jet& jet, double epsilon) {
  if (!all_finite(jet.part(0), shape.rows * shape.rows)) return false;
  if (function == MatrixFunction::exponential) {
    if (is_exponential_lost_to_rounding(shape.rows, jet.part(0))) return false;
    jet = exponential(jet);
    return true;
  }
  require_symmetric(shape, index, jet.part(0), epsilon);
  return apply_to_symmetric(function, jet, epsilon);
}

}  // namespace

template <class T>
void apply_matrix_function(MatrixFunction function, const Matrices& shape, std::span<const T* const> inputs,
                           T* result) {
  constexpr int64_t kCostOfCall = 8192;
  const int directions = static_cast<int>(inputs.size()) - 1;
  const int64_t size = shape.rows * shape.rows;
  parallel_for(shape.count, kCostOfCall + 4 * size * shape.rows, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      Jet jet(shape.rows, directions);
      std::copy_n(inputs[0] + index * size, size, jet.part(0));
      for (int i = 0; i < directions; ++i) std::copy_n(inputs[i + 1] + index * size, size, jet.part(1 << i));

      T* const matrix = result + index * size;
      if (apply_to_jet(function, shape, index, jet, std::numeric_limits<T>::epsilon())) {
        const double* const last = jet.part(jet.num_parts() - 1);
        std::transform(last, last + size, matrix, [](double value) { return static_cast<T>(value); });
      } else {
        std::fill_n(matrix, size, std::numeric_limits<T>::quiet_NaN());
      }
    }
  });
}

template void apply_matrix_function(MatrixFunction, const Matrices&, std::span<const float* const>, float*);
template void apply_matrix_function(MatrixFunction, const Matrices&, std::span<const double* const>, double*);

}  // namespace tapeflow::kernels
