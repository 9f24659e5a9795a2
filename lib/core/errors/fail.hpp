// Throwing an Error with a formatted message.
#pragma once

#include <span>
#include <string>

#include "tapeflow/format.hpp"

namespace tapeflow {

[[noreturn]] void fail_with(fmt::string_view format, fmt::format_args arguments);

template <class... Arguments>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::format_string<const Arguments&...> format,
                                                 const Arguments&... arguments) {
#if FMT_VERSION >= 100000  // The implicit conversion is deprecated, and `get` is new.
  fail_with(format.get(), fmt::make_format_args(arguments...));
#else
  fail_with(format, fmt::make_format_args(arguments...));
#endif
}

/// Throws a caught error on with "CONTEXT: " before its message. Unlike `fail`, it keeps the error's location.
[[noreturn]] void fail_in(std::string_view context, const Error& cause);

/// As in "float32[2, 3]".
std::string describe(DType dtype, const Shape& shape);
std::string describe(const Tensor& tensor);

/// As in "[0, -1]".
std::string list_to_string(std::span<const int64_t> numbers);

}  // namespace tapeflow
