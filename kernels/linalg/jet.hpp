// A square matrix together with its mixed derivatives along some directions. An algorithm that computes on jets in
// place of matrices gives the derivatives of its result, which are then exactly linear in each direction.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/product/batches.hpp"

namespace tapeflow::kernels {

/// A row-major matrix for each subset of the directions, which is the derivative once along each of them. A subset has
/// a bit for each direction, so part 0 is the value.
class Jet {
 public:
  /// All zeros.
  Jet(int64_t order, int directions) : order_(order), directions_(directions), values_((order * order) << directions) {}

  int64_t order() const { return order_; }
  int directions() const { return directions_; }
  int num_parts() const { return 1 << directions_; }

  double* part(int subset) { return values_.data() + subset * order_ * order_; }
  const double* part(int subset) const { return values_.data() + subset * order_ * order_; }
  /// The elements of all the parts.
  std::vector<double>& values() { return values_; }
  const std::vector<double>& values() const { return values_; }

 private:
  int64_t order_;
  int directions_;
  std::vector<double> values_;
};

/// sum += a * b, for square matrices.
inline void add_square_product(int64_t order, const double* a, const double* b, double* sum) {
  const Gemm shape = contiguous_gemm(order, order, order, /*transpose_a=*/false, /*transpose_b=*/false);
  gemm<double>(shape, a, b, sum, {.addend = sum, .addend_stride = order});
}

/// Adds the terms of Leibniz's rule for one part of a * b in which both factors are differentiated.
inline void add_cross_terms(const Jet& a, const Jet& b, int subset, double* sum) {
  for (int left = (subset - 1) & subset; left != 0; left = (left - 1) & subset) {
    add_square_product(a.order(), a.part(left), b.part(subset ^ left), sum);
  }
}

/// sum += a * b. `sum` must be neither of the others.
inline void add_product(const Jet& a, const Jet& b, Jet& sum) {
  for (int subset = 0; subset < sum.num_parts(); ++subset) {
    add_square_product(a.order(), a.part(0), b.part(subset), sum.part(subset));
    if (subset != 0) add_square_product(a.order(), a.part(subset), b.part(0), sum.part(subset));
    add_cross_terms(a, b, subset, sum.part(subset));
  }
}

}  // namespace tapeflow::kernels
