// Scaling and squaring: exp(A) is a Taylor polynomial of 2^-s A, squared s times.
//
// Done plainly, that rounds away the small elements of 2^-s A when it adds the identity, so one large element ruins the
// rest. Here the identity is kept apart from each diagonal element for as long as that element is above one half. More
// squarings then cost time but no accuracy, and stiff, triangular and badly scaled matrices need no cases of their own.
//
// The squares of a dense matrix that is far from normal can still cancel, and lose more digits than its condition
// explains. That is noticed as it happens, and the work is then done again on the Schur form.
#include "kernels/linalg/exponential.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "kernels/linalg/lapack.hpp"

namespace tapeflow::kernels {
namespace {

// The least s for which no row of 2^-s A has magnitudes that sum to more than one half.
int count_squarings(int64_t n, const double* a) {
  constexpr int kHeadroom = 32;  // The sums are taken in units of 2^32, so that they cannot overflow.
  const double reciprocal_unit = std::ldexp(1.0, -kHeadroom);
  double norm = 0;
  for (int64_t i = 0; i < n; ++i) {
    double sum = 0;
    for (int64_t j = 0; j < n; ++j) sum += std::abs(a[i * n + j]) * reciprocal_unit;
    norm = std::max(norm, sum);
  }
  return norm == 0 ? 0 : std::max(std::ilogb(norm) + kHeadroom + 2, 0);
}

Jet zeros_like(const Jet& jet) { return {jet.order(), jet.directions()}; }

Jet product(const Jet& a, const Jet& b) {
  Jet result = zeros_like(a);
  add_product(a, b, result);
  return result;
}

void set_to_multiple(double factor, const Jet& from, Jet& to) {
  std::ranges::transform(from.values(), to.values().begin(), [factor](double value) { return factor * value; });
}

double reciprocal_factorial(int count) {
  double factorial = 1;
  for (int i = 2; i <= count; ++i) factorial *= i;
  return 1 / factorial;
}

// (exp(B) - I) / B, the sum of B^p / (p + 1)!. Paterson and Stockmeyer's scheme takes the terms four at a time.
Jet exponential_quotient(const Jet& b) {
  // At a norm of one half, the terms after these are below epsilon. Each derivative uses up one.
  constexpr int kTermsOfValue = 14;
  constexpr int kGroup = 4;
  const int groups = (kTermsOfValue + b.directions() + kGroup - 1) / kGroup;
  const Jet square = product(b, b);
  const Jet cube = product(square, b);
  const Jet fourth_power = product(square, square);

  const auto group_from = [&](int power) {
    const double of_identity = reciprocal_factorial(power + 1);
    const double of_b = reciprocal_factorial(power + 2);
    const double of_square = reciprocal_factorial(power + 3);
    const double of_cube = reciprocal_factorial(power + 4);
    Jet sum = zeros_like(b);
    for (size_t i = 0; i < sum.values().size(); ++i) {
      sum.values()[i] = of_cube * cube.values()[i] + of_square * square.values()[i] + of_b * b.values()[i];
    }
    for (int64_t i = 0; i < b.order(); ++i) sum.part(0)[i * b.order() + i] += of_identity;
    return sum;
  };

  Jet total = group_from((groups - 1) * kGroup);
  for (int group = groups - 2; group >= 0; --group) {
    Jet next = group_from(group * kGroup);
    add_product(fourth_power, total, next);
    total = std::move(next);
  }
  return total;
}

// exp(t A), held as diag(c) + t G. Each c[i] is 1 or 0. G stays near A while t is small, so it cannot underflow.
class PartialExponential {
 public:
  PartialExponential(const Jet& a, double t) : t_(t), c_(a.order(), 1), g_(zeros_like(a)), scaled_(zeros_like(a)) {
    set_to_multiple(t, a, scaled_);
    add_product(a, exponential_quotient(scaled_), g_);
  }

  // The square is diag(c) + 2 t H, where H[i, j] = (c[i] + c[j]) / 2 G[i, j] + (t / 2 G G)[i, j].
  // Returns how many times smaller its norm is than if none of its terms had cancelled.
  double square() {
    absorb_identity_where_decayed();
    const int64_t n = g_.order();
    const std::vector<double> ones(n, 1);
    const double uncancelled_norm = std::ranges::max(magnitudes_times(magnitudes_times(ones)));

    Jet h = g_;
    for (int subset = 0; subset < h.num_parts(); ++subset) {
      double* const part = h.part(subset);
      for (int64_t i = 0; i < n; ++i) {
        for (int64_t j = 0; j < n; ++j) part[i * n + j] *= (c_[i] + c_[j]) / 2;
      }
    }
    set_to_multiple(t_ / 2, g_, scaled_);
    add_product(scaled_, g_, h);
    g_ = std::move(h);
    t_ *= 2;
    return uncancelled_norm / std::ranges::max(magnitudes_times(ones));
  }

