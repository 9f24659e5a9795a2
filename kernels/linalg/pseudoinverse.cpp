#include "kernels/linalg/pseudoinverse.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/linalg/lapack.hpp"
#include "kernels/product/batches.hpp"
#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {
namespace {

// How large rounding can make a singular value of zero, relative to the largest. Rounding the elements to T moves it by
// at most sqrt(min(m, n)) / 2 epsilons of T, however long the matrix is, and this allows for four such roundings. The
// usual max(m, n) epsilons are for the sums in the SVD, which are taken in double.
template <class T>
double rounding_level(const Matrices& shape) {
  const auto shorter = static_cast<double>(std::min(shape.rows, shape.columns));
  const auto longer = static_cast<double>(std::max(shape.rows, shape.columns));
  return 2 * std::sqrt(shorter) * std::numeric_limits<T>::epsilon() + longer * std::numeric_limits<double>::epsilon();
}

// The binary exponent of the largest magnitude among `count` values, or 0 if that is zero or infinite.
int largest_exponent(const double* values, int64_t count, int64_t stride) {
  double largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max(largest, std::abs(values[i * stride]));
  return largest > 0 && std::isfinite(largest) ? std::ilogb(largest) : 0;
}

// The thin SVDs of a batch. Each matrix is first divided by a power of two, so that neither its singular values nor
// their reciprocals overflow.
class ScaledFactors {
 public:
  template <class T>
  ScaledFactors(const Matrices& shape, const T* a)
      : m_(shape.rows),
        n_(shape.columns),
        k_(std::min(m_, n_)),
        units_(shape.count),
        s_(shape.count * k_),
        u_(shape.count * m_ * k_),
        v_(shape.count * n_ * k_) {
    const int64_t size = m_ * n_;
    std::vector<double> scaled(a, a + shape.count * size);
    for (int64_t index = 0; index < shape.count; ++index) {
      double* const matrix = scaled.data() + index * size;
      units_[index] = std::ldexp(1.0, largest_exponent(matrix, size, /*stride=*/1));
      for (int64_t i = 0; i < size; ++i) matrix[i] /= units_[index];
    }
    Lapack<double>::svd(shape, /*full=*/false, scaled.data(), s_.data(), u_.data(), v_.data());
  }

  // How many singular values are above that fraction of the largest.
  int64_t count_above(int64_t index, double fraction) const {
    const double* const s = s_.data() + index * k_;
    return std::count_if(s, s + k_, [&](double value) { return value > fraction * s[0]; });
  }

  const double* u(int64_t index) const { return u_.data() + index * m_ * k_; }

  // The smallest of the first `rank` singular values, or 1 if there are none.
  double least_kept(int64_t index, int64_t rank) const { return rank > 0 ? s_[index * k_ + rank - 1] : 1; }

  // What the matrix was divided by.
  double unit(int64_t index) const { return units_[index]; }

  // V S^+ W, where S^+ inverts the first `rank` singular values of the scaled matrix. W has min(m, n) rows. If the
  // matrix was not finite, the NaN in its factors reaches every element.
  std::vector<double> finish(int64_t index, int64_t rank, const double* w, bool w_is_transposed, int64_t columns) {
    const double* const s = s_.data() + index * k_;
    double* const v = v_.data() + index * n_ * k_;
    for (int64_t i = 0; i < n_; ++i) {
      for (int64_t j = 0; j < k_; ++j) v[i * k_ + j] *= j < rank ? 1 / s[j] : 0;
    }
    std::vector<double> product(n_ * columns);
    gemm(contiguous_gemm(n_, columns, k_, /*transpose_a=*/false, w_is_transposed), v, w, product.data());
    return product;
  }

  // Overwrites C with the W of `correct_for_truncation`. In the basis of the singular vectors, that equation couples
  // only the two elements that belong to a kept value and a dropped one. With r for the ratio of those values,
  // W[i, j] = (C[i, j] + r C[j, i]) / (1 - r^2).
  void correct_for_truncation(int64_t index, int64_t rank, double* c) const {
    const double* const s = s_.data() + index * k_;
    const double* const v = v_.data() + index * n_ * k_;
    std::vector<double> half(k_ * n_);
    std::vector<double> core(k_ * k_);
    gemm(contiguous_gemm(k_, n_, m_, /*transpose_a=*/true, /*transpose_b=*/false), u(index), c, half.data());
    gemm(contiguous_gemm(k_, k_, n_, /*transpose_a=*/false, /*transpose_b=*/false), half.data(), v, core.data());

    std::vector<double> change(k_ * k_);
    for (int64_t kept = 0; kept < rank; ++kept) {
      for (int64_t dropped = rank; dropped < k_; ++dropped) {
        const double r = s[dropped] / s[kept];
        const double weight = r / ((1 - r) * (1 + r));
        const int64_t above = kept * k_ + dropped;
        const int64_t below = dropped * k_ + kept;
        change[above] = weight * (core[below] + r * core[above]);
        change[below] = weight * (core[above] + r * core[below]);
      }
    }

    gemm(contiguous_gemm(k_, n_, k_, /*transpose_a=*/false, /*transpose_b=*/true), change.data(), v, half.data());
    gemm<double>(contiguous_gemm(m_, n_, k_, /*transpose_a=*/false, /*transpose_b=*/false), u(index), half.data(), c,
                 {.addend = c, .addend_stride = n_});
  }

