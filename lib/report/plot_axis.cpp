#include "lib/report/plot_axis.hpp"

#include <algorithm>
#include <cmath>

#include "tapeflow/format.hpp"

namespace tapeflow::train {
namespace {

constexpr int kMostIntervals = 8;  // Across the values. Rounding the ends outwards can add to them.

// Values that differ by no more than this share of their size count as one constant.
constexpr long double kConstantTolerance = 1e-12L;
// A value may pass a tick by this share of the spacing and still end the axis there: 0.3 is a little off as a double.
constexpr long double kSlack = 1e-4L;

bool is_whole(double value) { return value == std::floor(value); }

// The smallest number that is 1, 2 or 5 times a power of ten, and not below `least`.
long double round_spacing(long double least) {
  const long double power = std::pow(10.0L, std::floor(std::log10(least)));
  for (const int factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

}  // namespace

PlotAxis::PlotAxis(const std::vector<double>& values, Scale scale) : logarithmic_(scale == Scale::logarithmic) {
  if (values.empty()) return;
  const auto [least, most] = std::minmax_element(values.begin(), values.end());
  Wide low = scaled(*least);
  Wide high = scaled(*most);

  const bool is_constant = high - low <= std::abs(high) * kConstantTolerance;
  if (is_constant) {
    const bool has_fixed_margin = high == 0 || logarithmic_;
    const Wide margin = has_fixed_margin ? 0.5L : std::abs(high) / 10;
    low -= margin;
    high += margin;
  }

  const bool needs_whole_ticks = logarithmic_ || std::all_of(values.begin(), values.end(), is_whole);
  const Wide least_spacing = needs_whole_ticks ? 1 : 0;
  spacing_ = round_spacing(std::max((high - low) / kMostIntervals, least_spacing));
  first_tick_ = std::floor(low / spacing_ + kSlack);
  last_tick_ = std::max(std::ceil(high / spacing_ - kSlack), first_tick_ + 1);
}

bool PlotAxis::can_show(double value, Scale scale) {
  return std::isfinite(value) && (scale == Scale::linear || value > 0);
}

PlotAxis::Wide PlotAxis::scaled(double value) const { return logarithmic_ ? std::log10(Wide{value}) : value; }

double PlotAxis::share(double value) const {
  return static_cast<double>((scaled(value) / spacing_ - first_tick_) / (last_tick_ - first_tick_));
}

std::string PlotAxis::label(Wide tick) const {
  if (logarithmic_) return fmt::format("{:g}", std::pow(10.0L, tick * spacing_));

  constexpr int kLeastDigits = 6;  // These keep 100000 out of scientific notation.
  const Wide farthest_tick = std::max(std::abs(first_tick_), std::abs(last_tick_));
  const int digits_to_tell_ticks_apart = static_cast<int>(std::log10(farthest_tick)) + 2;
  return fmt::format("{:.{}g}", tick * spacing_, std::max(digits_to_tell_ticks_apart, kLeastDigits));
}

std::vector<PlotAxis::Tick> PlotAxis::ticks() const {
  const auto intervals = static_cast<int>(last_tick_ - first_tick_);
  std::vector<Tick> ticks;
  for (int i = 0; i <= intervals; ++i) {
    ticks.push_back({.share = static_cast<double>(i) / intervals, .label = label(first_tick_ + i)});
  }
  return ticks;
}

}  // namespace tapeflow::train
