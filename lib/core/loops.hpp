// Choosing an elementwise loop by dtype. The kernels know no DType, so this is where dtypes meet their element types.
#pragma once

#include <array>
#include <cstddef>
#include <iterator>

#include "kernels/elementwise/loop.hpp"
#include "tapeflow/dtype.hpp"

namespace tapeflow {
namespace detail {

using LoopField = kernels::Loop kernels::Loops::*;

// A new dtype stops the build here, until Loops has a field for it. That field is null in every function that has not
// been given a loop for the dtype, so the signatures of those functions' ops must not allow it.
constexpr LoopField loop_field(DType dtype) {
  switch (dtype) {
    case float32:
      return &kernels::Loops::float32;
    case float64:
      return &kernels::Loops::float64;
    case int32:
      return &kernels::Loops::int32;
    case int64:
      return &kernels::Loops::int64;
    case uint8:
      return &kernels::Loops::uint8;
    case boolean:
      return &kernels::Loops::boolean;
  }
  refuse_dtype("loop_field", dtype);
}

// `loop_field` as a table indexed by dtype, so that eager dispatch chooses a loop without a branch.
inline constexpr auto kLoopFields = [] {
  std::array<LoopField, std::size(kDTypeTable)> fields{};
  for (const DTypeTraits& row : kDTypeTable) fields[static_cast<size_t>(row.dtype)] = loop_field(row.dtype);
  return fields;
}();

}  // namespace detail

/// The loop to use when the function's last input has this dtype, or null if the function does not take that dtype.
inline kernels::Loop loop_for(const kernels::Loops& loops, DType dtype) {
  return loops.*detail::kLoopFields[static_cast<size_t>(dtype)];
}

/// The loops that convert each dtype to `target`.
const kernels::Loops& conversion_to(DType target);

}  // namespace tapeflow
