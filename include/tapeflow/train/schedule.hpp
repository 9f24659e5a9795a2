// Learning rate schedules: decay and warm-up.
#pragma once

#include <array>
#include <cstdint>

#pragma GCC visibility push(default)
namespace tapeflow::train {

/// A learning rate for each step, to pass as an optimizer's `learning_rate`. A number converts to a constant schedule,
/// and the functions below make the others.
class Schedule {
 public:
  /// Makes a constant schedule. Throws unless the rate is finite and not negative.
  Schedule(double rate);

  /// The learning rate of a step, counted from 0.
  double operator()(int64_t step) const;

 private:
  friend struct ScheduleAccess;
  std::array<double, 5> numbers_;
};

/// Starts at `initial`, and is multiplied by `factor` after every `steps` steps.
Schedule step_decay(double initial, int64_t steps, double factor);

/// Like `step_decay`, but smooth: `initial * pow(factor, step / steps)`.
Schedule exponential_decay(double initial, int64_t steps, double factor);

/// Goes from `initial` to `final_rate` along half a cosine in `steps` steps, and stays there.
Schedule cosine_decay(double initial, int64_t steps, double final_rate = 0);

/// Rises linearly over `steps` steps to the first rate of `then`. After that, `then` runs from its own step 0. Throws
/// if `then` has a warm-up already.
Schedule warm_up(int64_t steps, const Schedule& then);

}  // namespace tapeflow::train
#pragma GCC visibility pop
