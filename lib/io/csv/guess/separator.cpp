#include "lib/io/csv/guess/separator.hpp"

#include <algorithm>
#include <compare>
#include <functional>

#include "lib/io/csv/dates.hpp"
#include "lib/io/csv/guess/header.hpp"
#include "lib/io/csv/numbers.hpp"
#include "lib/io/csv/syntax.hpp"

namespace tapeflow::io {
namespace {

// How well a separator fits a file. Scores compare by their first member, then by the next.
struct Score {
  int split_rows_with_number = 0;
  int split_rows = 0;
  int split_comments = 0;

  auto operator<=>(const Score&) const = default;
};

Score score_of(const CsvSource& source) {
  Score score;
  for (const Record& record : sample_records(source)) {
    if (record.cells.size() < 2) continue;
    if (record.starts_like_comment()) {
      ++score.split_comments;
      continue;
    }
    ++score.split_rows;
    if (record.has_number()) ++score.split_rows_with_number;
  }
  return score;
}

using Records = std::span<const Record>;

std::vector<Record> sample_without_hashes(const CsvSource& source) {
  std::vector<Record> sample = sample_records(source);
  std::erase_if(sample, std::mem_fn(&Record::starts_with_hash));
  return sample;
}

template <class Predicate>
bool holds_for_most(Records rows, Predicate predicate) {
  return 2 * std::count_if(rows.begin(), rows.end(), predicate) > std::ssize(rows);
}

size_t count_numbers(const Record& record) {
  return std::count_if(record.cells.begin(), record.cells.end(), may_be_number);
}

bool has_only_values(const Record& record, const CsvOptions& options) {
  return std::all_of(record.cells.begin(), record.cells.end(), [&](std::string_view cell) {
    if (is_missing(cell, options) || is_value(cell)) return true;
    return !options.date_format.empty() && read_date(cell, checked_date_format(options.date_format));
  });
}

bool has_fractional_cell(const Record& record) {
  return std::any_of(record.cells.begin(), record.cells.end(), [](std::string_view cell) {
    return cell.find('.') != std::string_view::npos && may_be_number(cell);
  });
}

// The lines from that of `first` on.
Records from_line_of(const Record& first, Records sample) {
  const auto is_above = [&](const Record& record) { return record.line < first.line; };
  return {std::partition_point(sample.begin(), sample.end(), is_above), sample.end()};
}

// Dates are left out, since they have spaces of their own.
bool has_number_or_truth(const Record& record) {
  const auto is_truth = [](std::string_view cell) { return read_truth(cell).has_value(); };
  return record.has_number() || std::any_of(record.cells.begin(), record.cells.end(), is_truth);
}

// A file as it is when split at runs of spaces.
struct SplitAtSpaces {
  Records rows = {};  // From the first that has numbers and the commonest width.
  bool are_even = false;
  bool has_name_for_each = false;   // Or there is no line above the rows.
  bool has_fitting_header = false;  // That may also lack a name for the first column.
};

SplitAtSpaces split_at_spaces(Records sample) {
  std::vector<size_t> widths;
  for (const Record& record : sample) {
    if (has_number_or_truth(record)) widths.push_back(record.cells.size());
  }
  const size_t width = commonest_width(widths);
  if (width < 2) return {};

  const auto has_width = [&](const Record& record) { return record.cells.size() == width; };
  const auto first_row = std::find_if(sample.begin(), sample.end(), [&](const Record& record) {
    return has_width(record) && has_number_or_truth(record);
  });
  SplitAtSpaces spaced{.rows = {first_row, sample.end()}, .are_even = std::all_of(first_row, sample.end(), has_width)};
  spaced.has_name_for_each = first_row == sample.begin() || has_width(first_row[-1]);
  spaced.has_fitting_header = spaced.has_name_for_each || (first_row[-1].cells.size() + 1 == width &&
                                                           (first_row[-1].indent > 0 || first_row->starts_with_quote));
  return spaced;
}

// Whether spaces fit better than another separator, which splits the file into `others`.
bool spaces_fit_better_than_separator(const SplitAtSpaces& spaced, Records others, const CsvOptions& options) {
  const Records cells = from_line_of(spaced.rows[0], others);
  // Tabs that only align columns leave rows of different widths.
  const auto differ = [](const Record& a, const Record& b) { return a.cells.size() != b.cells.size(); };
  const bool has_ragged_tabs =
      cells[0].separator == '\t' && std::adjacent_find(cells.begin(), cells.end(), differ) != cells.end();
  if (has_ragged_tabs && spaced.has_fitting_header && spaced.are_even) return true;
  // A separator that also splits the header is no decimal mark and no padding.
  const size_t lines_above = others.size() - cells.size();
  if (lines_above > 0 && others[lines_above - 1].cells.size() == cells[0].cells.size()) return false;

  const auto is_row_of_values = [&](const Record& row) {
    return row.cells.size() > 1 && has_only_values(row, options);
  };
  return spaced.has_name_for_each && holds_for_most(spaced.rows, is_row_of_values) &&
         !holds_for_most(cells, is_row_of_values);
}

// Whether splitting at spaces fits better than one column of text, such as "Room 12". It needs more evidence if the
// options allow for text.
bool spaces_fit_better_than_text(const SplitAtSpaces& spaced, Records lines, const CsvOptions& options) {
  const bool may_be_text =
      options.text_columns == TextColumns::categorical || options.categorical == std::vector<std::string>{"column1"};
  const bool has_fractions = std::any_of(spaced.rows.begin(), spaced.rows.end(), has_fractional_cell);
  const auto is_mostly_numbers = [](const Record& row) {
    return count_numbers(row) >= 2 && 2 * count_numbers(row) >= row.cells.size();
  };
  if (holds_for_most(spaced.rows, is_mostly_numbers)) return !may_be_text || spaced.has_fitting_header || has_fractions;
  if (!spaced.has_fitting_header || !spaced.are_even) return false;
  // Two words with one space between them, such as "GPT 3.5", are common in ordinary text.
  const auto is_padded = [](const Record& line) {
    return line.indent > 0 || line.cells[0].find("  ") != std::string::npos;
  };
  const bool are_pairs = spaced.rows[0].cells.size() == 2 && std::none_of(lines.begin(), lines.end(), is_padded);
  return !may_be_text || (has_fractions && !are_pairs) || spaced.rows[0].starts_with_quote;
}

// `others` is the file as the best of the other separators splits it.
bool spaces_separate_cells(const SplitAtSpaces& spaced, Records others, const CsvOptions& options) {
  if (spaced.rows.empty()) return false;
  const auto is_named = [&](const Record& record) { return has_names_in_options(record, options); };
  if (std::any_of(others.begin(), others.end(), is_named)) return false;

  const Records cells = from_line_of(spaced.rows[0], others);
  const auto is_split = [](const Record& row) { return row.cells.size() > 1; };
  if (holds_for_most(cells, is_split)) return spaces_fit_better_than_separator(spaced, others, options);
  // Lines like "1 200" and "3 May 2024" are values as they stand.
  const auto is_one_value = [&](const Record& row) { return has_only_values(row, options); };
  if (!cells.empty() && std::all_of(cells.begin(), cells.end(), is_one_value)) return false;
  return spaces_fit_better_than_text(spaced, others, options);
}

struct Widths {
  size_t commonest = 0;
  size_t odd_rows = 0;  // Those of another width.

