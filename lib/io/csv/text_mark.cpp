#include "lib/io/csv/text_mark.hpp"

#include <algorithm>
#include <vector>

#include "lib/io/csv/numbers.hpp"
#include "lib/io/csv/syntax.hpp"
#include "tapeflow/io/csv.hpp"

namespace tapeflow::io {
namespace {

constexpr char kTextMark = '\'';

bool looks_like_formula(std::string_view text) {
  return text.find_first_of("=+-@\r\n") == 0 && !read_number(text).any();
}

bool looks_like_value(std::string_view name) {
  const std::vector<std::string> missing = CsvOptions().missing;
  return may_be_number(name) || std::find(missing.begin(), missing.end(), name) != missing.end();
}

// Whether the reader would strip or skip the name if it stood at the start of the file.
bool looks_like_preamble(std::string_view name) {
  return name.starts_with('#') || name.starts_with(kByteOrderMark) || declares_separator(name);
}

// Leading apostrophes are ignored, so that text that already looks marked gets one more and reads back unchanged.
bool needs_mark(std::string_view text, TablePart part) {
  while (text.starts_with(kTextMark)) text.remove_prefix(1);
  text = trim(text);
  if (part == TablePart::header && (looks_like_value(text) || looks_like_preamble(text))) return true;
  return looks_like_formula(text);
}

}  // namespace

std::string mark_as_text(std::string_view text, TablePart part) {
  std::string cell(text);
  if (needs_mark(text, part)) cell.insert(cell.begin(), kTextMark);
  return cell;
}

std::string_view unmark_text(std::string_view cell, TablePart part) {
  if (cell.starts_with(kTextMark) && needs_mark(cell, part)) cell.remove_prefix(1);
  return cell;
}

}  // namespace tapeflow::io
