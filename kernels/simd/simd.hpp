// Which instruction set the vector loops run on.
#pragma once

namespace tapeflow::kernels {

const char* simd_target();

}  // namespace tapeflow::kernels
