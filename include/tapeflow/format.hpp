// fmt formatters for Tensor, Shape and DType. A program that includes this links fmt.
#pragma once

#include <fmt/core.h>
#if FMT_VERSION >= 110000  // Since fmt 11, fmt::format is declared in <fmt/format.h>.
#include <fmt/format.h>
#endif

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::detail {

template <class T>
struct ToStringFormatter {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  auto format(const T& value, fmt::format_context& context) const {
    // This avoids fmt::format_to, which Clang and GCC mangle differently in fmt 9: a program built with one compiler
    // would not link against a library built with the other.
    auto out = context.out();
    for (const char letter : tapeflow::to_string(value)) *out++ = letter;
    return out;
  }
};

}  // namespace tapeflow::detail
#pragma GCC visibility pop

/// Each writes `to_string` of the value, and takes no format specification.
template <>
struct fmt::formatter<tapeflow::Tensor> : tapeflow::detail::ToStringFormatter<tapeflow::Tensor> {};
template <>
struct fmt::formatter<tapeflow::Shape> : tapeflow::detail::ToStringFormatter<tapeflow::Shape> {};
template <>
struct fmt::formatter<tapeflow::DType> : tapeflow::detail::ToStringFormatter<tapeflow::DType> {};
