#include "lib/solvers/ode/integration.hpp"

#include <limits>

#include "lib/solvers/loop.hpp"
#include "lib/solvers/ode/jumps.hpp"
#include "lib/trace/custom_gradient/recompute.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/ensure.hpp"
#include "tapeflow/transform/scan.hpp"

namespace tapeflow::solvers {
namespace {

// The usual controller: the next step aims at a little less than the tolerance, and changes by a limited factor.
constexpr double kErrorOrder = 5;
constexpr double kSafety = 0.9;
constexpr double kLeastFactor = 0.2;
constexpr double kMostFactor = 8;

// As fractions of the whole time.
constexpr double kLongestFirstStep = 1e-3;
constexpr double kDefaultMaxStep = 0.1;
// The first step changes the state by at most this fraction.
constexpr double kFirstChange = 0.01;

// Times that differ by fewer rounding errors than this cannot be told apart.
constexpr double kRoundingErrorsOfTime = 16;
constexpr double kTimeEpsilon = std::numeric_limits<double>::epsilon();

// `default_atol` multiplies the small elements of the state by this. It is not a simple fraction, so that it changes
// how they are rounded.
constexpr double kTestFactor = 0.7390851332;
// It perturbs the other elements by about this many rounding errors, which reveals a slope that consists of their
// noise.
constexpr double kRoundingErrorsOfJitter = 32;
constexpr double kMostDisproportion = 0.01;

// An element of a derivative needs no relative accuracy below this fraction of its largest value.
constexpr double kNegligibleDerivative = 1e-3;

/// Times are counted from the first, so that a late first time costs no precision.
struct Progress {
  Tensor time;
  OdePoint point;
  Tensor largest;  // The largest magnitude of any element so far.

  // The derivative of `point` along the direction, if there is one, and each element's largest magnitude so far.
  OdePoint tangent;
  Tensor largest_tangent;

  // In a search for jumps: each element's largest slope so far, and whether the last step crossed one.
  Tensor largest_slope;
  Tensor has_jumped;

  Tensor next_size;  // Positive in either direction.
  Tensor attempts;   // Since the last of the times.
  Tensor was_rejected;
  Tensor has_failed;  // Whether one of the times was not reached.

  // The last attempt, which is an accepted step whenever the solution is interpolated.
  Tensor last_time;
  OdePoint last_point;
  Tensor last_size;
  Tensors last_curve;

  auto tensors() {
    return std::tie(time, point.y, point.slope, largest, tangent.y, tangent.slope, largest_tangent, largest_slope,
                    has_jumped, next_size, attempts, was_rejected, has_failed, last_time, last_point.y,
                    last_point.slope, last_size, last_curve);
  }
};

class Integration {
 public:
  /// `jumps` needs a `direction`.
  Integration(const OdeSettings& settings, const OdeInputs& inputs, const OdeDirection* direction = nullptr,
              const JumpSearch* jumps = nullptr)
      : settings_(settings),
        method_(step_method(settings.method)),
        inputs_(inputs),
        direction_(direction),
        jumps_(jumps),
        dtype_(inputs.start.dtype()),
        first_time_(inputs.times(0)),
        earliest_(stop_gradient(reduce_min(inputs.times))),
        latest_(stop_gradient(reduce_max(inputs.times))),
        duration_(latest_ - earliest_),
        sign_(stop_gradient(sign(inputs.times(-1) - first_time_))),
        slope_(slope_with(first_time_, inputs.captures)),
        jitter_(1 + kRoundingErrorsOfJitter * epsilon_of(dtype_) * generic_weights(inputs.start, 0)) {}

  Tensor solve() const {
    const auto [last, states] = pass_all_times();
    return checked(states, last);
  }

  MovingJump find_jump() const {
    const Progress last = pass_all_times().first;
    return {.is_crossed = last.has_jumped, .from = first_time_ + last.last_time, .to = first_time_ + last.time};
  }

