// Choosing an elementwise loop by dtype.
#pragma once

#include "kernels/elementwise/loop.hpp"
#include "tapeflow/dtype.hpp"

namespace tapeflow {

inline kernels::Loop loop_for(const kernels::Loops& loops, DType dtype) {
  using kernels::Loops;
  static constexpr kernels::Loop Loops::*kByDType[] = {&Loops::float32, &Loops::float64, &Loops::int32,
                                                       &Loops::int64,   &Loops::uint8,   &Loops::boolean};
  return loops.*kByDType[static_cast<int>(dtype)];
}

/// The loops that convert each dtype to `target`.
const kernels::Loops& conversion_to(DType target);

}  // namespace tapeflow
