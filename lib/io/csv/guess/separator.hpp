// Guessing the character that separates cells.
#pragma once

#include <optional>
#include <string_view>

#include "lib/io/csv/records.hpp"

namespace tapeflow::io {

/// The separator that the first line of `text` declares, as Excel's "sep=;" does.
std::optional<char> declared_separator(std::string_view text);

/// The one of kSeparators that splits the most rows into cells with a number among them. A tie goes to the one that
/// splits the most rows at all. If none splits any row, it is the comma. It is the space instead if that makes a table
/// of what would be one column of text, or numbers of cells that would be none. `source.separator` is ignored.
char guess_separator(CsvSource source, const CsvOptions& options = {});

/// Sets how `source`, whose separator is the space, is split. Two spaces in a row are padding, unless the rows with
/// numbers have the same width only if an empty cell lies between them.
void guess_alignment(CsvSource& source, const CsvOptions& options = {});

}  // namespace tapeflow::io
