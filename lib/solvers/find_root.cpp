// Newton's method, written as loops over tensors so that it can be traced and batched. No test in it depends on the
// units of the unknowns or of the equations.
#include "tapeflow/solvers/find_root.hpp"

#include <cmath>

#include "lib/solvers/linearization.hpp"
#include "lib/solvers/loop.hpp"
#include "tapeflow/ensure.hpp"
#include "tapeflow/graph/control_flow.hpp"

namespace tapeflow::solvers {
namespace {

constexpr std::string_view kName = "find_root";

// How many rounding errors of the unknowns a value of the function may amount to, and count as zero: at any time, and
// once no step makes progress.
constexpr double kRoundingErrors = 2;
constexpr double kRoundingErrorsWhenStuck = 1000;

constexpr double kShareOfCoupledScale = 0.1;

using Equations = std::function<Tensor(const Tensor&)>;

/// All tensors with a value for each unknown or equation are vectors.
struct Iterate {
  Tensor y;
  Tensor value;      // Of the function at `y`.
  Tensor largest_y;  // The magnitudes so far give the scales for a root at zero.
  Tensor largest_value;
  Tensor iterations;
  Tensor is_root;
  Tensor is_stuck;
  Tensor is_singular;

  auto tensors() { return std::tie(y, value, largest_y, largest_value, iterations, is_root, is_stuck, is_singular); }
};

struct Trial {
  Tensor fraction;  // Of the full step.
  Tensor y;
  Tensor value;
  Tensor is_better;

  auto tensors() { return std::tie(fraction, y, value, is_better); }
};

class Newton {
 public:
  Newton(Equations f, Tensor atol) : f_(std::move(f)), atol_(std::move(atol)), epsilon_(epsilon_of(atol_.dtype())) {}

  Iterate solve(const Tensor& start, int64_t max_iterations) const {
    const Tensor value = f_(start);
    const Tensor no = constant(false);
    Iterate first{.y = start,
                  .value = value,
                  .largest_y = abs(start),
                  .largest_value = abs(value),
                  .iterations = constant(0, int64),
                  .is_root = reduce_all(value == 0),
                  .is_stuck = no,
                  .is_singular = no};
    const auto goes_on = [&](const Iterate& now) {
      return ~now.is_root & ~now.is_stuck & (now.iterations < max_iterations);
    };
    return repeat_while(
        goes_on, [&](const Iterate& now) { return advance(now); }, std::move(first));
  }

 private:
  Iterate advance(const Iterate& now) const {
    const Tensor jacobian = jacobian_matrix(f_, now.y);
    const FactoredMatrix factors(jacobian);
    const Tensor newton_step = -factors.solve(now.value);
    const Tensor has_step = all_finite(newton_step);
    const Tensor step = where(has_step, newton_step, 0);

    const Tensor slopes = abs(finite_or_zero(jacobian));
    const Tensor rounding_of_value = epsilon_ * linalg::matvec(slopes, abs(now.y));
    // Near a root at zero the rounding errors vanish too, so there the values so far must give a scale.
    const Tensor typical_value = minimum(now.largest_value, linalg::matvec(slopes, now.largest_y));
    const Tensor negligible = kRoundingErrors * rounding_of_value + epsilon_ * epsilon_ * typical_value;
    const Tensor is_close =
        reduce_all(abs(now.value) <= negligible) | (has_step & reduce_all(abs(step) <= atol_) & reduce_any(step != 0));

    const Trial trial =
        damped(now, factors, step, scales_of_unknowns(now, slopes, factors, step), /*may_halve=*/~is_close);
    // A function that only tends to zero, such as exp(-y), would otherwise seem to have a root where it underflows.
    const Tensor underflows = largest_magnitude(now.value) < smallest_normal_of(now.y.dtype());
    const Tensor is_stuck = ~trial.is_better | underflows;
    const Tensor is_noise = has_step & is_within_noise(now, step, typical_value, rounding_of_value);

    Iterate next = now;
    next.y = where(trial.is_better, trial.y, now.y);
    next.value = where(trial.is_better, trial.value, now.value);
    next.largest_y = maximum(now.largest_y, abs(next.y));
    next.largest_value = maximum(now.largest_value, abs(next.value));
    next.iterations = now.iterations + 1;
    next.is_root = is_close | (is_stuck & is_noise) | (~underflows & reduce_all(next.value == 0));
    next.is_stuck = is_stuck;
    next.is_singular = ~has_step;
    return next;
  }

  /// An unknown that stays near zero takes its scale from those that it is coupled to. Otherwise its rounding errors
  /// would count as much as their progress.
  static Tensor scales_of_unknowns(const Iterate& now, const Tensor& slopes, const FactoredMatrix& factors,
                                   const Tensor& step) {
    const Tensor own = maximum(now.largest_y, abs(step));
    const Tensor coupled = abs(factors.solve(generic_weights(own, 0) * linalg::matvec(slopes, own)));
    return maximum(own, kShareOfCoupledScale * finite_or_zero(coupled));
  }

