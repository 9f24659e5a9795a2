// Text that comes from a file, and so may hold any bytes.
#pragma once

#include <string>
#include <string_view>

namespace tapeflow::io {

/// Fit for a message: in quotes, cut short, and with control characters escaped.
std::string quote(std::string_view text);

/// How many of its first bytes are UTF-8. It must be under 2 GiB.
size_t utf8_length(std::string_view text);

/// With the letters A to Z in lower case, whatever the locale.
std::string lower_case(std::string text);

}  // namespace tapeflow::io
