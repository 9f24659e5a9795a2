// The leading apostrophe with which spreadsheets mark a cell as text. The writer adds it, and the reader removes it.
#pragma once

#include <string>
#include <string_view>

namespace tapeflow::io {

/// The part of a table that a cell is in.
enum class TablePart { header, body };

/// Adds the mark to text that a spreadsheet would run as a formula. In the header, also adds it to a name that would
/// make `load_csv` misread the line, such as one that looks like a number.
std::string mark_as_text(std::string_view text, TablePart part);

/// The inverse of `mark_as_text`. An apostrophe that it would not have added is kept.
std::string_view unmark_text(std::string_view cell, TablePart part);

}  // namespace tapeflow::io
