// The range and ticks of one axis of a plot.
#pragma once

#include <string>
#include <vector>

namespace tapeflow::train {

class PlotAxis {
 public:
  struct Tick {
    double share;  // From 0 at the start of the axis to 1 at its end.
    std::string label;
  };

  /// Covers the values, all of which it must be able to show, and ends on round numbers.
  PlotAxis(const std::vector<double>& values, bool logarithmic);

  static bool can_show(double value, bool logarithmic);
  double share(double value) const;
  std::vector<Tick> ticks() const;

 private:
  // Long double, since the distance between two doubles may not fit in one.
  using Wide = long double;

  Wide scaled(double value) const;
  std::string label(Wide tick) const;

  bool logarithmic_;
  Wide step_ = 1;
  Wide first_ = 0;  // The ends, in steps.
  Wide last_ = 1;
};

}  // namespace tapeflow::train
