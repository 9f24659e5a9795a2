// Reading a file's text line by line.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "lib/io/support/files.hpp"

namespace tapeflow::io {

inline constexpr size_t kMaxRecordBytes = 32 << 20;

/// The whole of `file`, converted to UTF-8 from an encoding that iconv knows. Unless `is_forced`, it throws for a file
/// that seems to be UTF-8 already.
std::string read_as_utf8(InputFile& file, const std::string& encoding, bool is_forced);

/// A callback that is offered several whole lines, with their endings. It either consumes them all and returns their
/// number, or returns 0.
using TakeLines = std::function<int64_t(std::string_view lines, int64_t lines_above)>;

/// Holds one piece of the text at a time, so that a file is never in memory beside its table. It skips a byte-order
/// mark, and throws unless the text is UTF-8 with no null byte.
class LineReader {
 public:
  /// Reads `file` from its start or, if that is null, `text`. A file can have one reader at a time.
  LineReader(InputFile* file, std::string_view text);

  /// The next line without its ending, which is LF, CRLF or CR. It is valid until the next call.
  std::optional<std::string_view> next();
  /// The number of the line that `next` gave, counted from 1.
  int64_t number() const { return number_; }

  /// If the current piece of the file has been read to its end, offers the next pieces to `take`, until it declines
  /// one.
  void offer_pieces(const TakeLines& take);

 private:
  void load_lines(size_t first_piece_bytes);
  void append_piece(size_t bytes);

  InputFile* file_;
  std::string_view text_;
  uint64_t unread_bytes_;
  std::string buffer_;    // Whole lines up to `end_`, and then the start of the next.
  size_t position_ = 0;   // Of the next line.
  size_t end_ = 0;        // Of the last whole line.
  size_t line_feed_ = 0;  // The next LF, or `end_`. It is kept so that a file of CRs is not searched for each line.
  int64_t number_ = 0;
};

}  // namespace tapeflow::io
