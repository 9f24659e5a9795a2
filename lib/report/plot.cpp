#include "tapeflow/train/plot.hpp"

#include <algorithm>
#include <array>
#include <locale>

#include "lib/io/support/atomic_file.hpp"
#include "lib/report/plot_axis.hpp"

namespace tapeflow::train {
namespace {

// In pixels. The frame is the area inside the axes; the picture grows around it to fit the texts.
constexpr double kFrameWidth = 560;
constexpr double kFrameHeight = 340;
constexpr double kFrameTop = 44;
constexpr double kFrameBottom = kFrameTop + kFrameHeight;
constexpr double kCharacterWidth = 8.5;
constexpr double kLegendRow = 20;

constexpr size_t kMostMarkedPoints = 30;
constexpr size_t kMostPointsInElement = 10000;  // XML parsers refuse very long attributes.

// From Okabe and Ito's palette, which readers with colour blindness can tell apart.
constexpr std::array kColours = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"};

std::u32string decode(const std::string& text) {
  const std::u8string bytes(text.begin(), text.end());
  std::u32string characters(bytes.size(), U' ');
  std::mbstate_t state = {};
  const char8_t* read = nullptr;
  char32_t* written = nullptr;
  const auto& utf8 = std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  if (utf8.in(state, bytes.data(), bytes.data() + bytes.size(), read, characters.data(),
              characters.data() + characters.size(), written) != std::codecvt_base::ok) {
    fail("the text {} is not UTF-8", io::quote(text));
  }
  characters.resize(written - characters.data());
  return characters;
}

std::string escape(const std::string& text) {
  std::string escaped;
  for (const char32_t c : decode(text)) {
    const bool allowed_in_xml = c >= ' ' && (c < 0xD800 || c > 0xDFFF) && c != 0xFFFE && c != 0xFFFF;
    if (!allowed_in_xml) {
      escaped += ' ';
    } else if (c > '~' || c == '<' || c == '>' || c == '&') {
      escaped += fmt::format("&#{};", static_cast<uint32_t>(c));
    } else {
      escaped += static_cast<char>(c);
    }
  }
  return escaped;
}

// An estimate, as the viewer picks the font. Characters from the CJK blocks on take two places.
double width_of(const std::string& text) {
  double places = 0;
  for (const char32_t c : decode(text)) places += c < 0x2E80 ? 1 : 2;
  return places * kCharacterWidth;
}

struct Point {
  double x;
  double y;
};

// The stretches of a line between its gaps.
using Stretches = std::vector<std::vector<Point>>;

Stretches stretches_of(const Series& line, bool log_y) {
  const std::vector<double> x = line.x.to_vector<double>();
  const std::vector<double> y = line.y.to_vector<double>();
  if (x.size() != y.size())
    fail("the line {} has {} x values and {} y values", io::quote(line.name), x.size(), y.size());
  Stretches stretches;
  bool after_gap = true;
  for (size_t i = 0; i < x.size(); ++i) {
    const bool shown = PlotAxis::can_show(x[i], false) && PlotAxis::can_show(y[i], log_y);
    if (shown && after_gap) stretches.emplace_back();
    if (shown) stretches.back().push_back({x[i], y[i]});
    after_gap = !shown;
  }
  return stretches;
}

std::vector<double> coordinates(const std::vector<Stretches>& lines, double Point::*coordinate) {
  std::vector<double> values;
  for (const Stretches& line : lines) {
    for (const std::vector<Point>& stretch : line) {
      for (const Point& point : stretch) values.push_back(point.*coordinate);
    }
  }
  return values;
}

class Picture {
 public:
  Picture(const std::vector<Stretches>& lines, bool log_y)
      : x_axis_(coordinates(lines, &Point::x), false), y_axis_(coordinates(lines, &Point::y), log_y) {
    for (const PlotAxis::Tick& tick : y_axis_.ticks()) left_ = std::max(left_, 44 + width_of(tick.label));
  }

