#include "lib/io/csv/records.hpp"

#include <csv.h>

#include <algorithm>
#include <exception>

#include "lib/core/errors/fail.hpp"
#include "lib/io/csv/cells.hpp"
#include "lib/io/support/text.hpp"

namespace tapeflow::io {
namespace {

constexpr size_t kMaxColumns = 1 << 20;
constexpr size_t kMaxRecordBytes = 32 << 20;

// It is fed line by line, since libcsv does not count lines.
class Splitter {
 public:
  explicit Splitter(char separator) {
    const auto code = static_cast<unsigned char>(separator);  // One above 127 would cut UTF-8 letters apart.
    if (code == 0 || code > 127 || separator == '"' || separator == '\r' || separator == '\n') {
      fail("{} cannot be the separator", quote({&separator, 1}));
    }
    csv_init(&parser_, 0);
    csv_set_delim(&parser_, separator);
    csv_set_blk_size(&parser_, 1 << 16);  // Its buffer grows by this much at a time.
  }
  Splitter(const Splitter&) = delete;
  ~Splitter() { csv_free(&parser_); }

  const Record& record() const { return record_; }
  bool is_between_records() const { return complete_; }

  void add_line(std::string_view line, int64_t number) {
    // A stray quote, as in 5" pipe, is harmless within a line. Beyond it, it would swallow rows.
    csv_set_opts(&parser_, CSV_REPALL_NL | (complete_ ? 0 : CSV_STRICT));
    if (complete_) {
      record_.line = number;
      record_.cells.clear();
      bytes_ = 0;
      complete_ = false;
    }
    bytes_ += line.size() + 1;
    if (bytes_ > kMaxRecordBytes) fail("line {}: the row passes the limit of {} bytes", record_.line, kMaxRecordBytes);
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
    } catch (...) {  // An exception must not pass through C.
      self.failure_ = std::current_exception();
    }
  }

  static void on_record_end(int /*terminator*/, void* splitter) noexcept {
    static_cast<Splitter*>(splitter)->complete_ = true;
  }

  csv_parser parser_;
  Record record_;
  size_t bytes_ = 0;
  bool complete_ = true;
  std::exception_ptr failure_;
};

}  // namespace

void for_each_record(const CsvSource& source, const std::function<bool(const Record&)>& visit) {
  Splitter splitter(source.separator);
  std::string_view rest = source.text;
  for (int64_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = take_line(rest);
    if (number < source.first_line || std::binary_search(source.skip_lines.begin(), source.skip_lines.end(), number)) {
      continue;
    }
    splitter.add_line(line, number);
    if (splitter.is_between_records() && splitter.record().filled() > 0 && !visit(splitter.record())) return;
  }
  if (!splitter.is_between_records()) splitter.fail_open_quote();
}

}  // namespace tapeflow::io