  // For when t has reached 1.
  Jet finish() {
    for (int64_t i = 0; i < g_.order(); ++i) g_.part(0)[i * g_.order() + i] += c_[i];
    return std::move(g_);
  }

 private:
  // The magnitudes of the elements of exp(t A), times a vector.
  std::vector<double> magnitudes_times(const std::vector<double>& x) const {
    const int64_t n = g_.order();
    std::vector<double> result(n);
    for (int64_t i = 0; i < n; ++i) {
      const double* const row = g_.part(0) + i * n;
      double sum = 0;
      for (int64_t j = 0; j < n; ++j) sum += std::abs(t_ * row[j] + (i == j ? c_[i] : 0)) * x[j];
      result[i] = sum;
    }
    return result;
  }

  // An element that decays to zero would lose its digits as a difference from 1.
  void absorb_identity_where_decayed() {
    for (int64_t i = 0; i < g_.order(); ++i) {
      double& element = g_.part(0)[i * g_.order() + i];
      const double whole = 1 + t_ * element;
      if (c_[i] == 1 && whole < 0.5) {
        element = whole / t_;
        c_[i] = 0;
      }
    }
  }

  double t_;
  std::vector<double> c_;
  Jet g_;
  Jet scaled_;  // Work space.
};

struct Attempt {
  Jet result;
  double worst_cancellation;
};

Attempt scale_and_square(const Jet& a) {
  const int squarings = count_squarings(a.order(), a.part(0));
  PartialExponential partial(a, std::ldexp(1.0, -squarings));
  double worst_cancellation = 1;
  for (int i = 0; i < squarings; ++i) worst_cancellation = std::max(worst_cancellation, partial.square());
  return {.result = partial.finish(), .worst_cancellation = worst_cancellation};
}

Jet through_schur_form(const Jet& a) {
  Jet basis = zeros_like(a);
  Jet inverse_basis = zeros_like(a);
  std::vector<double> t(a.order() * a.order());
  balanced_schur(a.order(), a.part(0), t.data(), basis.part(0), inverse_basis.part(0));

  Jet triangular = product(product(inverse_basis, a), basis);
  std::ranges::copy(t, triangular.part(0));  // Its zeros must be exact.
  return product(product(basis, scale_and_square(triangular).result), inverse_basis);
}

// For each row, how far rounding can move the eigenvalues that it has a part in. The products of opposite elements do
// not change when the matrix is balanced, and are zero if it is triangular.
std::vector<double> rounding_shifts(int64_t n, const double* a) {
  constexpr double kNoise = 4 * std::numeric_limits<double>::epsilon();
  std::vector<double> shifts(n);
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      shifts[i] += kNoise * std::sqrt(std::abs(a[i * n + j])) * std::sqrt(std::abs(a[j * n + i]));
    }
  }
  return shifts;
}

// exp(A + sign diag(shifts)).
Jet shifted_exponential(int64_t n, const double* a, double sign, const std::vector<double>& shifts) {
  constexpr double kLargest = std::numeric_limits<double>::max();
  Jet shifted(n, /*directions=*/0);
  std::copy_n(a, n * n, shifted.part(0));
  for (int64_t i = 0; i < n; ++i) {
    shifted.part(0)[i * n + i] = std::clamp(a[i * n + i] + sign * shifts[i], -kLargest, kLargest);
  }
  return exponential(shifted);
}

}  // namespace

// A large shift does no harm to an eigenvalue that is far more negative still, as in a stiff matrix. So this tries the
// shifts in both directions, and sees whether a row of the result changes by more than its size.
bool is_exponential_lost_to_rounding(int64_t n, const double* a) {
  constexpr double kHarmlessShift = 0.1;
  const std::vector<double> shifts = rounding_shifts(n, a);
  if (std::ranges::all_of(shifts, [](double shift) { return shift <= kHarmlessShift; })) return false;

  const Jet lowered = shifted_exponential(n, a, -1, shifts);
  const Jet raised = shifted_exponential(n, a, 1, shifts);
  for (int64_t i = 0; i < n; ++i) {
    const double* const low = lowered.part(0) + i * n;
    const double* const high = raised.part(0) + i * n;
    if (!all_finite(low, n)) continue;  // The overflow is real.
    double size = 0;
    double change = 0;
    for (int64_t j = 0; j < n; ++j) {
      size += std::abs(low[j]);
      change += std::abs(high[j] - low[j]);
    }
    if (change > size || std::isnan(change)) return true;
  }
  return false;
}

Jet exponential(const Jet& a) {
  // The square of an orthogonal matrix cancels by a factor of about sqrt(n), which is harmless. Up to this many times
  // more, the errors on rotated triangular matrices were within what rounding their elements causes.
  constexpr double kMostCancellation = 100;
  Attempt direct = scale_and_square(a);
  if (direct.worst_cancellation > kMostCancellation * std::sqrt(static_cast<double>(a.order()))) {
    return through_schur_form(a);
  }
  return std::move(direct.result);
}

}  // namespace tapeflow::kernels