  /// Halves the step until it leads closer to the root. Distance is measured by the next step that the same Jacobian
  /// would give, which is Deuflhard's natural monotonicity test, and needs no weights for the equations.
  Trial damped(const Iterate& now, const FactoredMatrix& factors, const Tensor& step, const Tensor& scale,
               const Tensor& may_halve) const {
    const auto distance = [&](const Tensor& correction) { return reduce_sum(abs(divide_no_nan(correction, scale))); };
    const Tensor distance_now = distance(step);

    const auto halve = [&](const Trial& last) {
      const Tensor fraction = last.fraction / 2;
      const Tensor y = now.y + fraction * step;
      const Tensor value = f_(y);
      const Tensor is_closer = distance(factors.solve(value)) < (1 - fraction / 4) * distance_now;
      return Trial{.fraction = fraction, .y = y, .value = value, .is_better = is_closer & all_finite(value)};
    };
    const auto goes_on = [&](const Trial& last) {
      const Tensor still_moves = reduce_any(last.fraction * abs(step) > epsilon_ * abs(now.y));
      return ~last.is_better & ((last.fraction > 1) | (may_halve & still_moves));
    };
    const Tensor twice = constant(2, now.y.dtype());
    return repeat_while(goes_on, halve, Trial{twice, now.y, now.value, constant(false)});
  }

  /// Whether rounding inside the function explains why no step makes progress. Near a minimum of |f| that is no root,
  /// the step is long and the value is not small.
  Tensor is_within_noise(const Iterate& now, const Tensor& step, const Tensor& typical_value,
                         const Tensor& rounding_of_value) const {
    const double half_the_digits = std::sqrt(epsilon_);
    const Tensor step_is_short = reduce_all(abs(step) <= half_the_digits * abs(now.y));
    const Tensor noise = half_the_digits * typical_value + kRoundingErrorsWhenStuck * rounding_of_value;
    return step_is_short | reduce_all(abs(now.value) <= noise);
  }

  Equations f_;
  Tensor atol_;
  double epsilon_;
};

/// The root, or an error that says why there is none.
Tensor checked_root(const Iterate& last) {
  const Tensors figures{last.iterations, largest_magnitude(last.value)};
  const Tensor has_started = all_finite(last.value) & all_finite(last.y);
  const Tensor has_failed = has_started & ~last.is_root;

  Tensor root = ensure(last.y, has_started, "find_root: the start, or the function's value there, is NaN or infinite");
  root = ensure(root, ~(has_failed & last.is_singular),
                "find_root: the function's Jacobian is singular or not finite in iteration {}, where |f| is {}; "
                "there may be no root nearby, so try another start",
                figures);
  root = ensure(root, ~(has_failed & last.is_stuck & ~last.is_singular),
                "find_root: no step leads closer to a root in iteration {}, where |f| is {}; there may be none nearby, "
                "so try another start, or give atol if the function is noisy",
                figures);
  return ensure(root, ~(has_failed & ~last.is_stuck),
                "find_root: no root was found in {} iterations, and |f| is still {}; try another start, or raise "
                "max_iterations",
                figures);
}

void check_value(const Tensor& value, const Tensor& y) {
  const bool sizes_are_known = value.shape().is_fully_defined() && y.shape().is_fully_defined();
  if (value.dtype() != y.dtype() || (sizes_are_known && value.size() != y.size())) {
    fail("find_root: the function gives {} for the unknowns {}, but must give one equation of their dtype for each",
         describe(value), describe(y));
  }
}

}  // namespace

Tensor find_root(const std::function<Tensor(const Tensor&)>& f, const Tensor& start, const FindRootOptions& options) {
  if (!f) fail("find_root: the function is empty");
  if (options.max_iterations < 1) fail("find_root: max_iterations must be positive, not {}", options.max_iterations);
  check_start(kName, start);
  check_number_of_unknowns(kName, start, "solve independent equations with tf::vmap");

  const auto equations = [&](const Tensors& arguments) {
    const Tensor value = f(arguments[0]);
    check_value(value, arguments[0]);
    return shaped_like(value, flat(arguments[0]));
  };
  const Closure closure = closure_convert(kName, equations, {start});

  // The iteration is not differentiated.
  const Tensor guess = stop_gradient(start);
  const Tensors constants = without_gradients(closure.captures);
  const auto on_vectors = [&](const Tensor& y) { return closure.function({shaped_like(y, guess)}, constants); };
  const Tensor atol = flat(absolute_tolerance(kName, options.atol, guess) + zeros_like(guess));
  const Iterate last = Newton(on_vectors, atol).solve(flat(guess), options.max_iterations);

  return attach_gradient(shaped_like(checked_root(last), guess), closure.captures, implicit_rule(closure.function));
}

}  // namespace tapeflow::solvers
