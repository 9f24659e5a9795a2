// fmt formatters for Tensor, Shape and DType. A program that includes this links fmt.
#pragma once

#include <fmt/core.h>
#if FMT_VERSION >= 110000  // From then on fmt::format is declared here.
#include <fmt/format.h>
#endif

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::detail {

template <class T>
struct ToStringFormatter {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  auto format(const T& value, fmt::format_context& context) const {
    // Not fmt::format_to: in fmt 9, Clang and GCC give it different symbols, so one cannot link the other's build.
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
