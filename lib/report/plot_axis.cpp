#include "lib/report/plot_axis.hpp"

#include <algorithm>
#include <cmath>

#include "tapeflow/format.hpp"

namespace tapeflow::train {
namespace {

constexpr int kMostSteps = 8;

// The least of 1, 2 and 5 times a power of ten that reaches `least`.
long double round_step(long double least) {
  const long double power = std::pow(10.0L, std::floor(std::log10(least)));
  for (const int factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

}  // namespace

PlotAxis::PlotAxis(const std::vector<double>& values, bool logarithmic) : logarithmic_(logarithmic) {
  if (values.empty()) return;
  const auto [least, most] = std::minmax_element(values.begin(), values.end());
  Wide low = scaled(*least);
  Wide high = scaled(*most);
  const bool whole_ticks =
      logarithmic || std::all_of(values.begin(), values.end(), [](double value) { return value == std::floor(value); });
  if (high - low <= std::abs(high) * 1e-12L) {  // A constant, but for rounding.
    const Wide margin = high == 0 || logarithmic ? 0.5L : std::abs(high) / 10;
    low -= margin;
    high += margin;
  }
  step_ = round_step(std::max((high - low) / kMostSteps, whole_ticks ? 1.0L : 0.0L));
  constexpr Wide kSlack = 1e-4L;  // So that 0.3, which is a little off as a double, still ends an axis.
  first_ = std::floor(low / step_ + kSlack);
  last_ = std::max(std::ceil(high / step_ - kSlack), first_ + 1);
}

bool PlotAxis::can_show(double value, bool logarithmic) { return std::isfinite(value) && (!logarithmic || value > 0); }

PlotAxis::Wide PlotAxis::scaled(double value) const { return logarithmic_ ? std::log10(Wide{value}) : value; }

double PlotAxis::share(double value) const {
  return static_cast<double>((scaled(value) / step_ - first_) / (last_ - first_));
}

std::string PlotAxis::label(Wide tick) const {
  if (logarithmic_) return fmt::format("{:g}", std::pow(10.0L, tick * step_));
  // Enough digits to tell neighbours apart, and at least those that keep 100000 out of scientific notation.
  const int digits = static_cast<int>(std::log10(std::max(std::abs(first_), std::abs(last_)))) + 2;
  return fmt::format("{:.{}g}", tick * step_, std::max(digits, 6));
}

std::vector<PlotAxis::Tick> PlotAxis::ticks() const {
  const auto steps = static_cast<int>(last_ - first_);
  std::vector<Tick> ticks;
  for (int i = 0; i <= steps; ++i) ticks.push_back({static_cast<double>(i) / steps, label(first_ + i)});
  return ticks;
}

}  // namespace tapeflow::train
