#include "lib/io/csv/layout.hpp"

#include <algorithm>

#include "lib/io/csv/cells.hpp"
#include "lib/io/csv/numeric_header.hpp"
#include "lib/io/support/files.hpp"

namespace tapeflow::io {
namespace {

// How much of the file's start the layout is worked out from.
constexpr size_t kSampleRecords = 200;
constexpr size_t kSampleCells = 1 << 18;

using Records = std::vector<Record>;

std::string_view utf8_text(std::string_view file) {
  if (file.starts_with("\xff\xfe") || file.starts_with("\xfe\xff")) fail("it is UTF-16; save it as UTF-8");
  if (file.starts_with(kByteOrderMark)) file.remove_prefix(kByteOrderMark.size());
  const size_t readable = std::min(valid_utf8_bytes(file), file.find('\0'));
  if (readable == file.size()) return file;
  int64_t line = 0;
  for (std::string_view start = file.substr(0, readable + 1); !start.empty(); take_line(start)) ++line;
  fail("line {} is not UTF-8 text, at {}; save the file as CSV in UTF-8", line, quote(file.substr(readable, 1)));
}

std::optional<char> declared_separator(std::string_view text) {
  std::string_view line = take_line(text);
  if (line.starts_with('"')) line.remove_prefix(1);
  if (line.size() < 5 || !declares_separator(line)) return {};
  return line[4];
}

bool has_text(const Record& record, const CsvOptions& options) {
  return std::any_of(record.cells.begin(), record.cells.end(), [&](const std::string& cell) {
    return !is_missing(cell, options) && !read_number(cell, /*spaces_group=*/true).any();
  });
}

Records sample_of(const CsvSource& source) {
  Records records;
  size_t cells = 0;
  try {
    for_each_record(source, [&](const Record& record) {
      records.push_back(record);
      cells += record.cells.size();
      return records.size() < kSampleRecords && cells < kSampleCells;
    });
  } catch (const Error&) {  // Perhaps the separator is the wrong one. If not, reading the rows meets the error again.
  }
  return records;
}

// The one that splits most rows into cells with a number among them and, failing that, splits most rows at all.
char find_separator(CsvSource source) {
  char best = ',';
  std::pair<int, int> best_score;
  for (const char separator : kSeparators) {
    source.separator = separator;
    std::pair<int, int> score;
    for (const Record& record : sample_of(source)) {
      if (record.cells.size() < 2) continue;
      score.first += has_number(record) ? 1 : 0;
      score.second += 1;
    }
    if (score > best_score) std::tie(best, best_score) = std::pair(separator, score);
  }
  return best;
}

// How many cells the rows of data mostly fill. A title fills fewer.
size_t usual_width(const Records& sample) {
  const bool numeric = std::any_of(sample.begin(), sample.end(), has_number);
  std::map<size_t, int> rows_by_width;
  for (const Record& record : sample) rows_by_width[record.filled()] += !numeric || has_number(record) ? 1 : 0;
  const auto fewer_rows = [](const auto& a, const auto& b) { return a.second < b.second; };
  return std::max_element(rows_by_width.rbegin(), rows_by_width.rend(), fewer_rows)->first;
}

std::vector<std::string> names_in(const Record& header) {
  std::vector<std::string> names = header.cells;
  if (names[0].starts_with("# ")) names[0] = std::string(trim(names[0].substr(2)));  // As numpy.savetxt writes it.
  for (std::string& name : names) name = std::string(unmark_text(name, Place::header));
  return names;
}

std::vector<std::string> names_asked_for(const CsvOptions& options) {
  std::vector<std::string> names = options.columns;
  names.insert(names.end(), options.exclude.begin(), options.exclude.end());
  names.insert(names.end(), options.categorical.begin(), options.categorical.end());
  return names;
}

bool has_all_names(const Record& record, const std::vector<std::string>& wanted) {
  const std::vector<std::string> names = names_in(record);
  return !wanted.empty() && std::none_of(wanted.begin(), wanted.end(), [&](const std::string& name) {
    return matching_columns(names, name).empty();
  });
}

struct Start {
  const Record* record;
  bool is_header;
};

// Lines are passed over only on the way to a header, and never one of numbers alone, so that no data is lost.
Start find_start(const Records& sample, const CsvOptions& options) {
  const Record& first = sample.front();
  if (options.header == false) return {&first, false};
  const std::vector<std::string> wanted = names_asked_for(options);
  const size_t width = usual_width(sample);
  const auto last = options.first_line ? sample.begin() : sample.end() - 1;
  const auto numbers = std::find_if(sample.begin(), last, [&](const Record& row) { return !has_text(row, options); });

  for (auto record = sample.begin(); record <= numbers; ++record) {
    if (record->filled() >= width && has_text(*record, options) && has_all_names(*record, wanted))
      return {&*record, true};
  }
  const Record& start =
      *std::find_if(sample.begin(), numbers, [&](const Record& row) { return row.filled() >= width; });
  if (options.header == true || (has_text(start, options) && !has_number(start))) return {&start, true};

  if (&start != &first) {
    fail(
        "line {} has {} cells, but the lines above it, from {}, are no header for so many; if they are a title, pass "
        "{{.first_line = {}}}, and if the cells are split wrongly, as with decimal commas, {{.separator = ';'}}",
        start.line, start.cells.size(), quote(first.cells[0]), start.line);
  }
  if (has_text(start, options) && wanted.empty()) {
    fail(
        "line {}, from {}, has both text and numbers, so it may be names or data; pass {{.header = true}} or "
        "{{.header = false}}, or, if the table starts further down, its .first_line",
        start.line, quote(start.cells[0]));
  }
  if (!has_text(start, options) && starts_with_numeric_names(sample)) {
    fail(
        "line {} has only numbers, but unlike those below they look like the columns' names; pass {{.header = true}} "
        "if they are, and {{.header = false}} if they are data",
        start.line);
  }
  return {&start, false};
}

}  // namespace

bool has_number(const Record& record) {
  return std::any_of(record.cells.begin(), record.cells.end(),
                     [](const std::string& cell) { return read_number(cell, /*spaces_group=*/true).any(); });
}

bool is_missing(const std::string& cell, const CsvOptions& options) {
  return cell.empty() || std::find(options.missing.begin(), options.missing.end(), cell) != options.missing.end();
}

CsvLayout find_layout(std::string_view file, const CsvOptions& options) {
  const std::string_view text = utf8_text(file);
  const std::optional<char> declared = declared_separator(text);
  CsvSource source{text, ',', options.first_line.value_or(declared ? 2 : 1), options.skip_lines};
  source.separator = options.separator ? *options.separator : declared ? *declared : find_separator(source);

  const Records sample = sample_of(source);
  if (sample.empty()) {
    for_each_record(source, [](const Record&) { return false; });  // Throws if an error is why.
    fail("it is empty{}", source.first_line > 1 ? fmt::format(" from line {} on", source.first_line) : "");
  }
  const Start start = find_start(sample, options);
  source.first_line = start.record->line;
  return {source, start.is_header,
          start.is_header ? names_in(*start.record) : std::vector<std::string>(start.record->cells.size())};
}

}  // namespace tapeflow::io