 private:
  /// The progress at the end, and the state at each of the times.
  std::pair<Progress, Tensor> pass_all_times() const {
    const Progress first = first_progress();
    const auto reach = [&](const Tensors& carry, const Tensors& target_and_gap) {
      const Tensor& target = target_and_gap[0];
      const Progress now = advance_to(from_tensors(first, carry), stop_gradient(target), target_and_gap[1]);
      return std::pair(to_tensors(now), state_at(target, now));
    };

    const Tensor targets = inputs_.times - first_time_;
    const Tensor earlier_targets = concat({targets(Slice{0, 1}), targets(Slice{0, -1})}, 0);
    const Tensor gaps = stop_gradient(abs(targets - earlier_targets));
    // Unless they are recomputed, the scan would save the steps between all of the times at once.
    const auto reach_unsaved = [&](const Tensors& carry, const Tensors& target_and_gap) {
      const bool is_recomputed = stops_at_times() && carry[0].is_symbolic();
      if (!is_recomputed) return reach(carry, target_and_gap);

      const auto reach_flat = [&](const Tensors& arguments) {
        const auto [next, state] = reach(head(arguments, carry.size()), tail(arguments, carry.size()));
        return concatenated(next, {state});
      };
      const Tensors results = recompute_on_any_path(reach_flat, concatenated(carry, target_and_gap));
      return std::pair(head(results, carry.size()), results.back());
    };
    const auto [last, states] = scan(reach_unsaved, to_tensors(first), Tensors{targets, gaps});
    return {from_tensors(first, last), states};
  }

  /// Whether a step ends exactly at each of the times. The gradient of the scan repeats the steps between two times, in
  /// a plan that may round differently and so choose other steps. Those must end where the original ones did.
  bool stops_at_times() const { return direction_ != nullptr; }

  /// For a target that the last step has reached.
  Tensor state_at(const Tensor& target, const Progress& now) const {
    const auto offset_from = [&](const Tensor& time) { return where(now.has_failed, 0, target - time); };
    // This step has size zero. It only provides the derivatives with respect to the time.
    if (stops_at_times()) return method_.step(slope_, now.time, now.point, offset_from(now.time)).end.y;
    return method_.interpolate(slope_, now.last_time, now.last_point, now.last_size, now.last_curve,
                               offset_from(now.last_time));
  }

  /// The time that the slope gets.
  Tensor time_after(const Tensor& first_time, const Tensor& elapsed) const {
    // Rounding must not carry the time past either end, where the slope may not be defined.
    const Tensor time = first_time + elapsed;
    return cast(time + stop_gradient(clip_by_value(time, earliest_, latest_) - time), dtype_);
  }

  Slope slope_with(const Tensor& first_time, const Tensors& captures) const {
    return [this, first_time, captures](const Tensor& elapsed, const Tensor& y) {
      return settings_.slope({time_after(first_time, elapsed), y}, captures);
    };
  }

  Progress first_progress() const {
    const Tensor zero = constant(0.0);
    const OdePoint start{inputs_.start, slope_(zero, inputs_.start)};
    const Tensor largest = largest_magnitude(stop_gradient(start.y));
    const Tensor fastest = largest_magnitude(stop_gradient(start.slope));
    const Tensor size_for_first_change = kFirstChange * cast(divide_no_nan(largest, fastest), float64);
    const Tensor longest = kLongestFirstStep * duration_;
    const Tensor size = maximum(where(size_for_first_change > 0, minimum(size_for_first_change, longest), longest),
                                2 * resolution_at(zero));

    Progress first{.time = zero,
                   .point = start,
                   .largest = largest,
                   .tangent = {},
                   .largest_tangent = {},
                   .largest_slope = jumps_ != nullptr ? abs(start.slope) : Tensor(),
                   .has_jumped = jumps_ != nullptr ? constant(false) : Tensor(),
                   .next_size = size,
                   .attempts = constant(0, int64),
                   .was_rejected = constant(false),
                   .has_failed = constant(false),
                   .last_time = zero,
                   .last_point = start,
                   .last_size = zero,
                   .last_curve = Tensors(method_.curve_length, zeros_like(start.y))};
    if (direction_ == nullptr) return first;

    const auto slope_at_start = [&](const Slope& slope, const Tensors& y) { return Tensors{slope(zero, y[0])}; };
    const Tensor tangent_slope = along_direction(slope_at_start, {start.y}, {direction_->start}).second[0];
    first.tangent = {direction_->start, finite_or_zero(tangent_slope)};
    first.largest_tangent = abs(direction_->start);
    return first;
  }

