// Writing the few SVG elements that a plot is made of.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tapeflow::train {

struct Point {
  double x;
  double y;
};

/// An SVG picture, in pixels from its top left corner. It grows to the right and downwards to fit its texts.
/// A `style` is a list of XML attributes.
class SvgCanvas {
 public:
  static constexpr double kCharacterWidth = 8.5;

  /// Estimates the width of a text, which depends on the viewer's font. Throws unless the text is UTF-8.
  static double text_width(const std::string& text);

  /// Throws unless the text is UTF-8.
  void draw_text(Point at, const std::string& text, std::string_view style);
  void draw_polyline(const std::vector<Point>& points, std::string_view style);
  void draw_dots(const std::vector<Point>& points, std::string_view colour);

  /// The content of an SVG file.
  std::string document() const;

 private:
  Point far_corner_ = {0, 0};  // The bottom right corner of the texts so far.
  std::string elements_;
};

}  // namespace tapeflow::train
