#include "lib/io/csv/dates.hpp"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <ctime>

#include "lib/core/errors/fail.hpp"
#include "lib/io/csv/syntax.hpp"
#include "lib/io/support/text.hpp"

namespace tapeflow::io {
namespace {

constexpr size_t kMaxDateBytes = 100;
constexpr int kTmFirstYear = 1900;
constexpr int kLeastYear = 1000;  // strptime's %Y would take the "24" of 1/3/24 for the year 24.
constexpr int kLeapSecond = 60;
constexpr int kMaxOffsetSeconds = 14 * 3600;  // No time zone is further from UTC.

// Reads the parts of one date, from left to right.
class DateScanner {
 public:
  explicit DateScanner(const char* text) : text_(text), rest_(text) {
    time_.tm_year = 1970 - kTmFirstYear;
    time_.tm_mday = 1;
    time_.tm_hour = time_.tm_sec = kUnread;
  }

  std::optional<double> read(const char* format) {
    if (!take(format)) return std::nullopt;
    const bool has_time = time_.tm_hour != kUnread || time_.tm_sec != kUnread;
    if (!at_end() && !has_time && !take_time_of_day()) return std::nullopt;
    if (time_.tm_sec != kUnread) take_fraction();
    if (!at_end() && time_.tm_hour != kUnread) take_suffixes();
    if (!at_end()) return std::nullopt;
    return seconds();
  }

 private:
  static constexpr int kUnread = -1;

  bool at_end() const { return *rest_ == '\0'; }

  // A format that fails may leave some fields set. The one that is tried after it sets them again.
  bool take(const char* format) {
    const char* end = strptime_l(rest_, format, &time_, locale_);
    if (end != nullptr) rest_ = end;
    return end != nullptr;
  }

  bool take_time_of_day() {
    if (*rest_ != 'T' && *rest_ != ' ' && *rest_ != ',') return false;
    ++rest_;
    return take("%H:%M:%S") || take("%H:%M");
  }

  void take_fraction() {
    if ((*rest_ != '.' && *rest_ != ',') || !is_digit(rest_[1])) return;
    double scale = 1;
    for (++rest_; is_digit(*rest_); ++rest_) {
      fraction_ = 10 * fraction_ + (*rest_ - '0');
      scale *= 10;
    }
    fraction_ /= scale;
  }

  // In "9:00-10:00", what looks like an offset ends a span of time. Seconds or ISO's T show that it is an offset.
  bool take_offset() {
    if (time_.tm_sec == kUnread) {
      const std::string_view rest = trim(rest_);
      const std::string_view before(text_, rest_);
      const bool is_like_hour = rest.starts_with('-') && (rest.size() <= 3 || rest.find(':') != rest.npos);
      const auto is_iso_mark = [](char letter, char next) { return letter == 'T' && is_digit(next); };
      if (is_like_hour && std::adjacent_find(before.begin(), before.end(), is_iso_mark) == before.end()) return false;
    }
    return take("%z");
  }

  // AM or PM, and then the time zone.
  void take_suffixes() {
    if (take_offset()) return;
    if (time_.tm_hour >= 1 && time_.tm_hour <= 12) {
      if (take(" AM") || take(" am")) {
        time_.tm_hour %= 12;
      } else if (take(" PM") || take(" pm")) {
        time_.tm_hour = time_.tm_hour % 12 + 12;
      }
    }
    if (!take_offset() && !take(" UTC")) take(" GMT");
  }

  std::optional<double> seconds() const {
    namespace chrono = std::chrono;
    const int year = time_.tm_year + kTmFirstYear;
    const chrono::year_month_day day = chrono::year(year) / (time_.tm_mon + 1) / time_.tm_mday;
    if (!day.ok() || year < kLeastYear || time_.tm_sec > kLeapSecond) return std::nullopt;
    if (std::abs(time_.tm_gmtoff) > kMaxOffsetSeconds) return std::nullopt;

    const chrono::seconds whole = chrono::sys_days(day).time_since_epoch() + chrono::hours(std::max(time_.tm_hour, 0)) +
                                  chrono::minutes(time_.tm_min) +
                                  chrono::seconds(std::max(time_.tm_sec, 0) - time_.tm_gmtoff);
    return static_cast<double>(whole.count()) + fraction_;
  }

