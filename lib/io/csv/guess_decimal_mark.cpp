#include "lib/io/csv/guess_decimal_mark.hpp"

namespace tapeflow::io {

DecimalMarkGuess::DecimalMarkGuess(std::optional<char> given, char separator, size_t width)
    : mark_(given), commas_separate_cells_(separator == ',' && width > 1) {}

bool DecimalMarkGuess::observe(const Readings& readings, const Record& record, size_t column) {
  if (mark_) return false;
  if (!readings.both()) {
    mark_ = readings.with_point ? '.' : ',';
    settled_by_ = record.cell_at(column);
    return false;
  }

  const std::string& text = record.cells[column];
  if (text.find_first_of(".,") == std::string::npos) return false;

  // Where commas separate the cells, "1.234" has a decimal point unless another cell shows otherwise.
  const bool point_is_assumed = commas_separate_cells_ && text.find(',') == std::string::npos;
  if (!point_is_assumed && !first_ambiguous_) first_ambiguous_ = record.cell_at(column);
  return true;
}

const Cell* DecimalMarkGuess::doubtful_cell() const {
  if (mark_ || !first_ambiguous_) return nullptr;
  return &*first_ambiguous_;
}

}  // namespace tapeflow::io
