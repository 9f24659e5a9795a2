#include "lib/io/csv/layout.hpp"

#include <algorithm>

#include "lib/core/errors/fail.hpp"
#include "lib/io/csv/guess/header.hpp"
#include "lib/io/csv/guess/separator.hpp"
#include "lib/io/csv/lines.hpp"
#include "lib/io/csv/syntax.hpp"
#include "lib/io/support/text.hpp"

namespace tapeflow::io {
namespace {

// Throws if the first line shows that the file has another format.
void check_is_not_markup(std::string_view first_line) {
  const std::string start = lower_case(std::string(trim(first_line).substr(0, 16)));
  const bool is_json =
      start == "{" || start == "[" || start.starts_with("{\"") || start.starts_with("[{") || start.starts_with("[[");
  if (is_json) fail("it is no table: it starts like JSON; if a table starts further down, pass its .first_line");
  if (start.starts_with("<?xml") || start.starts_with("<!doctype") || start.starts_with("<html")) {
    fail("it is no table: it starts like XML or HTML; if a table starts further down, pass its .first_line");
  }
}

CsvSource source_of(InputFile* file, std::string_view text, const CsvOptions& options) {
  const std::string first_line(LineReader(file, text).next().value_or(""));
  if (!options.first_line && options.skip_lines.empty()) check_is_not_markup(first_line);
  const std::optional<char> declared = declared_separator(first_line);
  const int64_t line_after_declaration = declared ? 2 : 1;
  CsvSource source{.file = file,
                   .text = text,
                   .first_line = options.first_line.value_or(line_after_declaration),
                   .skip_lines = options.skip_lines};
  if (options.separator) {
    source.separator = *options.separator;
  } else if (declared) {
    source.separator = *declared;
  } else {
    source.separator = guess_separator(source, options);
  }
  if (source.separator == ' ') guess_alignment(source, options);
  return source;
}

[[noreturn]] void fail_without_records(const CsvSource& source) {
  // Sampling hides errors. If an error is why there are no records, reading the first record throws it.
  for_each_record(source, [](const Record&) { return false; });
  if (source.first_line > 1) fail("it is empty from line {} on", source.first_line);
  fail("it is empty");
}

}  // namespace

CsvLayout find_csv_layout(InputFile* file, std::string_view text, const CsvOptions& options) {
  CsvSource source = source_of(file, text, options);
  const std::vector<Record> sample = sample_records(source);
  if (sample.empty()) fail_without_records(source);
  const CommentGuess comments(sample, options);
  const std::vector<Record> rows = comments.without_comments(sample);
  if (rows.empty()) fail("it has only comments");

  const TableStart start = guess_table_start(rows, options);
  std::vector<std::string> names(start.record->cells.size());
  if (start.is_header) names = names_in(*start.record);
  if (start.lacks_first_name) names.insert(names.begin(), "");
  // One column with no header may start with missing values, which the sample lacks.
  if (start.is_header || names.size() > 1) source.first_line = start.record->line;

  // R's write.csv puts an empty name above the rows' names. They are read like any other text if `text_columns` is set.
  const bool has_unnamed_text = start.is_header && names[0].empty() && options.text_columns == TextColumns::refuse &&
                                has_row_names({start.record + 1, rows.data() + rows.size()});
  return {.source = source,
          .has_header = start.is_header,
          .names = std::move(names),
          .comments = comments,
          .skips_first_column = start.lacks_first_name || has_unnamed_text};
}

bool seems_no_table(InputFile* file, std::string_view text, const CsvOptions& options) {
  std::vector<Record> sample;
  try {
    sample = sample_records(source_of(file, text, options));
  } catch (const Error&) {
    return false;  // That error has said what the file is.
  }
  constexpr size_t kLeastLines = 5;
  if (sample.size() < kLeastLines) return false;
  const size_t width = guess_table_width(sample);
  const size_t rows = std::count_if(sample.begin(), sample.end(), [&](const Record& record) {
    return record.starts_with_hash() || (record.filled_width() == width && (width > 1 || is_value(record.cells[0])));
  });
  return 3 * rows < sample.size();
}

}  // namespace tapeflow::io