  /// The values of `f(slope, state)`, and their derivatives as the state changes by `tangents` and the captures by the
  /// direction. No gradient passes through either.
  std::pair<Tensors, Tensors> along_direction(const std::function<Tensors(const Slope&, const Tensors&)>& f,
                                              const Tensors& state, Tensors tangents) const {
    const Tensors constants = without_gradients(inputs_.captures);
    Tensors point = without_gradients(state);
    for (size_t i = 0; i < constants.size(); ++i) {
      if (!direction_->captures[i].defined()) continue;
      point.push_back(constants[i]);
      tangents.push_back(direction_->captures[i]);
    }

    const auto of_point = [&](Tensors moved) {
      Tensors captures = constants;
      size_t next = state.size();
      for (size_t i = 0; i < captures.size(); ++i) {
        if (direction_->captures[i].defined()) captures[i] = moved[next++];
      }
      moved.resize(state.size());
      return f(slope_with(stop_gradient(first_time_), captures), moved);
    };
    const auto [values, derivatives] = jvp(of_point, point, tangents);
    return {without_gradients(values), without_gradients(derivatives)};
  }

  /// Steps until `target` is within the last step, or until the integration fails. `gap` is the distance from the
  /// target before.
  Progress advance_to(Progress from, const Tensor& target, const Tensor& gap) const {
    from.attempts = where(from.has_failed, from.attempts, 0);
    const auto goes_on = [&](const Progress& now) {
      const Tensor must_stop = jumps_ != nullptr ? is_at_limit(now) | now.has_jumped : is_at_limit(now);
      return is_short_of(now, target) & ~must_stop;
    };
    const Tensor stop = stops_at_times() ? target : sign_ * duration_;
    Progress end = repeat_while(
        goes_on, [&](const Progress& now) { return attempt_step(now, stop, gap); }, from);
    end.has_failed = is_short_of(end, target);
    return end;
  }

  static Tensor is_short_of(const Progress& now, const Tensor& target) { return abs(now.time) < abs(target); }
  /// The shortest step that moves the time reliably.
  Tensor resolution_at(const Tensor& time) const {
    return kRoundingErrorsOfTime * kTimeEpsilon * maximum(abs(time), kTimeEpsilon * duration_);
  }
  Tensor has_collapsed(const Progress& now) const { return now.next_size < resolution_at(now.time); }
  Tensor is_at_limit(const Progress& now) const { return has_collapsed(now) | (now.attempts >= settings_.max_steps); }

  /// The step does not go past the time `stop`.
  Progress attempt_step(const Progress& now, const Tensor& stop, const Tensor& gap) const {
    const Tensor remaining = abs(stop) - abs(now.time);
    const Tensor length = minimum(minimum(now.next_size, longest_step(gap)), remaining);
    const Tensor size = sign_ * length;

    Progress next = now;
    const Tensor error_ratio =
        direction_ == nullptr ? step_solution(now, size, next) : step_with_tangent(now, size, next);
    const Tensor is_accepted = error_ratio <= 1;

    const Tensor end_time = where(length < remaining, now.time + size, stop);
    next.time = where(is_accepted, end_time, now.time);
    next.largest = maximum(now.largest, largest_magnitude(stop_gradient(next.point.y)));
    next.attempts = now.attempts + 1;
    next.was_rejected = ~is_accepted;
    next.last_time = now.time;
    next.last_point = now.point;
    next.last_size = size;
    if (jumps_ != nullptr) look_for_jump(now, next);

    const Tensor ideal_factor = kSafety * pow(maximum(error_ratio, kTimeEpsilon), -1 / kErrorOrder);
    const Tensor most_factor = where(now.was_rejected, constant(1.0), kMostFactor);
    next.next_size = length * where(ideal_factor > kLeastFactor, minimum(ideal_factor, most_factor), kLeastFactor);
    // A step that was shortened to hit a limit is no reason to shrink the next one.
    const Tensor was_cut = is_accepted & (length < now.next_size);
    next.next_size = where(was_cut, maximum(next.next_size, now.next_size), next.next_size);
    return next;
  }