  bool operator==(const Widths&) const = default;
};

Widths widths_in(Records rows) {
  std::vector<size_t> widths;
  for (const Record& record : rows) widths.push_back(record.cells.size());
  const size_t commonest = commonest_width(widths);
  return {.commonest = commonest, .odd_rows = widths.size() - std::count(widths.begin(), widths.end(), commonest)};
}

std::vector<Record> rows_with_numbers(std::vector<Record> sample) {
  std::erase_if(sample, [](const Record& record) { return !record.has_number(); });
  return sample;
}

bool have_same_empty_cells(Records rows) {
  const auto are_alike = [](std::string_view a, std::string_view b) { return a.empty() == b.empty(); };
  return std::all_of(rows.begin(), rows.end(), [&](const Record& row) {
    return std::equal(row.cells.begin(), row.cells.end(), rows[0].cells.begin(), rows[0].cells.end(), are_alike);
  });
}

}  // namespace

std::optional<char> declared_separator(std::string_view text) {
  constexpr size_t kPosition = std::string_view("sep=").size();
  std::string_view line = take_line(text);
  consume_prefix(line, "\"");
  if (!declares_separator(line) || line.size() <= kPosition) return std::nullopt;
  return line[kPosition];
}

char guess_separator(CsvSource source, const CsvOptions& options) {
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

  source.separator = best;
  const std::vector<Record> others = sample_without_hashes(source);
  source.separator = ' ';
  source.aligned = true;
  const std::vector<Record> sample = sample_without_hashes(source);
  return spaces_separate_cells(split_at_spaces(sample), others, options) ? ' ' : best;
}

void guess_alignment(CsvSource& source, const CsvOptions& options) {
  source.aligned = false;
  const std::vector<Record> single_lines = sample_without_hashes(source);
  source.aligned = true;
  const std::vector<Record> aligned_lines = sample_without_hashes(source);

  const std::vector<Record> single_rows = rows_with_numbers(single_lines);
  Widths single = widths_in(single_rows);
  Widths aligned = widths_in(rows_with_numbers(aligned_lines));
  // A title or a header may have any number of words, so it counts only where it cannot shift the rows' cells: if they
  // have no padding, or if whole columns are empty in a file that is known to have spaces as its separator.
  if (single == aligned || (options.separator && have_same_empty_cells(single_rows))) {
    single = widths_in(single_lines);
    aligned = widths_in(aligned_lines);
  }
  if (single == aligned || single.odd_rows < aligned.odd_rows) {
    source.aligned = false;
    source.single_spaced_width = single.commonest;
  }
}

}  // namespace tapeflow::io
