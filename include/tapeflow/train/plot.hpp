// Line and scatter plots as SVG files.
#pragma once

#include <string>
#include <vector>

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::train {

/// How a series is drawn.
enum class LineStyle {
  solid,   ///< Its points are joined in order.
  dashed,  ///< Its points are joined with dashes, so that a line beneath it shows through.
  dots,    ///< Its points are not joined, as in a scatter plot.
};

/// One line of a plot. `x` and `y` may have any dtypes and shapes, but must have the same number of elements.
struct Series {
  std::string name;                    ///< Its name in the legend.
  Tensor x;                            ///< The horizontal coordinates.
  Tensor y;                            ///< The vertical coordinates.
  LineStyle style = LineStyle::solid;  ///< How it is drawn.
};

/// The options of `save_plot`. Texts are UTF-8.
struct PlotOptions {
  std::string title = {};    ///< The text above the plot.
  std::string x_label = {};  ///< The text under the x axis.
  std::string y_label = {};  ///< The text beside the y axis.
  bool log_y = false;        ///< Whether the y axis is logarithmic.
};

/// Plots the series in an SVG file, with axes, a grid and a legend. The file is replaced atomically. A point that
/// cannot be drawn leaves a gap in its line: NaN, infinity, and on a logarithmic axis whatever is not positive.
void save_plot(const std::string& path, const std::vector<Series>& lines, const PlotOptions& options = {});

}  // namespace tapeflow::train
#pragma GCC visibility pop
