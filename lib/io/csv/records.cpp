#include "lib/io/csv/records.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>

#include "lib/io/csv/dates.hpp"
#include "lib/io/csv/numbers.hpp"
#include "lib/io/csv/syntax.hpp"
#include "lib/io/support/text.hpp"

namespace tapeflow::io {
namespace {

constexpr size_t kMaxColumns = 1 << 20;
constexpr size_t kSampleRecords = 200;
constexpr size_t kSampleCells = 1 << 18;

bool can_be_separator(char separator) {
  constexpr unsigned char kLastAscii = 127;  // Splitting at a higher byte would cut UTF-8 characters apart.
  if (static_cast<unsigned char>(separator) > kLastAscii) return false;
  return separator != '\0' && separator != '"' && separator != '\r' && separator != '\n';
}

bool is_blank(char letter) { return letter == ' ' || letter == '\t'; }

// Builds one record after another. A cell is a view of its line, unless unquoting changes its text.
class Splitter {
 public:
  explicit Splitter(const CsvSource& source) : source_(source), lines_(source.file, source.text) {
    if (!can_be_separator(source.separator)) fail("{} cannot be the separator", quote({&source.separator, 1}));
    record_.separator = source.separator;
  }

  // The next record, which is valid until the next call, or null at the end.
  const Record* next() {
    if (!load_line()) return nullptr;
    record_.line = lines_.number();
    record_.cells.clear();
    if (!texts_.empty()) texts_.clear();
    copied_cells_ = 0;
    record_bytes_ = rest_.size();
    record_.indent = std::find_if_not(rest_.begin(), rest_.end(), is_blank) - rest_.begin();

    is_like_comment_ = trim(rest_).starts_with("# ");
    record_.is_like_prose = is_like_comment_ && (rest_.find(", ") != rest_.npos || rest_.find("; ") != rest_.npos);
    record_.is_aligned = source_.separator == ' ' && (is_like_comment_ || is_aligned(rest_));
    skip_padding();
    record_.starts_with_quote = rest_.starts_with('"');
    if (record_.is_aligned && is_like_comment_) add_first_word_of_comment();
    if (record_.is_aligned || rest_.size() >= kMaxColumns || rest_.find('"') != std::string_view::npos) {
      split_rest();
    } else {
      split_line_without_quotes();
    }
    return &record_;
  }

  void offer_next_lines(const TakeLines& take) {
    const bool has_lines_to_skip = !source_.skip_lines.empty() && source_.skip_lines.back() > lines_.number();
    if (!has_lines_to_skip) lines_.offer_pieces(take);
  }

 private:
  bool load_line() {
    while (const std::optional<std::string_view> line = lines_.next()) {
      if (lines_.number() < source_.first_line) continue;
      if (std::binary_search(source_.skip_lines.begin(), source_.skip_lines.end(), lines_.number())) continue;
      rest_ = *line;
      return true;
    }
    return false;
  }

  bool is_aligned(std::string_view line) const {
    if (source_.aligned || source_.single_spaced_width == 0) return source_.aligned;
    const size_t width = std::count(line.begin(), line.end(), ' ') + 1;
    return width != source_.single_spaced_width && line.find('"') == std::string_view::npos;
  }

  // The '#' of "# t y" is no cell, so it stays with the first word, as it does in "# t,y".
  void add_first_word_of_comment() {
    const size_t word = std::min(rest_.find_first_not_of(" \t", 1), rest_.size());
    const size_t end = std::min(rest_.find_first_of(" \t", word), rest_.size());
    add_cell(rest_.substr(0, end));
    rest_.remove_prefix(end);
  }

  // A shortcut for the commonest lines, which are too short to pass the limit of columns.
  void split_line_without_quotes() {
    const char separator = source_.separator;
    const char* const end = rest_.data() + rest_.size();
    for (const char* cell = rest_.data();;) {
      const auto* next = static_cast<const char*>(std::memchr(cell, separator, end - cell));
      const std::string_view text = trim({cell, next != nullptr ? next : end});
      record_.cells.emplace_back(text.data(), text.size());
      if (next == nullptr) return;
      cell = next + 1;
    }
  }

  void split_rest() {
    while (true) {
      skip_padding();
      if (record_.is_aligned && rest_.empty() && !record_.cells.empty()) return;
      add_cell(rest_.starts_with('"') ? take_quoted_cell() : take_plain_cell());
      if (rest_.empty()) return;
      rest_.remove_prefix(1);
    }
  }

  void skip_padding() {
    while (!rest_.empty() && is_blank(rest_[0]) && (record_.is_aligned || rest_[0] != source_.separator)) {
      rest_.remove_prefix(1);
    }
  }

  void add_cell(std::string_view text) {
    if (record_.cells.size() == kMaxColumns) {
      fail("line {}: the row passes the limit of {} columns", record_.line, kMaxColumns);
    }
    text = trim(text);
    record_.cells.emplace_back(text.data(), text.size());
  }

  std::string_view take_plain_cell() {
    size_t size = 0;
    if (record_.is_aligned) {
      while (size < rest_.size() && !is_blank(rest_[size])) ++size;
    } else {
      size = std::min(rest_.find(source_.separator), rest_.size());
    }
    const std::string_view cell(rest_.data(), size);
    rest_.remove_prefix(size);
    // After a record's first line, a stray quote suggests that an unclosed one is swallowing rows.
    if (spans_lines() && cell.find('"') != std::string_view::npos) fail_open_quote();
    return cell;
  }

