// `tapeflow info`: the library's version, and what it has chosen for this machine.
#include <cstdio>

#include "tapeflow/measure/runtime.hpp"

int main() {
  std::printf("version          %s\n", tapeflow::version().c_str());
  std::printf("SIMD target      %s\n", tapeflow::simd_target().c_str());
  std::printf("OpenBLAS kernel  %s\n", tapeflow::blas_kernel().c_str());
  std::printf("threads          %d\n", tapeflow::num_threads());
}
