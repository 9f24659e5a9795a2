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

// A function value counts as zero if this many rounding errors in the unknowns could account for it. The second limit
// applies once no step makes progress.
constexpr double kRoundingErrors = 2;
constexpr double kRoundingErrorsWhenStuck = 16;

// Unless the function value has fallen to this fraction of its largest, a root is accepted only if the function is
// linear over that many rounding errors of the unknowns.
constexpr double kClearDecrease = 1e-3;
constexpr double kRoundingErrorsOfLinearity = 1024;

// The longest step, as a multiple of the largest unknown so far. From a nearly flat start, a full step would land where
// one rounding error spans a whole period of a sine. The limit is not a whole number, since a multiple of a start such
// as pi would be just as flat.
constexpr double kLongestStepInSizes = 20.3;
constexpr double kLongStep = 0.1;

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

/// The linear approximation of the function at an iterate.
struct Linearization {
  Tensor jacobian;
  Tensor abs_jacobian;  // With zeros for the elements that are not finite.
  FactoredMatrix factors;

  /// Scales for the unknowns. One that stays near zero takes its scale from those that it is coupled to. Otherwise its
  /// rounding errors would weigh as much as real progress in the others.
  Tensor with_coupling(const Tensor& scales) const {
    const Tensor coupled = abs(factors.solve(generic_weights(scales, 0) * linalg::matvec(abs_jacobian, scales)));
    return maximum(scales, kShareOfCoupledScale * finite_or_zero(coupled));
  }
};

/// Whether an iterate is a root, up to the rounding of the unknowns, and up to the noise that may be in the function.
struct Closeness {
  Tensor within_rounding;
  Tensor within_noise;
};

class Newton {
 public:
  Newton(Equations f, Tensor atol) : f_(std::move(f)), atol_(std::move(atol)), epsilon_(epsilon_of(atol_.dtype())) {}

  Iterate solve(const Tensor& start, int64_t max_iterations) const {
    const Tensor value = f_(start);
    const Tensor no = constant(false);
    const Iterate first{.y = start,
                        .value = value,
                        .largest_y = abs(start),
                        .largest_value = abs(value),
                        .iterations = constant(0, int64),
                        .is_root = reduce_all(value == 0),
                        .is_stuck = no,
                        .is_singular = no};
    const auto should_continue = [&](const Iterate& now) {
      return ~now.is_root & ~now.is_stuck & (now.iterations < max_iterations);
    };
    return repeat_while(
        should_continue, [&](const Iterate& now) { return advance(now); }, first);
  }

 private:
  Iterate advance(const Iterate& now) const {
    const Tensor jacobian = jacobian_matrix(f_, now.y);
    const Linearization linearization{jacobian, abs(finite_or_zero(jacobian)), FactoredMatrix(jacobian)};
    const Tensor newton_step = -linearization.factors.solve(now.value);
    const Tensor has_step = all_finite(newton_step);
    const Tensor step = where(has_step, newton_step, 0);

    const Tensor is_within_atol = has_step & reduce_all(abs(step) <= atol_) & reduce_any(step != 0);
    const Closeness closeness = closeness_of(now, linearization, step);
    const Tensor is_close = closeness.within_rounding | is_within_atol;
    const Trial trial = damped(now, linearization, step, /*may_halve=*/~is_close);
    // A function that only tends to zero, such as exp(-y), would otherwise seem to have a root where it underflows.
    const Tensor underflows = largest_magnitude(now.value) < smallest_normal_of(now.y.dtype());
    const Tensor is_stuck = ~trial.is_better | underflows;

    Iterate next = now;
    next.y = where(trial.is_better, trial.y, now.y);
    next.value = where(trial.is_better, trial.value, now.value);
    next.largest_y = maximum(now.largest_y, abs(next.y));
    next.largest_value = maximum(now.largest_value, abs(next.value));
    next.iterations = now.iterations + 1;
    next.is_root =
        is_close | (is_stuck & has_step & closeness.within_noise) | (~underflows & reduce_all(next.value == 0));
    next.is_stuck = is_stuck;
    next.is_singular = ~has_step;
    return next;
  }

