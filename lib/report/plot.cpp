#include "tapeflow/train/plot.hpp"

#include <algorithm>
#include <array>

#include "lib/io/support/atomic_file.hpp"
#include "lib/report/plot_axis.hpp"
#include "lib/report/svg.hpp"

namespace tapeflow::train {
namespace {

using Scale = PlotAxis::Scale;

// All lengths are in pixels. The frame is the area inside the axes. A text's position is that of its baseline.
constexpr double kFrameWidth = 560;
constexpr double kFrameHeight = 340;
constexpr double kFrameTop = 44;
constexpr double kFrameBottom = kFrameTop + kFrameHeight;

constexpr double kTitleBaseline = 26;
constexpr double kXTickBaseline = kFrameBottom + 19;
constexpr double kXLabelBaseline = kFrameBottom + 42;
constexpr double kYLabelBaseline = 22;    // From the left edge, since that label is rotated.
constexpr double kRoomBesideYTicks = 44;  // For the y label, and the gaps on both sides of the ticks' labels.
constexpr double kLabelGap = 8;           // Between a label and the axis or legend key beside it.
constexpr double kCentreToBaseline = 4;   // Moving a text down by this centres it on a line.

constexpr double kLegendGap = 20;  // Between the frame and the legend.
constexpr double kLegendTop = kFrameTop + 8;
constexpr double kLegendRowHeight = 20;
constexpr double kLegendKeyWidth = 24;

constexpr int64_t kMostMarkedPoints = 30;  // A line with more points has no dots on it.

constexpr std::string_view kGridStyle = R"(stroke="#e4e4e4")";
constexpr std::string_view kAxisStyle = R"(stroke="#444")";
constexpr std::string_view kCentred = R"(text-anchor="middle")";

// From Okabe and Ito's palette, which readers with colour blindness can tell apart.
constexpr std::array kColours = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"};

// The runs of consecutive points in a series. A point that cannot be shown ends a run.
using Runs = std::vector<std::vector<Point>>;

Runs runs_of(const Series& line, Scale y_scale) {
  const std::vector<double> x = line.x.to_vector<double>();
  const std::vector<double> y = line.y.to_vector<double>();
  if (x.size() != y.size()) {
    fail("the line {} has {} x values and {} y values", io::quote(line.name), x.size(), y.size());
  }

  Runs runs;
  bool after_gap = true;
  for (size_t i = 0; i < x.size(); ++i) {
    const bool shown = PlotAxis::can_show(x[i], Scale::linear) && PlotAxis::can_show(y[i], y_scale);
    if (shown) {
      if (after_gap) runs.emplace_back();
      runs.back().push_back({x[i], y[i]});
    }
    after_gap = !shown;
  }
  return runs;
}

// The x, or the y, of every point of every line.
std::vector<double> coordinates(const std::vector<Runs>& lines, double Point::*coordinate) {
  std::vector<double> values;
  for (const Runs& line : lines) {
    for (const std::vector<Point>& run : line) {
      for (const Point& point : run) values.push_back(point.*coordinate);
    }
  }
  return values;
}

// The SVG dash pattern for the series at `index`.
const char* dash_pattern(size_t index, LineStyle style) {
  if (style == LineStyle::dashed) return "7 5";
  const bool colour_is_reused = index >= kColours.size();
  return colour_is_reused ? "2 2" : "none";
}

class Plot {
 public:
  Plot(const std::vector<Runs>& lines, Scale y_scale)
      : x_axis_(coordinates(lines, &Point::x), Scale::linear), y_axis_(coordinates(lines, &Point::y), y_scale) {
    for (const PlotAxis::Tick& tick : y_axis_.ticks()) {
      frame_left_ = std::max(frame_left_, kRoomBesideYTicks + SvgCanvas::text_width(tick.label));
    }
  }

