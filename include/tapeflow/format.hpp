// Formatters for the fmt library, so that `fmt::format("{}", tensor)` works.
//
// There is one for each type that has a `to_string`. A program that includes this header must link fmt.
#pragma once

#include <fmt/core.h>
#if FMT_VERSION >= 110000  // Since fmt 11, fmt::format is declared in <fmt/format.h>.
#include <fmt/format.h>
#endif

#include "tapeflow/tensor.hpp"

#pragma GCC visibility push(default)
namespace tapeflow {
enum class AttrKind : uint8_t;
struct BenchmarkResult;
class Gradient;
struct GradientReport;
struct Signature;
class Variable;
namespace io {
struct OnnxPort;
}
namespace solvers {
enum class LeastSquaresStop;
}
namespace train {
enum class LbfgsStop;
}
}  // namespace tapeflow

namespace tapeflow::detail {

template <class T>
struct ToStringFormatter {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  fmt::format_context::iterator format(const T& value, fmt::format_context& context) const {
    // This avoids fmt::format_to, which Clang and GCC mangle differently in fmt 9: a program built with one compiler
    // would not link against a library built with the other.
    auto out = context.out();
    for (const char letter : to_string(value)) *out++ = letter;
    return out;
  }
};

}  // namespace tapeflow::detail
#pragma GCC visibility pop

/// Each writes `to_string` of the value, as `tf::print` and `operator<<` do, and takes no format specification.
template <>
struct fmt::formatter<tapeflow::Tensor> : tapeflow::detail::ToStringFormatter<tapeflow::Tensor> {};
template <>
struct fmt::formatter<tapeflow::Shape> : tapeflow::detail::ToStringFormatter<tapeflow::Shape> {};
template <>
struct fmt::formatter<tapeflow::DType> : tapeflow::detail::ToStringFormatter<tapeflow::DType> {};
template <>
struct fmt::formatter<tapeflow::Variable> : tapeflow::detail::ToStringFormatter<tapeflow::Variable> {};
template <>
struct fmt::formatter<tapeflow::Gradient> : tapeflow::detail::ToStringFormatter<tapeflow::Gradient> {};
template <>
struct fmt::formatter<tapeflow::GradientReport> : tapeflow::detail::ToStringFormatter<tapeflow::GradientReport> {};
template <>
struct fmt::formatter<tapeflow::BenchmarkResult> : tapeflow::detail::ToStringFormatter<tapeflow::BenchmarkResult> {};
template <>
struct fmt::formatter<tapeflow::Signature> : tapeflow::detail::ToStringFormatter<tapeflow::Signature> {};
template <>
struct fmt::formatter<tapeflow::AttrKind> : tapeflow::detail::ToStringFormatter<tapeflow::AttrKind> {};
template <>
struct fmt::formatter<tapeflow::io::OnnxPort> : tapeflow::detail::ToStringFormatter<tapeflow::io::OnnxPort> {};
template <>
struct fmt::formatter<tapeflow::solvers::LeastSquaresStop>
    : tapeflow::detail::ToStringFormatter<tapeflow::solvers::LeastSquaresStop> {};
template <>
struct fmt::formatter<tapeflow::train::LbfgsStop> : tapeflow::detail::ToStringFormatter<tapeflow::train::LbfgsStop> {};
