// Which instruction set the vector loops run on.
#pragma once

namespace tapeflow::kernels {

/// Highway's name for the target that dynamic dispatch chooses on this CPU, such as "AVX2".
const char* simd_target();

}  // namespace tapeflow::kernels
