#include "lib/io/csv/records.hpp"

#include <csv.h>

#include <algorithm>
#include <exception>

#include "lib/core/errors/fail.hpp"
#include "lib/io/csv/numbers.hpp"
#include "lib/io/csv/syntax.hpp"
#include "lib/io/support/text.hpp"

namespace tapeflow::io {
namespace {

constexpr size_t kMaxColumns = 1 << 20;
constexpr size_t kMaxRecordBytes = 32 << 20;
constexpr size_t kBufferGrowthBytes = 64 << 10;

constexpr size_t kSampleRecords = 200;
constexpr size_t kSampleCells = 1 << 18;

bool can_be_separator(char separator) {
  constexpr unsigned char kLastAscii = 127;  // Splitting at a higher byte would cut UTF-8 characters apart.
  if (static_cast<unsigned char>(separator) > kLastAscii) return false;
  return separator != '\0' && separator != '"' && separator != '\r' && separator != '\n';
}

// Builds one record after another with libcsv. It is fed a line at a time, because libcsv does not count lines.
class Splitter {
 public:
  explicit Splitter(char separator) {
    if (!can_be_separator(separator)) fail("{} cannot be the separator", quote({&separator, 1}));
    csv_init(&parser_, 0);
    csv_set_delim(&parser_, separator);
    csv_set_blk_size(&parser_, kBufferGrowthBytes);
  }
  Splitter(const Splitter&) = delete;
  ~Splitter() { csv_free(&parser_); }

  const Record& record() const { return record_; }
  bool is_between_records() const { return complete_; }

  void add_line(std::string_view line, int64_t number) {
    // A record's first line may have stray quotes, as in 5" pipe. Its later lines are parsed strictly, because there a
    // stray quote suggests that an unclosed one is swallowing rows.
    const int strictness = complete_ ? 0 : CSV_STRICT;
    csv_set_opts(&parser_, CSV_REPALL_NL | strictness);

    if (complete_) {
      record_.line = number;
      record_.cells.clear();
      record_bytes_ = 0;
      complete_ = false;
    }
    record_bytes_ += line.size() + 1;
    if (record_bytes_ > kMaxRecordBytes) {
      fail("line {}: the row passes the limit of {} bytes", record_.line, kMaxRecordBytes);
    }
    feed(line);
    feed("\n");
  }

  [[noreturn]] void fail_open_quote() const {
    fail("line {}, column {}: the quote that opens the cell is not closed", record_.line, record_.cells.size() + 1);
  }

 private:
  void feed(std::string_view bytes) {
    const size_t done = csv_parse(&parser_, bytes.data(), bytes.size(), on_cell, on_record_end, this);
    if (failure_) std::rethrow_exception(failure_);
    if (done == bytes.size()) return;
    if (csv_error(&parser_) == CSV_EPARSE) fail_open_quote();
    throw std::bad_alloc();
  }

  static void on_cell(void* text, size_t size, void* splitter) noexcept {
    auto& self = *static_cast<Splitter*>(splitter);
    if (self.failure_) return;
    try {
      if (self.record_.cells.size() == kMaxColumns) {
        fail("line {}: the row passes the limit of {} columns", self.record_.line, kMaxColumns);
      }
      self.record_.cells.emplace_back(trim({static_cast<const char*>(text), size}));
    } catch (...) {  // An exception must not unwind through libcsv, so `feed` rethrows it.
      self.failure_ = std::current_exception();
    }
  }

  static void on_record_end(int /*terminator*/, void* splitter) noexcept {
    static_cast<Splitter*>(splitter)->complete_ = true;
  }

  csv_parser parser_;
  Record record_;
  size_t record_bytes_ = 0;
  bool complete_ = true;
  std::exception_ptr failure_;
};

}  // namespace

size_t Record::filled_width() const {
  size_t width = cells.size();
  while (width > 0 && cells[width - 1].empty()) --width;
  return width;
}

bool Record::has_number() const { return std::any_of(cells.begin(), cells.end(), may_be_number); }

bool is_missing(const std::string& cell, const CsvOptions& options) {
  return cell.empty() || std::find(options.missing.begin(), options.missing.end(), cell) != options.missing.end();
}

void for_each_record(const CsvSource& source, const std::function<bool(const Record&)>& visit) {
  Splitter splitter(source.separator);
  std::string_view rest = source.text;
  for (int64_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = take_line(rest);
    if (number < source.first_line) continue;
    if (std::binary_search(source.skip_lines.begin(), source.skip_lines.end(), number)) continue;

    splitter.add_line(line, number);
    if (!splitter.is_between_records() || splitter.record().filled_width() == 0) continue;
    const bool wants_more = visit(splitter.record());
    if (!wants_more) return;
  }
  if (!splitter.is_between_records()) splitter.fail_open_quote();
}

std::vector<Record> sample_records(const CsvSource& source) {
  std::vector<Record> records;
  size_t cells = 0;
  try {
    for_each_record(source, [&](const Record& record) {
      records.push_back(record);
      cells += record.cells.size();
      return records.size() < kSampleRecords && cells < kSampleCells;
    });
  } catch (const Error&) {
    // The separator that is being tried may be the wrong one. If it is right, reading the rows throws the error again.
  }
  return records;
}

}  // namespace tapeflow::io
