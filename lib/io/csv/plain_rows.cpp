#include "lib/io/csv/plain_rows.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/runtime/parallel.hpp"
#include "lib/io/csv/numbers.hpp"
#include "lib/io/csv/records.hpp"
#include "lib/io/csv/syntax.hpp"

namespace tapeflow::io {
namespace {

constexpr int64_t kCostPerByte = 16;

// The lines that one thread reads.
struct Part {
  std::string_view lines;
  size_t rows = 0;
  size_t first_row = 0;
  std::vector<size_t> missing_by_column = {};
  bool is_plain = false;
};

// Removes `text` up to and including the first `end`, or all of it, and returns what came before that.
std::string_view take_until(std::string_view& text, char end) {
  const std::string_view taken = text.substr(0, text.find(end));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

std::vector<Part> split_among_threads(std::string_view lines) {
  const size_t part_bytes = lines.size() / kernels::threads_for(std::ssize(lines), kCostPerByte);
  std::vector<Part> parts;
  while (!lines.empty()) {
    const size_t size = std::min(lines.find('\n', part_bytes), lines.size() - 1) + 1;
    parts.push_back({.lines = lines.substr(0, size)});
    lines.remove_prefix(size);
  }
  return parts;
}

size_t count_rows(std::string_view lines) {
  size_t rows = 0;
  while (!lines.empty()) {
    take_until(lines, '\n');
    ++rows;
  }
  return rows;
}

bool is_plainly_missing(std::string_view cell, const PlainRowFormat& format) {
  if (cell.empty()) return format.separator != ' ';  // Two spaces may be padding.
  return is_missing(cell, format.options);
}

bool read_row(std::string_view line, const PlainRowFormat& format, double* values, std::vector<size_t>& missing) {
  if (line.ends_with('\r')) line.remove_suffix(1);
  for (size_t column = 0; column < format.width; ++column) {
    const size_t end = line.find(format.separator);
    const bool is_last = column + 1 == format.width;
    if (is_last != (end == std::string_view::npos)) return false;
    const std::string_view cell = trim(line.substr(0, end));
    if (!is_last) line.remove_prefix(end + 1);

    values[column] = read_simple_number(cell, format.decimal_mark);
    if (is_below_rounded_integers(values[column])) continue;
    if (column == 0 || !is_plainly_missing(cell, format)) return false;
    values[column] = NAN;
    ++missing[column];
  }
  return true;
}

bool read_part(Part& part, const PlainRowFormat& format, double* values) {
  for (std::string_view lines = part.lines; !lines.empty(); values += format.width) {
    if (!read_row(take_until(lines, '\n'), format, values, part.missing_by_column)) return false;
  }
  return true;
}

}  // namespace

std::optional<PlainRows> read_plain_rows(std::string_view lines, const PlainRowFormat& format, RowStore& store) {
  std::vector<Part> parts = split_among_threads(lines);
  const int part_count = static_cast<int>(parts.size());
  kernels::parallel_parts(part_count, [&](int i) { parts[i].rows = count_rows(parts[i].lines); });

  PlainRows rows;
  for (Part& part : parts) {
    // Each cell takes a byte at least. Short lines under a wide header must not claim memory for full rows.
    if (part.rows * format.width > part.lines.size()) return std::nullopt;
    part.first_row = rows.count;
    part.missing_by_column.resize(format.width);
    rows.count += part.rows;
  }

  double* values = store.room_for(rows.count, format.width);
  kernels::parallel_parts(part_count, [&](int i) {
    parts[i].is_plain = read_part(parts[i], format, values + parts[i].first_row * format.width);
  });

  rows.missing_by_column.resize(format.width);
  for (const Part& part : parts) {
    if (!part.is_plain) return std::nullopt;
    for (size_t i = 0; i < format.width; ++i) rows.missing_by_column[i] += part.missing_by_column[i];
  }
  store.keep(rows.count);
  return rows;
}

}  // namespace tapeflow::io
