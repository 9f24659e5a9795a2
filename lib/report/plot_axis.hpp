// The range and ticks of one axis of a plot.
#pragma once

#include <string>
#include <vector>

namespace tapeflow::train {

class PlotAxis {
 public:
  enum class Scale { linear, logarithmic };

  struct Tick {
    double share;  // Its position, from 0 at the start of the axis to 1 at the end.
    std::string label;
  };

  /// An axis that covers the values and ends on round numbers. `can_show` must hold for every value.
  PlotAxis(const std::vector<double>& values, Scale scale);

  static bool can_show(double value, Scale scale);
  /// The position of a value, from 0 at the start of the axis to 1 at the end.
  double share(double value) const;
  std::vector<Tick> ticks() const;

 private:
  // Long double, since the distance between two doubles may not fit in one.
  using Wide = long double;

  // The value itself, or on a logarithmic axis its logarithm.
  Wide scaled(double value) const;
  std::string label(Wide tick) const;

  bool logarithmic_;
  // There is a tick at each multiple of the spacing, from `first_tick_ * spacing_` to `last_tick_ * spacing_`.
  Wide spacing_ = 1;
  Wide first_tick_ = 0;
  Wide last_tick_ = 1;
};

}  // namespace tapeflow::train
