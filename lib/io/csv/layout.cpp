#include "lib/io/csv/layout.hpp"

#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "lib/io/csv/guess_header.hpp"
#include "lib/io/csv/guess_separator.hpp"
#include "lib/io/csv/syntax.hpp"
#include "lib/io/support/text.hpp"

namespace tapeflow::io {
namespace {

int64_t count_lines(std::string_view text) {
  int64_t lines = 0;
  while (!text.empty()) {
    take_line(text);
    ++lines;
  }
  return lines;
}

// Returns the file without its byte order mark. Throws unless it is UTF-8 with no null byte.
std::string_view checked_text(std::string_view file) {
  const bool has_utf16_mark = file.starts_with("\xff\xfe") || file.starts_with("\xfe\xff");
  if (has_utf16_mark) fail("it is UTF-16; save it as UTF-8");
  consume_prefix(file, kByteOrderMark);

  const size_t first_bad_byte = std::min(valid_utf8_bytes(file), file.find('\0'));
  if (first_bad_byte == file.size()) return file;
  fail("line {} is not UTF-8 text, at {}; save the file as CSV in UTF-8",
       count_lines(file.substr(0, first_bad_byte + 1)), quote(file.substr(first_bad_byte, 1)));
}

CsvSource source_of(std::string_view text, const CsvOptions& options) {
  const std::optional<char> declared = declared_separator(text);
  const int64_t line_after_declaration = declared ? 2 : 1;
  CsvSource source{.text = text,
                   .first_line = options.first_line.value_or(line_after_declaration),
                   .skip_lines = options.skip_lines};
  if (options.separator) {
    source.separator = *options.separator;
  } else if (declared) {
    source.separator = *declared;
  } else {
    source.separator = guess_separator(source);
  }
  return source;
}

[[noreturn]] void fail_without_records(const CsvSource& source) {
  // Sampling hides errors. If an error is why there are no records, reading the first record throws it.
  for_each_record(source, [](const Record&) { return false; });
  if (source.first_line > 1) fail("it is empty from line {} on", source.first_line);
  fail("it is empty");
}

}  // namespace

CsvLayout find_csv_layout(std::string_view file, const CsvOptions& options) {
  CsvSource source = source_of(checked_text(file), options);
  const std::vector<Record> sample = sample_records(source);
  if (sample.empty()) fail_without_records(source);

  const TableStart start = guess_table_start(sample, options);
  const Record& first_row = *start.record;
  source.first_line = first_row.line;
  std::vector<std::string> names(first_row.cells.size());
  if (start.is_header) names = names_in(first_row);
  return {.source = source, .has_header = start.is_header, .names = std::move(names)};
}

}  // namespace tapeflow::io