  void draw_axes(const PlotOptions& options) {
    draw_x_ticks();
    draw_y_ticks();
    canvas_.draw_polyline({in_frame(0, 1), in_frame(0, 0), in_frame(1, 0)}, kAxisStyle);

    const Point centre = in_frame(0.5, 0.5);
    canvas_.draw_text({frame_left_, kTitleBaseline}, options.title, R"(font-weight="bold")");
    canvas_.draw_text({centre.x, kXLabelBaseline}, options.x_label, kCentred);
    // The rotation turns the label's coordinates too, so that its x runs up the page.
    constexpr std::string_view kRotated = R"svg(text-anchor="middle" transform="rotate(-90)")svg";
    canvas_.draw_text({-centre.y, kYLabelBaseline}, options.y_label, kRotated);
  }

  // Draws the series at `index`, and its row of the legend.
  void draw_series(size_t index, const Series& line, const Runs& runs) {
    const char* colour = kColours[index % kColours.size()];
    const std::string style =
        fmt::format(R"(stroke="{}" stroke-width="2" stroke-dasharray="{}")", colour, dash_pattern(index, line.style));
    const bool joined = line.style != LineStyle::dots;
    const bool marked = !joined || line.x.size() <= kMostMarkedPoints;

    for (std::vector<Point> points : runs) {
      for (Point& point : points) point = in_frame(x_axis_.share(point.x), y_axis_.share(point.y));
      if (joined) canvas_.draw_polyline(points, style);
      if (marked || points.size() == 1) canvas_.draw_dots(points, colour);
    }

    const double key_left = frame_left_ + kFrameWidth + kLegendGap;
    const double key_right = key_left + kLegendKeyWidth;
    const double y = kLegendTop + static_cast<double>(index) * kLegendRowHeight;
    if (joined) {
      canvas_.draw_polyline({{key_left, y}, {key_right, y}}, style);
    } else {
      canvas_.draw_dots({{key_left + kLegendKeyWidth / 2, y}}, colour);
    }
    canvas_.draw_text({key_right + kLabelGap, y + kCentreToBaseline}, line.name, /*style=*/"");
  }

  std::string svg() const { return canvas_.document(); }

 private:
  // The pixel at these shares of the frame's width and height, from its bottom left corner.
  Point in_frame(double across, double up) const {
    return {frame_left_ + across * kFrameWidth, kFrameBottom - up * kFrameHeight};
  }

  void draw_x_ticks() {
    double free_from = 0;  // A label that would start left of this would run into the previous one.
    for (const PlotAxis::Tick& tick : x_axis_.ticks()) {
      const Point foot = in_frame(tick.share, 0);
      canvas_.draw_polyline({foot, in_frame(tick.share, 1)}, kGridStyle);

      const double half_width = SvgCanvas::text_width(tick.label) / 2;
      if (foot.x - half_width < free_from) continue;
      canvas_.draw_text({foot.x, kXTickBaseline}, tick.label, kCentred);
      free_from = foot.x + half_width + SvgCanvas::kCharacterWidth;
    }
  }

  void draw_y_ticks() {
    for (const PlotAxis::Tick& tick : y_axis_.ticks()) {
      const Point start = in_frame(0, tick.share);
      canvas_.draw_polyline({start, in_frame(1, tick.share)}, kGridStyle);
      canvas_.draw_text({frame_left_ - kLabelGap, start.y + kCentreToBaseline}, tick.label, R"(text-anchor="end")");
    }
  }

  PlotAxis x_axis_;
  PlotAxis y_axis_;
  double frame_left_ = 0;
  SvgCanvas canvas_;
};

std::string draw(const std::vector<Series>& lines, const PlotOptions& options) {
  if (lines.empty()) fail("there are no lines to draw");
  const Scale y_scale = options.log_y ? Scale::logarithmic : Scale::linear;
  std::vector<Runs> runs;
  for (const Series& line : lines) runs.push_back(runs_of(line, y_scale));

  Plot plot(runs, y_scale);
  plot.draw_axes(options);
  for (size_t i = 0; i < lines.size(); ++i) plot.draw_series(i, lines[i], runs[i]);
  return plot.svg();
}

}  // namespace

void save_plot(const std::string& path, const std::vector<Series>& lines, const PlotOptions& options) {
  const std::string svg = io::with_context(path, [&] { return draw(lines, options); });
  io::save_text(path, svg);
}

}  // namespace tapeflow::train
