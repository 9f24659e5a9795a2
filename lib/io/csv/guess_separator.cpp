#include "lib/io/csv/guess_separator.hpp"

#include <compare>

#include "lib/io/csv/syntax.hpp"

namespace tapeflow::io {
namespace {

// How well a separator fits a file. Scores compare by their first member, then by their second.
struct Score {
  int split_rows_with_number = 0;
  int split_rows = 0;

  auto operator<=>(const Score&) const = default;
};

Score score_of(const CsvSource& source) {
  Score score;
  for (const Record& record : sample_records(source)) {
    if (record.cells.size() < 2) continue;
    ++score.split_rows;
    if (record.has_number()) ++score.split_rows_with_number;
  }
  return score;
}

}  // namespace

std::optional<char> declared_separator(std::string_view text) {
  constexpr size_t kPosition = std::string_view("sep=").size();
  std::string_view line = take_line(text);
  consume_prefix(line, "\"");
  if (!declares_separator(line) || line.size() <= kPosition) return std::nullopt;
  return line[kPosition];
}

char guess_separator(CsvSource source) {
  char best = ',';
  Score best_score;
  for (const char separator : kSeparators) {
    source.separator = separator;
    const Score score = score_of(source);
    if (score > best_score) {
      best = separator;
      best_score = score;
    }
  }
  return best;
}

}  // namespace tapeflow::io