  const locale_t locale_ = c_locale();
  const char* text_;
  const char* rest_;
  std::tm time_ = {};
  double fraction_ = 0;
};

// The digits in a date of a format like "%Y%m%d", when each field has all of its own.
size_t digits_in_full(std::string_view format) {
  size_t digits = 0;
  for (const char letter : format) {
    if (letter == 'Y') {
      digits += 4;
    } else if (letter != '%') {
      digits += letter == 'j' ? 3 : 2;
    }
  }
  return digits;
}

}  // namespace

const std::vector<std::string>& common_date_formats() {
  static const std::vector<std::string> formats = {
      "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y",  "%d.%m.%Y", "%m.%d.%Y",
      "%d-%m-%Y", "%m-%d-%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y", "%H:%M:%S",
  };
  return formats;
}

std::string checked_date_format(std::string format) {
  // strptime has no %f. `read_date` reads what it stands for, and the time zone after it, without being told.
  for (const std::string_view ending : {".%f", ".%fZ", ".%f%z"}) {
    if (format.ends_with(ending)) format.resize(format.size() - ending.size());
  }
  // Of the others, strptime reads some and drops them, such as %Z, and %s depends on the local time zone.
  constexpr std::string_view kFields = "YymdejbBhaAHIMSpzFDTR%";
  std::string fields;
  for (size_t i = format.find('%'); i != std::string::npos; i = format.find('%', i + 2)) {
    if (kFields.find(format[i + 1]) == std::string_view::npos) {
      fail(".date_format has {}, and its fields must be % and one of {}", quote(format.substr(i, 2)), kFields);
    }
    fields += format[i + 1];
  }
  const auto has_any_of = [&](const char* letters) { return fields.find_first_of(letters) != std::string::npos; };
  if (has_any_of("I") != has_any_of("p")) {
    fail(".date_format is {}, but %I and %p need each other; write both, or %H alone, which AM or PM may follow",
         quote(format));
  }
  if (has_any_of("j") && !has_any_of("Yy")) {
    fail(".date_format is {}, but the day of the year, %j, needs the year, %Y or %y", quote(format));
  }
  if (format.find('%') == std::string::npos) {
    fail(".date_format is {}, which has no field; write it for strptime, as in \"%d/%m/%Y\"", quote(format));
  }
  return format;
}

std::optional<double> read_date(std::string_view cell, const std::string& format) {
  if (cell.size() > kMaxDateBytes) return std::nullopt;
  // strptime allows short fields, so "%Y%m%d" would take a number like 201011 for a date.
  if (has_only_digits(cell) && cell.size() != digits_in_full(format)) return std::nullopt;
  char text[kMaxDateBytes + 1];
  text[cell.copy(text, kMaxDateBytes)] = '\0';
  return DateScanner(text).read(format.c_str());
}

bool is_date(std::string_view cell) {
  constexpr int kLeastDigits = 5;  // As in "1 May 2024" and "1:00:00".
  if (std::count_if(cell.begin(), cell.end(), is_digit) < kLeastDigits) return false;
  const auto reads_it = [&](const std::string& format) { return read_date(cell, format).has_value(); };
  return std::any_of(common_date_formats().begin(), common_date_formats().end(), reads_it);
}

bool has_form_of_date(std::string_view cell, const std::string& format) {
  std::string ones(cell);  // Every field of a date may be 1, 11 or 1111.
  std::replace_if(ones.begin(), ones.end(), is_digit, '1');
  return is_date(ones) || (!format.empty() && read_date(ones, format));
}

}  // namespace tapeflow::io