  /// After a rejected step `next` is at the same point as `now`, so there is nothing to find.
  void look_for_jump(const Progress& now, Progress& next) const {
    const auto point_of = [&](const Progress& at) {
      return TimedPoint{.t = time_after(first_time_, at.time), .y = at.point.y, .slope = at.point.slope};
    };
    next.largest_slope = maximum(now.largest_slope, abs(next.point.slope));
    next.has_jumped = jumps_->finds_jump(point_of(now), point_of(next), now.tangent.y, next.largest_slope);
  }

  Tensor longest_step(const Tensor& gap) const {
    if (settings_.max_step) return constant(*settings_.max_step);
    // If the slope depends on the time, an input may switch on without warning, and a long step would skip over it.
    Tensor usual = kDefaultMaxStep * duration_;
    return settings_.uses_time ? where(gap > 0, minimum(gap, usual), usual) : usual;
  }

  // The next two try a step, put its outcome into `next`, and give the ratio of its error to the tolerance.

  Tensor step_solution(const Progress& now, const Tensor& size, Progress& next) const {
    const OdeStep step = method_.step(slope_, now.time, now.point, size);
    Tensor error_ratio = error_ratio_of_solution(now, size, step);
    next.point = chosen(error_ratio <= 1, step.end, now.point);
    next.last_curve = step.curve;
    return error_ratio;
  }

  Tensor step_with_tangent(const Progress& now, const Tensor& size, Progress& next) const {
    const auto trial = [&](const Slope& slope, const Tensors& point) {
      const OdeStep step = method_.step(slope, now.time, {point[0], point[1]}, size);
      return Tensors{step.end.y, step.end.slope, step.error};
    };
    const auto [values, tangents] = along_direction(trial, to_tensors(now.point), to_tensors(now.tangent));
    const OdeStep step{.end = {values[0], values[1]}, .error = values[2], .curve = {}};
    // Forward mode gives NaN at an infinite slope even where the gradient itself is masked. That must not stop the
    // steps.
    const OdeStep tangent_step{.end = {finite_or_zero(tangents[0]), finite_or_zero(tangents[1])},
                               .error = finite_or_zero(tangents[2]),
                               .curve = {}};

    const Tensor largest_tangent = maximum(now.largest_tangent, abs(tangent_step.end.y));
    const Tensor noise =
        method_.rounding_noise * epsilon_of(dtype_) * maximum(largest_magnitude(largest_tangent), now.largest);
    const Tensor tangent_atol =
        settings_.rtol * kNegligibleDerivative * largest_tangent +
        (settings_.has_atol ? where(inputs_.atol > 0, minimum(noise, inputs_.atol), noise) : noise);
    Tensor error_ratio = maximum(error_ratio_of_solution(now, size, step),
                                 error_ratio_of(now.time, now.tangent, tangent_step, tangent_atol));
    const Tensor is_accepted = error_ratio <= 1;
    next.tangent = chosen(is_accepted, tangent_step.end, now.tangent);
    next.largest_tangent = where(is_accepted, largest_tangent, now.largest_tangent);
    if (jumps_ != nullptr) {
      next.point = chosen(is_accepted, step.end, now.point);  // A search is not differentiated.
      return error_ratio;
    }

    // Only this step is differentiated. A rejected one may hold NaN, which would spoil the gradient.
    next.point = method_.step(slope_, now.time, now.point, where(is_accepted, size, 0)).end;
    return error_ratio;
  }

  Tensor error_ratio_of_solution(const Progress& now, const Tensor& size, const OdeStep& step) const {
    const OdePoint start{stop_gradient(now.point.y), stop_gradient(now.point.slope)};
    return error_ratio_of(now.time, start, step, settings_.has_atol ? inputs_.atol : default_atol(now, size, step.end));
  }

  /// The absolute tolerance when the user gives none. A small element may consist only of the rounding errors of larger
  /// ones, and then no step size gives it relative accuracy. But an element that has merely decayed must keep its
  /// relative accuracy, since it may grow again. The two differ in that the slope of the second is proportional to the
  /// small elements.
  Tensor default_atol(const Progress& now, const Tensor& size, const OdePoint& end) const {
    const Tensor y = stop_gradient(now.point.y);
    const Tensor slope = stop_gradient(now.point.slope);
    const Tensor rounding = epsilon_of(dtype_) * maximum(now.largest, largest_magnitude(end.y));
    const Tensor is_small = settings_.rtol * abs(y) < method_.rounding_noise * rounding;

    const Slope constant_slope = slope_with(stop_gradient(first_time_), without_gradients(inputs_.captures));
    const Tensor disproportion =
        constant_slope(now.time, y * where(is_small, kTestFactor, jitter_)) - kTestFactor * slope;
    const Tensor is_proportional = abs(disproportion) < kMostDisproportion * abs(slope);
    const Tensor unexplained = abs(cast(size, dtype_) * disproportion);
    return method_.rounding_noise * where(is_proportional, minimum(unexplained, rounding), rounding);
  }

