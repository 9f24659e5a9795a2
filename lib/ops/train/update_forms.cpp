#include "lib/ops/train/update_forms.hpp"

#include <limits>
#include <numbers>

#include "kernels/nn/schedule.hpp"

namespace tapeflow {
namespace {

using kernels::UpdateRule;

Scalar without_denormal(Scalar x) {
  const double least = x.dtype() == float32 ? std::numeric_limits<float>::min() : std::numeric_limits<double>::min();
  return where(abs(x) < least, x.like(0), x);
}

/// The update of one element of a variable, and of the same element of each slot. The slots are numbered in the order
/// in which kernels::UpdateRule lists them.
struct ElementUpdate {
  ScalarCall& call;
  const kernels::UpdateSettings& settings;
  const Indices& at;
  Scalar gradient;
  Scalar rate;
  Scalar weight_decay;

  Scalar next_value(Scalar value) const {
    switch (settings.rule) {
      case UpdateRule::gradient_descent:
        return value - rate * gradient;
      case UpdateRule::momentum:
        return value - rate * update_velocity(0, gradient);
      case UpdateRule::nesterov:
        return value - rate * (settings.momentum * update_velocity(0, gradient) + gradient);
      case UpdateRule::adagrad:
        return value - rate * (gradient / sqrt(update_slot(0, gradient * gradient + slot(0))));
      case UpdateRule::rmsprop:
        return value - rmsprop_change(update_mean(0, gradient * gradient, settings.decay));
      case UpdateRule::centered_rmsprop: {
        const Scalar mean_square = update_mean(0, gradient * gradient, settings.decay);
        const Scalar mean = update_mean(2, gradient, settings.decay);
        return value - rmsprop_change(apply(Primitive::relu, mean_square - mean * mean));
      }
      case UpdateRule::adam:
        break;
    }
    const Scalar mean = update_mean(0, gradient, settings.momentum);
    const Scalar mean_square = update_mean(1, gradient * gradient, settings.decay);
    const Scalar decayed = settings.weight_decay == 0 ? value : value - weight_decay * value;
    return decayed - rate * (mean / (sqrt(mean_square) + settings.epsilon));
  }

 private:
  Scalar slot(int number) const { return call.input(1 + number).flat()(at); }

  Scalar update_slot(int number, Scalar value) const {
    const Scalar flushed = without_denormal(value);
    call.input(1 + number).flat().set(at, flushed);
    return flushed;
  }

  Scalar update_velocity(int number, Scalar increment) const {
    return update_slot(number, settings.momentum * slot(number) + increment);
  }

  /// An exponential moving average, which keeps the fraction `kept` of its last value.
  Scalar update_mean(int number, Scalar term, double kept) const {
    const Scalar mean = slot(number);
    return update_slot(number, (1 - kept) * (term - mean) + mean);
  }

  Scalar rmsprop_change(Scalar variance) const {
    return update_velocity(1, rate * gradient / sqrt(variance + settings.epsilon));
  }
};

}  // namespace

void dense_update_form(ScalarCall& call, const kernels::UpdateSettings& settings, int num_variables) {
  const Elements variable = call.input(0).flat();
  const Scalar learning_rate = call.input(num_variables)({});
  Scalar corrected_rate = learning_rate;
  if (settings.rule == UpdateRule::adam) corrected_rate = learning_rate * call.input(num_variables + 1)({});
  const Scalar rate = cast(corrected_rate, variable.dtype());
  const Scalar weight_decay = cast(settings.weight_decay * learning_rate, variable.dtype());

  call.for_each(variable.shape(), [&](const Indices& at) {
    const Scalar gradient = call.input(call.num_inputs() - 1).flat()(at);
    variable.set(at, ElementUpdate{call, settings, at, gradient, rate, weight_decay}.next_value(variable(at)));
  });
}

void begin_step_form(ScalarCall& call) {
  const auto setting = [&](kernels::SchedulePosition position) { return call.input(1)({Position(position)}); };
  const auto curve_is = [curve = setting(kernels::kCurve)](kernels::Curve other) {
    return curve == static_cast<int>(other);
  };
  const Scalar initial = setting(kernels::kInitialRate);
  const Scalar warm_up_steps = setting(kernels::kWarmUpSteps);
  const Scalar step = call.input(0)({});
  const Scalar since_warm_up = cast(step, float64) - warm_up_steps;

  // Most schedules are constant, and the other curves are costly on a small processor.
  const Elements rate = call.output();
  rate.set({}, where(since_warm_up < 0, initial * cast(step + 1, float64) / warm_up_steps, initial));
  call.when((since_warm_up >= 0) & ~curve_is(kernels::Curve::constant), [&] {
    const Scalar periods = since_warm_up / setting(kernels::kPeriod);
    const Scalar factor_or_final = setting(kernels::kFactorOrFinalRate);
    const Scalar remaining = (1 + apply(Primitive::cos, std::numbers::pi * minimum(periods, periods.like(1)))) / 2;
    const Scalar exponent = where(curve_is(kernels::Curve::step), apply(Primitive::floor, periods), periods);
    rate.set({}, where(curve_is(kernels::Curve::cosine), factor_or_final + (initial - factor_or_final) * remaining,
                       initial * pow(factor_or_final, exponent)));
  });
  call.input(0).set({}, step + 1);
}

void adam_powers_form(ScalarCall& call) {
  const Elements powers = call.input(0);
  const Scalar beta1_power = without_denormal(powers({0}) * call.attr<double>("beta1"));
  const Scalar beta2_power = without_denormal(powers({1}) * call.attr<double>("beta2"));
  powers.set({0}, beta1_power);
  powers.set({1}, beta2_power);
  call.output().set({}, sqrt(1 - beta2_power) / (1 - beta1_power));
}

}  // namespace tapeflow
