#include "kernels/reduce/norm.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "kernels/reduce/finishing_loops.hpp"
#include "kernels/reduce/sum_of_squares.hpp"
#include "kernels/reduce/terms.hpp"
#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {
namespace {

// The work of one std::pow, in the units of parallel.hpp.
constexpr int64_t kPowerCost = 160;

double divisor_of(const Norm& shape) { return shape.average ? static_cast<double>(shape.reduction.terms) : 1; }

// The norm of the output whose first term is at `first`. The terms are divided by the largest of them, so that their
// powers lie between 0 and 1 and cannot overflow.
template <class T>
double rescaled_norm(const Norm& shape, const T* first) {
  double largest = 0;
  const bool has_no_nan = all_terms(shape.reduction, first, [&](double term) {
    largest = std::max(largest, std::abs(term));
    return !std::isnan(term);
  });
  if (!has_no_nan) return std::numeric_limits<double>::quiet_NaN();
  if (largest == 0 || std::isinf(largest)) return largest;

  long double sum = 0;  // The terms are added in sequence, not pairwise, so the sum needs extra precision.
  for_each_term(shape.reduction, first, [&](double term) {
    const double ratio = std::abs(term) / largest;
    sum += shape.ord == 2 ? ratio * ratio : std::pow(ratio, shape.ord);
  });
  return largest * std::pow(static_cast<double>(sum) / divisor_of(shape), 1 / shape.ord);
}

// Sums the squares without rescaling, in one vectorised pass. Only the outputs that overflowed or underflowed are then
// computed again by `rescaled_norm`.
template <class T>
void two_norm(const Norm& shape, const T* in, T* out) {
  reduce(Reducer::sum_of_squares, shape.reduction, in, out);
  const auto divisor = static_cast<T>(divisor_of(shape));
  for_each_output_run(shape.reduction, [&](const OutputRun run) {
    T* norms = out + run.output;
    const bool any_inaccurate = finishing_loops<T>().roots(norms, run.count, divisor);
    if (!any_inaccurate) return;

    for (int64_t i = 0; i < run.count; ++i) {
      if (is_accurate_sum_of_squares(norms[i] * norms[i])) continue;
      norms[i] = static_cast<T>(rescaled_norm(shape, in + run.first_term + i * run.stride));
    }
  });
}

}  // namespace

template <class T>
void norm(const Norm& shape, const T* in, T* out) {
  const Reduction& reduction = shape.reduction;
  if (reduction.terms == 0) {
    std::fill_n(out, reduction.outputs, shape.average ? std::numeric_limits<T>::quiet_NaN() : 0);
    return;
  }
  if (shape.ord == 2) {
    two_norm(shape, in, out);
    return;
  }

  parallel_for(reduction.outputs, reduction.terms * kPowerCost, [&](int64_t begin, int64_t end) {
    for (int64_t output = begin; output < end; ++output) {
      out[output] = static_cast<T>(rescaled_norm(shape, in + first_term_of(reduction, output)));
    }
  });
}

template <class T>
void mean_square(const Reduction& reduction, const T* in, T* out) {
  reduce(Reducer::sum_of_squares, reduction, in, out);
  const auto count = static_cast<T>(reduction.terms);
  int64_t overflows = 0;
  for (int64_t output = 0; output < reduction.outputs; ++output) {
    out[output] /= count;
    overflows += out[output] > std::numeric_limits<T>::max() ? 1 : 0;
  }
  if (overflows == 0) return;

  const Norm root_mean_square = {.reduction = reduction, .average = true};
  for (int64_t output = 0; output < reduction.outputs; ++output) {
    if (!std::isinf(out[output])) continue;
    const double root = rescaled_norm(root_mean_square, in + first_term_of(reduction, output));
    out[output] = static_cast<T>(root * root);
  }
}

template void norm(const Norm&, const float*, float*);
template void norm(const Norm&, const double*, double*);
template void mean_square(const Reduction&, const float*, float*);
template void mean_square(const Reduction&, const double*, double*);

double euclidean_norm(const float* values, int64_t count) { return std::sqrt(sum_of_squares(values, count)); }

double euclidean_norm(const double* values, int64_t count) {
  const double squared = sum_of_squares(values, count);
  if (is_accurate_sum_of_squares(squared)) return std::sqrt(squared);
  return rescaled_norm({.reduction = plan_reduction(std::array{count}, /*axis_mask=*/0b1)}, values);
}

}  // namespace tapeflow::kernels
