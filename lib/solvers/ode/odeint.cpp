// `odeint`: its checks, and its gradient, which integrates again and differentiates the steps.
#include "tapeflow/solvers/odeint.hpp"

#include <algorithm>
#include <cmath>

#include "lib/solvers/ode/integration.hpp"
#include "lib/solvers/ode/switches.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/ensure.hpp"

namespace tapeflow::solvers {
namespace {

constexpr std::string_view kName = "odeint";

constexpr double kDefaultRtolOfFloat64 = 1e-8;
constexpr double kDefaultRtolOfFloat32 = 1e-5;
constexpr double kLeastRtolInEpsilons = 4;

// The time that the slope gets may be off by this fraction of the whole time, times the square root of rtol.
constexpr double kMostRoundingOfTime = 0.03;

constexpr double kAboutZero = 1e-6;  // As a fraction of a tensor's largest element.
// The start changes a little even if its gradient is not needed, so that the steps are stable for higher derivatives.
constexpr double kLeastChangeOfStart = 1e-6;

// The positions of the inputs in one list.
enum Position : uint8_t { kStart, kTimes, kAtol, kFirstCapture };

OdeInputs unpack_inputs(const Tensors& inputs) {
  return {
      .start = inputs[kStart], .times = inputs[kTimes], .atol = inputs[kAtol], .captures = tail(inputs, kFirstCapture)};
}

/// A change of every element, in proportion to its size. One that is about zero may have a large effect that the
/// solution itself does not show, so it changes by as much as the largest, or by 1.
Tensor generic_change(const Tensor& x, int position) {
  const Tensor sizes = abs(finite_or_zero(stop_gradient(x)));
  const Tensor largest = largest_magnitude(sizes);
  return generic_weights(x, position) * where(sizes > kAboutZero * largest, sizes, maximum(largest, 1));
}

bool needs(const GradientRequest& request, Position input) { return std::ranges::count(request.needed, input) > 0; }

/// A change of the needed captures, and a multiple of a change of the start.
OdeDirection direction_of(const GradientRequest& request, double multiple_for_start) {
  Tensors changes(request.inputs.size());
  for (const int input : request.needed) {
    if (input >= kFirstCapture) changes[input] = generic_change(request.inputs[input], input);
  }
  return {.start = multiple_for_start * generic_change(request.inputs[kStart], kStart),
          .captures = tail(changes, kFirstCapture)};
}

/// A factor of 1, whose gradient rule throws if the inputs being differentiated move a jump of the slope. Every
/// derivative of a product contains the factor, so each order of derivative is checked for its own inputs.
Tensor guard_against_jumps(const OdeSettings& settings, const Tensors& inputs) {
  const auto rule = [settings](const GradientRequest& request) {
    // A change of the first time amounts to one of the start.
    const OdeDirection direction = direction_of(request, needs(request, kStart) || needs(request, kTimes) ? 1 : 0);
    const MovingJump jump = find_moving_jump(settings, unpack_inputs(without_gradients(request.inputs)), direction);
    const Tensor checked = ensure(request.upstream, ~jump.is_crossed,
                                  "odeint: the slope jumps between t = {} and {}, at a time that depends on what the "
                                  "gradient is taken by; smooth the jump, or integrate each side of it with a slope of "
                                  "its own, or use tf::stop_gradient in the condition to hold the time fixed",
                                  {jump.from, jump.to});

    Tensors zeros;
    for (const Tensor& input : request.needed_inputs()) {
      zeros.push_back(cast(checked, input.dtype()) * zeros_like(input));
    }
    return zeros;
  };
  return attach_gradient(constant(1, inputs[kStart].dtype()), inputs, rule);
}

/// Steps normally measure time from the first time, so perturbing that time would also move a jump that is at a fixed
/// time. Here they measure it from a constant copy of the first time, which an extra step of size zero reaches first.
/// That step provides the derivatives with respect to the first time.
Tensor integrate_from_fixed_time(const OdeSettings& settings, OdeInputs inputs, const OdeDirection& direction) {
  const Slope slope = [&](const Tensor& t, const Tensor& y) {
    return settings.slope({cast(t, y.dtype()), y}, inputs.captures);
  };
  const Tensor first_time = inputs.times(0);
  const Tensor fixed_time = stop_gradient(first_time);
  const OdePoint start{inputs.start, slope(first_time, inputs.start)};
  inputs.start = step_method(OdeMethod::dormand_prince).step(slope, first_time, start, fixed_time - first_time).end.y;
  inputs.times = concat({expand_dims(fixed_time, 0), inputs.times}, 0);
  return integrate_for_gradient(settings, inputs, direction)(Slice{1, {}});
}

GradientRule gradient_rule(OdeSettings settings) {
  return [settings = std::move(settings)](const GradientRequest& request) {
    DerivativeTolerance::report(settings.rtol);
    const OdeDirection direction = direction_of(request, needs(request, kStart) ? 1 : kLeastChangeOfStart);
    const OdeInputs given = unpack_inputs(request.inputs);
    const bool time_switches = settings.uses_time && !Switches(settings.slope, given, {true}).empty();
    std::vector<bool> all_but_time(2 + given.captures.size(), true);
    all_but_time[0] = false;
    const bool others_switch = !Switches(settings.slope, given, all_but_time).empty();

    const auto solution = [&](const Tensors& needed) {
      const Tensors inputs = request.inputs_with(needed);
      const Tensor states = time_switches ? integrate_from_fixed_time(settings, unpack_inputs(inputs), direction)
                                          : integrate_for_gradient(settings, unpack_inputs(inputs), direction);
      return others_switch ? states * guard_against_jumps(settings, inputs) : states;
    };
    return vjp(solution, request.needed_inputs(), request.upstream).second;
  };
}

double checked_rtol(const OdeOptions& options, DType dtype) {
  const double rtol = options.rtol.value_or(dtype == float32 ? kDefaultRtolOfFloat32 : kDefaultRtolOfFloat64);
  const double least = kLeastRtolInEpsilons * epsilon_of(dtype);
  if (!(rtol >= least && rtol < 1)) {
    fail("odeint: rtol is {}, but in {} it must be from {:.1e} to below 1", rtol, dtype, least);
  }
  return rtol;
}

void check_options(const OdeOptions& options) {
  if (options.max_steps < 1) fail("odeint: max_steps must be positive, not {}", options.max_steps);
  if (options.max_step && !(*options.max_step > 0)) {
    fail("odeint: max_step must be positive, not {}", *options.max_step);
  }
}

/// As float64.
Tensor checked_times(const Tensor& given) {
  if (given.rank() != 1 || given.shape().dim(0) == 0 || given.dtype() == boolean) {
    fail("odeint: the times must be a vector of numbers that starts with the time of the start, not {}",
         describe(given));
  }
  const Tensor times = cast(given, float64);
  const Tensor gaps = stop_gradient(times(Slice{1, {}}) - times(Slice{0, -1}));
  const Tensor finite = ensure(times, is_finite(times), "odeint: the times must be finite");
  return ensure(finite, reduce_all(gaps >= 0) | reduce_all(gaps <= 0),
                "odeint: the times must be in ascending or in descending order");
}

/// For a slope that uses the time, which it gets in the dtype of the state.
Tensor with_checked_precision(const Tensor& times, DType dtype, double rtol) {
  const Tensor latest = largest_magnitude(stop_gradient(times));
  const Tensor duration = stop_gradient(abs(times(-1) - times(0)));
  const Tensor is_precise = epsilon_of(dtype) * latest <= kMostRoundingOfTime * std::sqrt(rtol) * duration;
  return ensure(times, is_precise | (duration == 0),
                "odeint: the slope gets its time as " + to_string(dtype) +
                    ", which is too coarse for a span of {} near {}; count the times from the first",
                {duration, latest});
}

}  // namespace

Tensor odeint(const std::function<Tensor(const Tensor&, const Tensor&)>& slope, const Tensor& start,
              const Tensor& times, const OdeOptions& options) {
  if (!slope) fail("odeint: the slope is an empty function");
  check_start(kName, start);
  check_options(options);
  if (options.method == OdeMethod::rosenbrock) {
    check_number_of_unknowns(kName, start, "use the explicit method, or solve independent systems with tf::vmap");
  }
  const double rtol = checked_rtol(options, start.dtype());
  const Tensor wide_times = checked_times(times);
  const Tensor atol = absolute_tolerance(kName, options.atol, start);

  const auto checked_slope = [&](const Tensors& arguments) {
    const Tensor& y = arguments[1];
    const Tensor value = slope(arguments[0], y);
    if (value.dtype() != y.dtype() || !value.shape().is_compatible_with(y.shape())) {
      fail("odeint: the slope is {}, but must be like the state, {}", describe(value), describe(y));
    }
    return value.shape() == y.shape() ? value : ensure_shape(value, y.shape());
  };
  const Closure closure = closure_convert(kName, checked_slope, {cast(wide_times(0), start.dtype()), start});

  const OdeSettings settings{.slope = closure.function,
                             .uses_time = closure.uses_argument[0],
                             .method = options.method,
                             .rtol = rtol,
                             .has_atol = options.atol.tensor().defined(),
                             .max_step = options.max_step,
                             .max_steps = options.max_steps};
  const Tensors inputs = concatenated(
      {start, settings.uses_time ? with_checked_precision(wide_times, start.dtype(), rtol) : wide_times, atol},
      closure.captures);
  return attach_gradient(integrate(settings, unpack_inputs(without_gradients(inputs))), inputs,
                         gradient_rule(settings));
}

}  // namespace tapeflow::solvers