  Closeness closeness_of(const Iterate& now, const Linearization& linearization, const Tensor& step) const {
    // Near a root at zero the rounding errors vanish too, so there the values so far must give a scale.
    const double half_the_digits = std::sqrt(epsilon_);
    const double most_digits = std::pow(epsilon_, 3.0 / 4);
    const Tensor sizes = where(abs(now.y) <= most_digits * now.largest_y, now.largest_y, abs(now.y));
    const Tensor typical_value = minimum(now.largest_value, linalg::matvec(linearization.abs_jacobian, sizes));
    const Tensor rounding = epsilon_ * linalg::matvec(linearization.abs_jacobian, abs(now.y));
    const Tensor negligible = kRoundingErrors * rounding + epsilon_ * epsilon_ * typical_value;
    const Tensor noise = kRoundingErrorsWhenStuck * rounding + half_the_digits * typical_value;

    // Near a minimum of |f| that is no root, the value may be small but the step is long.
    const Tensor scales = minimum(linearization.with_coupling(sizes), largest_magnitude(sizes));
    const Tensor is_near = reduce_all(abs(step) <= std::sqrt(half_the_digits) * scales);
    const Tensor is_credible =
        is_near & (reduce_all(abs(now.value) <= kClearDecrease * now.largest_value) | is_linear(now, linearization));
    const Tensor step_is_tiny = reduce_all(abs(step) <= most_digits * abs(now.y));
    return {.within_rounding = is_credible & reduce_all(abs(now.value) <= negligible),
            .within_noise = is_credible & (step_is_tiny | reduce_all(abs(now.value) <= noise))};
  }

  /// Whether the function is linear around the iterate. That tells a root from a pole, where one rounding error in the
  /// unknowns could account for any function value.
  Tensor is_linear(const Iterate& now, const Linearization& linearization) const {
    const Tensor change = kRoundingErrorsOfLinearity * epsilon_ * generic_weights(now.y, 1) * now.y;
    const Tensor mismatch = f_(now.y + change) - now.value - linalg::matvec(linearization.jacobian, change);
    return reduce_all(abs(mismatch) <= linalg::matvec(linearization.abs_jacobian, abs(change)) / 2);
  }

  /// Halves the step until it leads closer to the root. Distance is measured by the next step that the same Jacobian
  /// would give, which is Deuflhard's natural monotonicity test, and needs no weights for the equations.
  Trial damped(const Iterate& now, const Linearization& linearization, const Tensor& step,
               const Tensor& may_halve) const {
    const Tensor scale = linearization.with_coupling(maximum(now.largest_y, abs(step)));
    const auto distance = [&](const Tensor& correction) { return reduce_sum(abs(divide_no_nan(correction, scale))); };
    const Tensor distance_now = distance(step);
    const Tensor allowed =
        divide_no_nan(kLongestStepInSizes * largest_magnitude(now.largest_y), largest_magnitude(step));
    const Tensor before_first = 2 * where(allowed > 0, minimum(allowed, 1), 1);

    const auto halve = [&](const Trial& last) {
      const Tensor fraction = last.fraction / 2;
      const Tensor y = now.y + fraction * step;
      const Tensor value = f_(y);
      // Far out on a flat tail, a long step may not yet change the value at all.
      const Tensor is_long = reduce_any(fraction * abs(step) > kLongStep * now.largest_y);
      const Tensor crosses_flat = is_long & (fraction < 1) & reduce_all(value == now.value);
      const Tensor is_closer =
          crosses_flat | (distance(linearization.factors.solve(value)) < (1 - fraction / 4) * distance_now);
      return Trial{.fraction = fraction, .y = y, .value = value, .is_better = is_closer & all_finite(value)};
    };
    const auto should_continue = [&](const Trial& last) {
      const Tensor still_moves = reduce_any(last.fraction * abs(step) > epsilon_ * abs(now.y));
      return ~last.is_better & ((last.fraction == before_first) | (may_halve & still_moves));
    };
    return repeat_while(should_continue, halve, Trial{before_first, now.y, now.value, constant(false)});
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
                "find_root: no root was found by iteration {}, where |f| is still {}; try another start, or raise "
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
