#include "lib/report/svg.hpp"

#include <algorithm>
#include <cstdint>

#include "lib/core/errors/fail.hpp"
#include "lib/io/support/text.hpp"

namespace tapeflow::train {
namespace {

constexpr double kMargin = 16;
constexpr size_t kMostSegmentsInElement = 10000;  // XML parsers refuse very long attributes.

// The CJK blocks start here. Every character from here on is taken to be twice as wide as a Latin one.
constexpr char32_t kFirstWideCharacter = 0x2E80;

std::u32string code_points_of(const std::string& text) {
  std::optional<std::u32string> decoded = io::decode_utf8(text);
  if (!decoded) fail("the text {} is not UTF-8", io::quote(text));
  return std::move(*decoded);
}

bool can_be_in_xml_text(char32_t character) {
  const bool is_surrogate = character >= 0xD800 && character <= 0xDFFF;
  const bool is_noncharacter = character == 0xFFFE || character == 0xFFFF;
  return character >= ' ' && !is_surrogate && !is_noncharacter;
}

// The result is ASCII. Control characters, and others that XML forbids, become spaces.
std::string escape_for_xml(const std::string& text) {
  std::string escaped;
  for (const char32_t character : code_points_of(text)) {
    if (!can_be_in_xml_text(character)) {
      escaped += ' ';
    } else if (character > '~' || character == '<' || character == '>' || character == '&') {
      escaped += fmt::format("&#{};", static_cast<uint32_t>(character));
    } else {
      escaped += static_cast<char>(character);
    }
  }
  return escaped;
}

}  // namespace

double SvgCanvas::text_width(const std::string& text) {
  double columns = 0;
  for (const char32_t character : code_points_of(text)) columns += character < kFirstWideCharacter ? 1 : 2;
  return columns * kCharacterWidth;
}

void SvgCanvas::draw_text(Point at, const std::string& text, std::string_view style) {
  elements_ += fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" {}>{}</text>\n", at.x, at.y, style, escape_for_xml(text));
  far_corner_.x = std::max(far_corner_.x, at.x + text_width(text));
  far_corner_.y = std::max(far_corner_.y, at.y);
}

// A long line becomes several elements, each of which starts at the last point of the one before.
void SvgCanvas::draw_polyline(const std::vector<Point>& points, std::string_view style) {
  for (size_t first = 0; first + 1 < points.size(); first += kMostSegmentsInElement) {
    const size_t last = std::min(first + kMostSegmentsInElement, points.size() - 1);
    elements_ += fmt::format(R"(<polyline fill="none" {} points=")", style);
    for (size_t i = first; i <= last; ++i) elements_ += fmt::format("{:.1f},{:.1f} ", points[i].x, points[i].y);
    elements_ += "\"/>\n";
  }
}

void SvgCanvas::draw_dots(const std::vector<Point>& points, std::string_view colour) {
  for (const Point& at : points) {
    elements_ += fmt::format("<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"3\" fill=\"{}\"/>\n", at.x, at.y, colour);
  }
}

std::string SvgCanvas::document() const {
  const double width = far_corner_.x + kMargin;
  const double height = far_corner_.y + kMargin;
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0:.0f}" height="{1:.0f}" viewBox="0 0 {0:.0f} {1:.0f}" )"
      R"(font-family="sans-serif" font-size="13" stroke-linejoin="round">)"
      "\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{2}</svg>\n",
      width, height, elements_);
}

}  // namespace tapeflow::train
