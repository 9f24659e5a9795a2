// Throwing an Error with a formatted message.
#pragma once

#include <span>
#include <string>

#include "tapeflow/format.hpp"

namespace tapeflow {

/// The part of `fail` that does not depend on the types of the arguments.
[[noreturn]] void fail_with(fmt::string_view format, fmt::format_args arguments);

/// Throws an Error with a message in fmt's syntax. Being cold and out of line, it adds little code to its callers.
template <class... Arguments>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::format_string<const Arguments&...> format,
                                                 const Arguments&... arguments) {
#if FMT_VERSION >= 100000  // Newer versions deprecate the implicit conversion, and older ones have no `get`.
  fail_with(format.get(), fmt::make_format_args(arguments...));
#else
  fail_with(format, fmt::make_format_args(arguments...));
#endif
}

/// Rethrows a caught error with "CONTEXT: " before its message. Unlike `fail`, it keeps the error's original location.
[[noreturn]] void fail_in(std::string_view context, const Error& cause);

/// As in "float32[2, 3]".
std::string describe(DType dtype, const Shape& shape);
std::string describe(const Tensor& tensor);

/// As in "[0, -1]".
std::string list_to_string(std::span<const int64_t> numbers);

}  // namespace tapeflow