  /// The largest ratio of an element's error to its tolerance, as a float64. It is NaN if the step is not finite.
  Tensor error_ratio_of(const Tensor& time, const OdePoint& start, const OdeStep& step, const Tensor& atol) const {
    const Tensor y = abs(start.y);
    const Tensor next_y = abs(step.end.y);
    const Tensor next_slope = abs(step.end.slope);

    // An element that leaves zero when an input switches on has no relative accuracy at any step size. So it may be off
    // by the effect of one rounding error in the time. That allowance is withheld while its relative growth rate rises,
    // or a step could jump over a pole.
    const Tensor slows_down = next_slope * y <= abs(start.slope) * next_y;
    const Tensor timing_error = where(slows_down, cast(resolution_at(time), dtype_) * next_slope, 0);

    const Tensor tolerance = atol + settings_.rtol * maximum(y, next_y) + timing_error + smallest_normal_of(dtype_);
    const Tensor error_ratio = cast(largest_magnitude(step.error / tolerance), float64);
    return where(all_finite(next_y + next_slope), error_ratio, std::numeric_limits<double>::quiet_NaN());
  }

  Tensor checked(const Tensor& states, const Progress& last) const {
    const Tensor time_reached = first_time_ + last.time;
    const std::string subject = direction_ == nullptr ? "the solution" : "the solution's derivative";
    const std::string stiff_advice =
        settings_.method == OdeMethod::rosenbrock ? "" : "if the problem is stiff, use OdeMethod::rosenbrock; else ";

    // At most one check may fail, since a gradient makes them in reverse order.
    const Tensor has_started = all_finite(last.point.y) & all_finite(last.point.slope);
    const Tensor has_stopped = has_started & last.has_failed;
    Tensor result = ensure(states, has_started, "odeint: the start, or the slope there, is NaN or infinite at t = {}",
                           {time_reached});
    result =
        ensure(result, ~(has_stopped & has_collapsed(last)),
               "odeint: " + subject + " cannot be followed past t = {}, where the largest |y| is {}: it blows up, " +
                   "or the slope is NaN or jumps too far for the tolerances",
               {time_reached, largest_magnitude(last.point.y)});
    return ensure(result, ~(has_stopped & ~has_collapsed(last)),
                  "odeint: " + subject + " needs too many steps, and reached only t = {} after {} since the last of " +
                      "the times; " + stiff_advice + "loosen the tolerances or raise max_steps",
                  {time_reached, last.attempts});
  }

  const OdeSettings& settings_;
  const StepMethod& method_;
  const OdeInputs& inputs_;
  const OdeDirection* direction_;
  const JumpSearch* jumps_;
  DType dtype_;
  Tensor first_time_;
  Tensor earliest_;
  Tensor latest_;
  Tensor duration_;
  Tensor sign_;    // 1 forward in time, and -1 backward.
  Slope slope_;    // Of the time since the first.
  Tensor jitter_;  // Factors near 1 for the elements of the state.
};

}  // namespace

Tensor integrate(const OdeSettings& settings, const OdeInputs& inputs) { return Integration(settings, inputs).solve(); }

Tensor integrate_for_gradient(const OdeSettings& settings, const OdeInputs& inputs, const OdeDirection& direction) {
  return Integration(settings, inputs, &direction).solve();
}

MovingJump find_moving_jump(const OdeSettings& settings, const OdeInputs& inputs, const OdeDirection& direction) {
  const JumpSearch jumps(settings.slope, inputs, direction);
  if (!jumps.is_needed()) return {.is_crossed = constant(false), .from = inputs.times(0), .to = inputs.times(0)};
  return Integration(settings, inputs, &direction, &jumps).find_jump();
}

}  // namespace tapeflow::solvers
