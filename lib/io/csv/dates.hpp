// Reading dates and times as seconds since 1970, whatever the locale and the time zone.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tapeflow::io {

/// The formats that are tried without the option `date_format`.
const std::vector<std::string>& common_date_formats();

/// The format that `read_date` takes for the option `date_format`. Throws for a field that it cannot read rightly.
std::string checked_date_format(std::string format);

/// Reads a trimmed cell that starts in strptime's `format`. A time of day, a fraction of a second and an offset from
/// UTC may follow. Returns nothing if the cell has another form, or if there is no such day.
std::optional<double> read_date(std::string_view cell, const std::string& format);

/// Whether any of the common formats reads the cell.
bool is_date(std::string_view cell);

/// Whether the cell is written like a date, which need not exist, in a common format or in `format`, if there is one.
bool has_form_of_date(std::string_view cell, const std::string& format);

}  // namespace tapeflow::io