  void draw_axes(const PlotOptions& options) {
    double free_from = 0;
    for (const PlotAxis::Tick& tick : x_axis_.ticks()) {
      const double x = place({tick.share, 0}).x;
      draw_polyline({place({tick.share, 0}), place({tick.share, 1})}, R"(stroke="#e4e4e4")");
      if (x - width_of(tick.label) / 2 < free_from) continue;  // Long labels would run into each other.
      draw_text({x, kFrameBottom + 19}, tick.label, R"(text-anchor="middle")");
      free_from = x + width_of(tick.label) / 2 + kCharacterWidth;
    }
    for (const PlotAxis::Tick& tick : y_axis_.ticks()) {
      draw_polyline({place({0, tick.share}), place({1, tick.share})}, R"(stroke="#e4e4e4")");
      draw_text({left_ - 8, place({0, tick.share}).y + 4}, tick.label, R"(text-anchor="end")");
    }
    draw_polyline({place({0, 1}), place({0, 0}), place({1, 0})}, R"(stroke="#444")");
    draw_text({left_, 26}, options.title, R"(font-weight="bold")");
    draw_text({place({0.5, 0}).x, kFrameBottom + 42}, options.x_label, R"(text-anchor="middle")");
    draw_text({-place({0, 0.5}).y, 22}, options.y_label, R"svg(text-anchor="middle" transform="rotate(-90)")svg");
  }

  void draw_line(size_t index, const Series& line, const Stretches& stretches) {
    const char* colour = kColours[index % kColours.size()];
    const bool colour_is_reused = index >= kColours.size();
    const char* dashes = line.style == LineStyle::dashed ? "7 5" : colour_is_reused ? "2 2" : "none";
    const std::string style = fmt::format(R"(stroke="{}" stroke-width="2" stroke-dasharray="{}")", colour, dashes);
    const bool joined = line.style != LineStyle::dots;
    const bool marked = !joined || static_cast<size_t>(line.x.size()) <= kMostMarkedPoints;
    for (std::vector<Point> points : stretches) {
      for (Point& point : points) point = place({x_axis_.share(point.x), y_axis_.share(point.y)});
      if (joined) draw_polyline(points, style);
      if (marked || points.size() == 1) draw_dots(points, colour);
    }
    const Point key = {left_ + kFrameWidth + 20, kFrameTop + 8 + static_cast<double>(index) * kLegendRow};
    if (joined) {
      draw_polyline({key, {key.x + 24, key.y}}, style);
    } else {
      draw_dots({{key.x + 12, key.y}}, colour);
    }
    draw_text({key.x + 32, key.y + 4}, line.name, "");
  }

  std::string svg() const {
    return fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0:.0f}" height="{1:.0f}" viewBox="0 0 {0:.0f} {1:.0f}" )"
        R"(font-family="sans-serif" font-size="13" stroke-linejoin="round">)"
        "\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{2}</svg>\n",
        far_corner_.x + 16, far_corner_.y + 16, elements_);
  }

 private:
  Point place(Point shares) const { return {left_ + shares.x * kFrameWidth, kFrameBottom - shares.y * kFrameHeight}; }

  void draw_text(Point at, const std::string& text, std::string_view style) {
    elements_ += fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" {}>{}</text>\n", at.x, at.y, style, escape(text));
    far_corner_ = {std::max(far_corner_.x, at.x + width_of(text)), std::max(far_corner_.y, at.y)};
  }

  void draw_polyline(const std::vector<Point>& points, std::string_view style) {
    for (size_t first = 0; first + 1 < points.size(); first += kMostPointsInElement) {
      elements_ += fmt::format(R"(<polyline fill="none" {} points=")", style);
      for (size_t i = first; i < points.size() && i <= first + kMostPointsInElement; ++i) {
        elements_ += fmt::format("{:.1f},{:.1f} ", points[i].x, points[i].y);
      }
      elements_ += "\"/>\n";
    }
  }

  void draw_dots(const std::vector<Point>& points, std::string_view colour) {
    for (const Point& at : points) {
      elements_ += fmt::format("<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"3\" fill=\"{}\"/>\n", at.x, at.y, colour);
    }
  }

  PlotAxis x_axis_;
  PlotAxis y_axis_;
  double left_ = 0;
  Point far_corner_ = {0, 0};
  std::string elements_;
};

std::string draw(const std::vector<Series>& lines, const PlotOptions& options) {
  if (lines.empty()) fail("there are no lines to draw");
  std::vector<Stretches> stretches;
  for (const Series& line : lines) stretches.push_back(stretches_of(line, options.log_y));
  Picture picture(stretches, options.log_y);
  picture.draw_axes(options);
  for (size_t i = 0; i < lines.size(); ++i) picture.draw_line(i, lines[i], stretches[i]);
  return picture.svg();
}

}  // namespace

void save_plot(const std::string& path, const std::vector<Series>& lines, const PlotOptions& options) {
  io::save_text(path, io::with_context(path, [&] { return draw(lines, options); }));
}

}  // namespace tapeflow::train
