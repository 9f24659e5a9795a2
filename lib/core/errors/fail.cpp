#include "lib/core/errors/fail.hpp"

#include "lib/core/errors/worded_error.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tapeflow {

void fail_with(fmt::string_view format, fmt::format_args arguments) { throw Error(fmt::vformat(format, arguments)); }

void fail_in(std::string_view context, const Error& cause) {
  if (const auto* worded = dynamic_cast<const WordedError*>(&cause)) throw *worded;
  throw Error(fmt::format("{}: {}", context, cause.message()), cause);
}

std::string describe(DType dtype, const Shape& shape) { return to_string(dtype) + to_string(shape); }

std::string describe(const Tensor& tensor) { return describe(tensor.dtype(), tensor.shape()); }

std::string list_to_string(std::span<const int64_t> numbers) { return fmt::format("[{}]", fmt::join(numbers, ", ")); }

}  // namespace tapeflow
