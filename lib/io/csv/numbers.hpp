// Reading and writing the number in a cell, with either decimal mark and with marks between thousands.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tapeflow::io {

/// The value of a cell under each decimal mark. "1.5" has one reading, "1.234" has two, and "abc" has none.
struct Readings {
  std::optional<double> with_point;
  std::optional<double> with_comma;

  bool any() const { return with_point || with_comma; }
  bool both() const { return with_point && with_comma; }
  std::optional<double> with(char decimal_mark) const { return decimal_mark == '.' ? with_point : with_comma; }
};

/// Whether "1 234", with an ordinary space, is a number. It could also be two cells with a space as their separator.
enum class SpacedThousands { refuse, accept };

/// Reads a trimmed cell. Thousands may be grouped by the other of point and comma, by an apostrophe, or by a no-break
/// or thin space.
Readings read_number(std::string_view cell, SpacedThousands spaced = SpacedThousands::refuse);

/// Whether the cell is a number under any options.
inline bool may_be_number(std::string_view cell) { return read_number(cell, SpacedThousands::accept).any(); }

/// The shortest text that reads back as `value`, whatever else the file holds.
std::string write_number(double value);

}  // namespace tapeflow::io
