#include "lib/core/loops.hpp"

#include "kernels/elementwise/elementwise.hpp"

namespace tapeflow {

const kernels::Loops& conversion_to(DType target) {
  constexpr const kernels::Loops& (*kByDType[])() = {kernels::to_float32, kernels::to_float64, kernels::to_int32,
                                                     kernels::to_int64,   kernels::to_uint8,   kernels::to_boolean};
  return kByDType[static_cast<int>(target)]();
}

}  // namespace tapeflow
