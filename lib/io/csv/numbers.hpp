// Reading and writing the number in a cell, with either decimal mark and with marks between thousands.
#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <string_view>

namespace tapeflow::io {

/// The value of a cell under each decimal mark. "1.5" has one reading, "1.234" has two, and "abc" has none.
struct Readings {
  std::optional<double> with_point;
  std::optional<double> with_comma;

  bool any() const { return with_point || with_comma; }
};

/// Whether "1 234", with an ordinary space, is a number. It could also be two cells with a space as their separator.
enum class SpacedThousands { refuse, accept };

/// Reads a trimmed cell. Thousands may be grouped by the other of point and comma, by an apostrophe, or by a no-break
/// or thin space.
Readings read_number(std::string_view cell, SpacedThousands spaced = SpacedThousands::refuse);

/// A shortcut for the commonest cells, such as "-12" and "3.75", where the decimal mark is known. With a null byte for
/// the mark, it reads only integers. It returns NaN for any cell that needs `read_number`.
double read_simple_number(std::string_view cell, char decimal_mark);

/// Whether float64 holds every integer up to the size of `value`. It is false for NaN.
inline bool is_below_rounded_integers(double value) { return std::abs(value) < 0x1p53; }

/// Reads "45%" as 0.45.
Readings read_percentage(std::string_view cell, SpacedThousands spaced = SpacedThousands::refuse);

/// Reads "true" as 1 and "false" as 0, in either case.
std::optional<double> read_truth(std::string_view cell);

/// Whether the cell is a number under any options.
inline bool may_be_number(std::string_view cell) { return read_number(cell, SpacedThousands::accept).any(); }

/// The shortest text that reads back as `value`, whatever else the file holds.
std::string write_number(double value);

}  // namespace tapeflow::io