 private:
  int64_t m_;
  int64_t n_;
  int64_t k_;
  std::vector<double> units_;
  std::vector<double> s_;
  std::vector<double> u_;
  std::vector<double> v_;
};

// Scales each column of a right-hand side by a power of two, as high as dividing by `least_divisor` leaves room for.
// Returns the exponents of the powers that undo that.
std::vector<int> scale_columns(double least_divisor, int64_t rows, int64_t columns, double* rhs) {
  constexpr int kLargestExponent = 960;  // The rest of the range is for sums.
  std::vector<int> exponents(columns);
  for (int64_t j = 0; j < columns; ++j) {
    exponents[j] = largest_exponent(rhs + j, rows, columns) - kLargestExponent - std::ilogb(least_divisor);
    for (int64_t i = 0; i < rows; ++i) rhs[i * columns + j] = std::ldexp(rhs[i * columns + j], -exponents[j]);
  }
  return exponents;
}

constexpr int64_t kCostOfCall = 1024;

}  // namespace

template <class T>
void Pseudoinverse<T>::invert(const Matrices& shape, std::optional<double> rcond, const T* a, T* inverse,
                              int32_t* ranks) {
  const int64_t size = shape.rows * shape.columns;
  if (size == 0) {
    std::fill_n(ranks, shape.count, 0);
    return;
  }

  const double cutoff = rcond.value_or(rounding_level<T>(shape));
  ScaledFactors factors(shape, a);
  parallel_for(shape.count, kCostOfCall + size * std::min(shape.rows, shape.columns), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t rank = factors.count_above(index, cutoff);
      ranks[index] = static_cast<int32_t>(rank);
      const std::vector<double> scaled =
          factors.finish(index, rank, factors.u(index), /*w_is_transposed=*/true, shape.rows);
      for (int64_t i = 0; i < size; ++i) inverse[index * size + i] = static_cast<T>(scaled[i] / factors.unit(index));
    }
  });
}

template <class T>
void Pseudoinverse<T>::solve(const Matrices& shape, std::optional<double> rcond, int64_t columns, const T* a,
                             const T* rhs, T* x) {
  const int64_t k = std::min(shape.rows, shape.columns);
  const int64_t rhs_size = shape.rows * columns;
  const int64_t x_size = shape.columns * columns;
  if (k == 0) {
    std::fill_n(x, shape.count * x_size, T{0});
    return;
  }

  const double cutoff = rcond.value_or(rounding_level<T>(shape));
  const Gemm projection = contiguous_gemm(k, columns, shape.rows, /*transpose_a=*/true, /*transpose_b=*/false);
  ScaledFactors factors(shape, a);
  parallel_for(shape.count, kCostOfCall + (rhs_size + x_size) * k, [&](int64_t begin, int64_t end) {
    std::vector<double> wide_rhs(rhs_size);
    std::vector<double> projected(k * columns);
    for (int64_t index = begin; index < end; ++index) {
      std::copy_n(rhs + index * rhs_size, rhs_size, wide_rhs.begin());
      const int64_t rank = factors.count_above(index, cutoff);
      const std::vector<int> exponents =
          scale_columns(factors.least_kept(index, rank), shape.rows, columns, wide_rhs.data());
      gemm(projection, factors.u(index), wide_rhs.data(), projected.data());
      const std::vector<double> scaled =
          factors.finish(index, rank, projected.data(), /*w_is_transposed=*/false, columns);
      const int of_matrix = std::ilogb(factors.unit(index));
      for (int64_t i = 0; i < x_size; ++i) {
        x[index * x_size + i] = static_cast<T>(std::ldexp(scaled[i], exponents[i % columns] - of_matrix));
      }
    }
  });
}

template <class T>
void Pseudoinverse<T>::correct_for_truncation(const Matrices& shape, double rcond, const T* a, const T* c, T* w) {
  const int64_t k = std::min(shape.rows, shape.columns);
  const int64_t size = shape.rows * shape.columns;
  const ScaledFactors factors(shape, a);
  parallel_for(shape.count, kCostOfCall + size * k, [&](int64_t begin, int64_t end) {
    std::vector<double> wide(size);
    for (int64_t index = begin; index < end; ++index) {
      std::copy_n(c + index * size, size, wide.begin());
      const int64_t rank = factors.count_above(index, rcond);
      if (rank < k) factors.correct_for_truncation(index, rank, wide.data());
      std::ranges::transform(wide, w + index * size, [](double value) { return static_cast<T>(value); });
    }
  });
}

template struct Pseudoinverse<float>;
template struct Pseudoinverse<double>;

}  // namespace tapeflow::kernels
