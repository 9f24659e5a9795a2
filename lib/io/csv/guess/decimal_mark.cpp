#include "lib/io/csv/guess/decimal_mark.hpp"

#include <cmath>

namespace tapeflow::io {

DecimalMarkGuess::DecimalMarkGuess(std::optional<char> given, char separator, size_t width)
    : mark_(given), assumes_point_((separator == ',' || separator == ' ') && width > 1) {}

void DecimalMarkGuess::observe(const Readings& readings, const Record& record, size_t column) {
  if (mark_) return;
  if (!readings.with_point || !readings.with_comma) {
    mark_ = readings.with_point ? '.' : ',';
    settled_by_ = record.cell_at(column);
    return;
  }
  if (readings.with_point == readings.with_comma || std::isnan(*readings.with_point)) return;

  has_ambiguous_cell_ = true;
  // Where commas or spaces separate the cells, "1.234" has a decimal point unless another cell shows otherwise.
  const bool point_is_assumed = assumes_point_ && record.cells[column].find(',') == std::string_view::npos;
  if (!point_is_assumed && !first_ambiguous_) first_ambiguous_ = record.cell_at(column);
}

const Cell* DecimalMarkGuess::doubtful_cell() const {
  if (mark_ || !first_ambiguous_) return nullptr;
  return &*first_ambiguous_;
}

}  // namespace tapeflow::io