  std::string_view take_quoted_cell() {
    rest_.remove_prefix(1);
    std::string text;  // What came before the last doubled quote, stray quote or line end.
    while (true) {
      const size_t next_quote = rest_.find('"');
      const std::string_view part = rest_.substr(0, next_quote);
      if (next_quote == std::string_view::npos) {
        if (is_like_comment_) {  // Its quote must not swallow the lines below.
          rest_.remove_prefix(rest_.size());
          return texts_.emplace_back(text.append(part));
        }
        text.append(part).push_back('\n');
        continue_on_next_line();
        continue;
      }

      rest_.remove_prefix(next_quote + 1);
      if (!consume_prefix(rest_, "\"")) {
        if (skip_to_end_of_cell()) return text.empty() ? part : texts_.emplace_back(text.append(part));
        if (spans_lines()) fail_open_quote();
      }
      text.append(part).push_back('"');
    }
  }

  // If only padding is left of the cell, skips that and returns true.
  bool skip_to_end_of_cell() {
    if (record_.is_aligned) return rest_.empty() || is_blank(rest_[0]);
    const std::string_view with_padding = rest_;
    skip_padding();
    if (rest_.empty() || rest_[0] == source_.separator) return true;
    rest_ = with_padding;
    return false;
  }

  void continue_on_next_line() {
    // The next line may overwrite the one that the cells so far view.
    for (; copied_cells_ < record_.cells.size(); ++copied_cells_) {
      record_.cells[copied_cells_] = texts_.emplace_back(record_.cells[copied_cells_]);
    }
    if (!load_line()) fail_open_quote();
    record_bytes_ += rest_.size() + 1;
    if (record_bytes_ > kMaxRecordBytes) {
      fail("line {}: the row passes the limit of {} bytes", record_.line, kMaxRecordBytes);
    }
  }

  bool spans_lines() const { return lines_.number() != record_.line; }

  [[noreturn]] void fail_open_quote() const {
    fail("line {}, column {}: the quote that opens the cell is not closed", record_.line, record_.cells.size() + 1);
  }

  const CsvSource& source_;
  LineReader lines_;
  std::string_view rest_;  // Of the current line.
  Record record_;
  std::deque<std::string> texts_;  // Of the cells that are no views of the line.
  size_t copied_cells_ = 0;
  size_t record_bytes_ = 0;
  bool is_like_comment_ = false;
};

}  // namespace

Record Record::kept() const {
  const auto text = std::make_shared<std::string>();
  for (const std::string_view cell : cells) *text += cell;
  Record copy = *this;
  copy.storage = text;
  size_t position = 0;
  for (std::string_view& cell : copy.cells) {
    cell = std::string_view(*text).substr(position, cell.size());
    position += cell.size();
  }
  return copy;
}

size_t Record::filled_width() const {
  size_t width = cells.size();
  while (width > 0 && cells[width - 1].empty()) --width;
  return width;
}

bool Record::has_number() const { return std::any_of(cells.begin(), cells.end(), may_be_number); }

bool Record::has_value() const { return std::any_of(cells.begin(), cells.end(), is_value); }

bool is_nan_mark(std::string_view cell) {
  return cell.size() == 3 && (cell == "NaT" || lower_case(std::string(cell)) == "nan");
}

bool is_value(std::string_view cell) {
  return may_be_number(cell) || read_percentage(cell).any() || read_truth(cell) || is_date(cell);
}

void for_each_record(const CsvSource& source, const std::function<bool(const Record&)>& visit,
                     const TakeLines& take_lines) {
  Splitter splitter(source);
  while (const Record* record = splitter.next()) {
    const bool is_lone_quoted_cell = record->cells.size() == 1 && record->starts_with_quote;
    if (record->filled_width() == 0 && !is_lone_quoted_cell) continue;
    const bool wants_more = visit(*record);
    if (!wants_more) return;
    if (take_lines) splitter.offer_next_lines(take_lines);
  }
}

std::vector<Record> sample_records(const CsvSource& source) {
  std::vector<Record> records;
  size_t counted_records = 0;  // Comments may fill any number of lines above a table.
  size_t cells = 0;
  try {
    for_each_record(source, [&](const Record& record) {
      if (record.filled_width() == 0) return true;
      records.push_back(record.kept());
      if (!record.starts_with_hash()) ++counted_records;
      cells += record.cells.size();
      return counted_records < kSampleRecords && cells < kSampleCells;
    });
  } catch (const Error&) {
    // The separator that is being tried may be the wrong one. If it is right, reading the rows throws the error again.
  }
  return records;
}

size_t commonest_width(std::span<const size_t> widths) {
  std::map<size_t, int> rows_by_width;
  for (const size_t width : widths) ++rows_by_width[width];

  size_t commonest = 0;
  int most_rows = 0;
  for (const auto& [width, rows] : rows_by_width) {
    if (rows >= most_rows) {
      commonest = width;
      most_rows = rows;
    }
  }
  return commonest;
}

}  // namespace tapeflow::io
