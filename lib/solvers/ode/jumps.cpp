#include "lib/solvers/ode/jumps.hpp"

#include <cmath>

#include "lib/solvers/loop.hpp"
#include "tapeflow/autodiff/derivatives.hpp"

namespace tapeflow::solvers {
namespace {

// After this many bisections, no float64 lies between the two ends.
constexpr int kMostHalvings = 60;
// Two formulas that meet at a kink may disagree there by so many rounding errors of their inputs or results.
constexpr double kRoundingErrorsAtKink = 64;

/// For the time, the state and each capture, whether it changes along the direction.
std::vector<bool> changing_inputs(const OdeDirection& direction) {
  std::vector<bool> changes{false, true};
  for (const Tensor& change : direction.captures) changes.push_back(change.defined());
  return changes;
}

}  // namespace

/// The part of a step that is left to search.
struct JumpSearch::Bracket {
  TimedPoint before;
  TimedPoint after;
  Tensor halvings;

  Tensor change() const { return abs(after.slope - before.slope); }
  auto tensors() { return std::tie(before.t, before.y, before.slope, after.t, after.y, after.slope, halvings); }
};

JumpSearch::JumpSearch(const OpenFunction& slope, const OdeInputs& inputs, const OdeDirection& direction)
    : slope_(slope),
      captures_(inputs.captures),
      direction_(direction),
      switches_(slope, inputs, changing_inputs(direction)),
      dtype_(inputs.start.dtype()) {}

// Bisection closes in on a switch. At a kink the change of the slope shrinks with the bracket, and at a jump it stays.
Tensor JumpSearch::finds_jump(const TimedPoint& start, const TimedPoint& end, const Tensor& tangent,
                              const Tensor& largest_slope) const {
  const auto finds_none = [] { return constant(false); };
  const auto search = [&] {
    const double epsilon = epsilon_of(dtype_);
    const Tensor negligible = std::sqrt(epsilon) * maximum(abs(start.slope), abs(end.slope)) +
                              kRoundingErrorsAtKink * epsilon * largest_slope + smallest_normal_of(dtype_);
    const auto goes_on = [&](const Bracket& now) {
      return reduce_any(now.change() > negligible) & (now.halvings < kMostHalvings);
    };
    const Bracket whole{.before = start, .after = end, .halvings = constant(0)};
    const Bracket last = repeat_while(
        goes_on, [&](const Bracket& now) { return halved(now, negligible); }, whole);

    const auto judge = [&] {
      const Tensor noise = negligible + effect_of_rounding(last.before) + effect_of_rounding(last.after);
      const Tensor jumps = last.change() > noise;
      const Tensor moves = abs(second_difference(last.before, tangent)) > last.change() / 2;
      return reduce_any(jumps & moves);
    };
    return cond(last.halvings == kMostHalvings, judge, finds_none);
  };
  return cond(may_switch_between(start, end), search, finds_none);
}

Tensor JumpSearch::may_switch_between(const TimedPoint& from, const TimedPoint& to) const {
  return switches_.may_differ(switches_.choices(from.t, from.y, captures_), switches_.choices(to.t, to.y, captures_));
}

/// The half that holds a switch. If both do, it is the one over which the slope changes more.
JumpSearch::Bracket JumpSearch::halved(const Bracket& bracket, const Tensor& negligible) const {
  TimedPoint middle{
      .t = (bracket.before.t + bracket.after.t) / 2, .y = (bracket.before.y + bracket.after.y) / 2, .slope = {}};
  middle.slope = slope_({middle.t, middle.y}, captures_);

  const auto suspicion = [&](const Bracket& half) {
    return where(may_switch_between(half.before, half.after), largest_magnitude(half.change() / negligible), -1);
  };
  const Bracket first{.before = bracket.before, .after = middle, .halvings = bracket.halvings + 1};
  const Bracket second{.before = middle, .after = bracket.after, .halvings = first.halvings};
  return chosen(suspicion(first) >= suspicion(second), first, second);
}

Tensor JumpSearch::effect_of_rounding(const TimedPoint& point) const {
  const double relative_error = kRoundingErrorsAtKink * epsilon_of(dtype_);
  const Tensors errors{relative_error * point.t, relative_error * point.y * generic_weights(point.y, 0)};
  const auto slope = [&](const Tensors& arguments) { return slope_(arguments, captures_); };
  return abs(finite_or_zero(jvp(slope, Tensors{point.t, point.y}, errors).second));
}

/// The second difference of the slope along the direction, at a point next to a jump. If the jump moves, it passes the
/// point on one side, and the result is about the size of the jump. Otherwise only the slope's curvature is left, which
/// is negligible over this distance.
Tensor JumpSearch::second_difference(const TimedPoint& point, const Tensor& tangent) const {
  const auto slope_at = [&](double distance) {
    Tensors captures = captures_;
    for (size_t i = 0; i < captures.size(); ++i) {
      if (direction_.captures[i].defined()) captures[i] = captures[i] + distance * direction_.captures[i];
    }
    return slope_({point.t, point.y + distance * tangent}, captures);
  };
  const double distance = std::cbrt(epsilon_of(dtype_));
  return slope_at(distance) + slope_at(-distance) - 2 * point.slope;
}

}  // namespace tapeflow::solvers
