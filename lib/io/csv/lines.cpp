#include "lib/io/csv/lines.hpp"

#include <iconv.h>

#include <algorithm>
#include <memory>

#include "lib/io/csv/syntax.hpp"

namespace tapeflow::io {
namespace {

constexpr size_t kPieceBytes = 256 << 10;
constexpr size_t kMaxPieceBytes = 8 << 20;  // For lines that are taken in bulk: enough for many threads to share.
constexpr size_t kMaxUtf8BytesPerByte = 4;

int64_t count_lines(std::string_view text) {
  int64_t lines = 0;
  while (!text.empty()) {
    take_line(text);
    ++lines;
  }
  return lines;
}

// It has no early exit, so that the loop is vectorised.
bool is_ascii_text(std::string_view text) {
  constexpr uint8_t kHighBit = 0x80;
  uint8_t bits = 0;
#pragma omp simd reduction(| : bits)
  for (size_t i = 0; i < text.size(); ++i) bits |= text[i] | (text[i] - 1);  // A null byte wraps around.
  return (bits & kHighBit) == 0;
}

void check_text(std::string_view text, int64_t lines_above) {
  if (is_ascii_text(text)) return;
  const size_t first_bad_byte = std::min(valid_utf8_bytes(text), text.find('\0'));
  if (first_bad_byte == text.size()) return;

  const int64_t line = lines_above + count_lines(text.substr(0, first_bad_byte + 1));
  if (text.find('\0') != std::string_view::npos) {
    fail(
        "line {} is not UTF-8 text, and the file has null bytes, so it is no table unless it is in another encoding; "
        "if so, name that, as in {{.encoding = \"UTF-16\"}}",
        line);
  }
  fail("line {} is not UTF-8 text, at {}; name the file's encoding, as in {{.encoding = \"windows-1252\"}}", line,
       quote(text.substr(first_bad_byte, 1)));
}

// Text in another encoding is seldom valid UTF-8, unless it is ASCII. UTF-16 may be, but has null bytes.
void check_is_not_utf8(std::string_view bytes, std::string_view converted, const std::string& encoding) {
  if (bytes == converted || bytes.find('\0') != bytes.npos || valid_utf8_bytes(bytes) < bytes.size()) return;
  const auto is_beyond_ascii = [](char byte) { return !is_ascii_text({&byte, 1}); };
  const size_t first = std::ranges::find_if(bytes, is_beyond_ascii) - bytes.begin();
  if (first == bytes.size()) return;

  std::string_view rest = bytes.substr(first);
  fail(
      "it is valid UTF-8, with {} on line {}, but .encoding is {}; leave that option out, or pass "
      "{{.force_encoding = true}} if it is right",
      quote(take_line(rest)), count_lines(bytes.substr(0, first + 1)), quote(encoding));
}

}  // namespace

std::string read_as_utf8(InputFile& file, const std::string& encoding, bool is_forced) {
  const iconv_t opened = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(opened) == -1) {
    fail(".encoding is {}, which iconv does not know; `iconv -l` lists the names", quote(encoding));
  }
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);

  // Some converters hold a letter back until they see what follows it, so null bytes follow the last.
  constexpr size_t kNullBytes = 4;
  std::string bytes(file.size() + kNullBytes, '\0');
  file.read(bytes.data(), file.size());
  char* in = bytes.data();
  size_t in_left = bytes.size();
  size_t out_left = kMaxUtf8BytesPerByte * bytes.size();
  const auto converted = std::make_unique_for_overwrite<char[]>(out_left);
  char* out = converted.get();
  iconv(converter.get(), &in, &in_left, &out, &out_left);

  std::string_view text(converted.get(), out);
  if (in_left > 0) {
    fail("line {} is not text in {}, which .encoding names", count_lines(std::string(text) + '?'), quote(encoding));
  }
  while (text.ends_with('\0')) text.remove_suffix(1);
  if (bytes.starts_with(kByteOrderMark) && !text.starts_with(kByteOrderMark)) {
    fail("it starts with the byte-order mark of UTF-8, but .encoding is {}; leave that option out", quote(encoding));
  }
  if (bytes.find_first_of("\r\n") != bytes.npos && text.find_first_of("\r\n") == text.npos) {
    fail("it loses all its line ends when it is read as {}, so .encoding names the wrong encoding", quote(encoding));
  }
  if (!is_forced) check_is_not_utf8(std::string_view(bytes).substr(0, file.size()), text, encoding);
  std::string().swap(bytes);
  return std::string(text);
}

LineReader::LineReader(InputFile* file, std::string_view text)
    : file_(file), text_(text), unread_bytes_(file != nullptr ? file->size() : text.size()) {
  if (file_ != nullptr) file_->seek(0);
}

std::optional<std::string_view> LineReader::next() {
  if (position_ == end_) load_lines(kPieceBytes);
  if (position_ == end_) return std::nullopt;

  const std::string_view lines(buffer_.data(), end_);
  if (line_feed_ <= position_) line_feed_ = std::min(lines.find('\n', position_), end_);
  std::string_view line = lines.substr(position_, line_feed_ - position_);
  line = line.substr(0, line.find('\r'));
  position_ += line.size();
  if (position_ < end_ && lines[position_] == '\r') ++position_;
  if (position_ < end_ && lines[position_] == '\n') ++position_;

  ++number_;
  if (number_ == 1) consume_prefix(line, kByteOrderMark);
  return line;
}

void LineReader::offer_pieces(const TakeLines& take) {
  for (size_t bytes = kPieceBytes; position_ == end_; bytes = std::min(2 * bytes, kMaxPieceBytes)) {
    load_lines(bytes);
    const int64_t taken = end_ > 0 ? take({buffer_.data(), end_}, number_) : 0;
    if (taken == 0) return;
    number_ += taken;
    position_ = end_;
  }
}

void LineReader::load_lines(size_t first_piece_bytes) {
  buffer_.erase(0, end_);
  position_ = end_ = line_feed_ = 0;
  for (size_t bytes = first_piece_bytes; end_ == 0 && unread_bytes_ > 0; bytes = kPieceBytes) {
    if (buffer_.size() > kMaxRecordBytes) {
      fail("line {}: the row passes the limit of {} bytes", number_ + 1, kMaxRecordBytes);
    }
    const size_t searched = buffer_.empty() ? 0 : buffer_.size() - 1;
    append_piece(bytes);
    // The last byte is left out, since it may be the first half of a CRLF.
    const std::string_view piece = std::string_view(buffer_).substr(searched, buffer_.size() - 1 - searched);
    const size_t last_ending = piece.find_last_of("\r\n");
    if (last_ending == std::string_view::npos) continue;
    end_ = searched + last_ending + 1;
    if (buffer_[end_] == '\n') ++end_;
  }
  if (unread_bytes_ == 0) end_ = buffer_.size();
  check_text({buffer_.data(), end_}, number_);
}

void LineReader::append_piece(size_t bytes) {
  const size_t count = std::min<uint64_t>(unread_bytes_, bytes);
  if (file_ != nullptr) {
    buffer_.resize(buffer_.size() + count);
    file_->read(buffer_.data() + buffer_.size() - count, count);
  } else {
    buffer_ += text_.substr(text_.size() - unread_bytes_, count);
  }
  unread_bytes_ -= count;
}

}  // namespace tapeflow::io
