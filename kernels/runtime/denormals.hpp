// Many x86 CPUs take over a hundred cycles for each multiplication that reads or gives a denormal number.
#pragma once

#if defined(__x86_64__)
#include <pmmintrin.h>
#endif

namespace tapeflow::kernels {

/// While it exists, the thread and the parts of its parallel loops take denormals for zeros. Other CPUs have no such
/// slow path, and there it does nothing.
class DenormalsAsZeros {
 public:
  explicit DenormalsAsZeros([[maybe_unused]] bool applies) {
#if defined(__x86_64__)
    if (!applies) return;
    const unsigned modes = _mm_getcsr();
    added_modes_ = ~modes & (_MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
    if (added_modes_ != 0) _mm_setcsr(modes | added_modes_);
#endif
  }
  DenormalsAsZeros(const DenormalsAsZeros&) = delete;

  ~DenormalsAsZeros() {
#if defined(__x86_64__)
    if (added_modes_ != 0) _mm_setcsr(_mm_getcsr() & ~added_modes_);
#endif
  }

 private:
  [[maybe_unused]] unsigned added_modes_ = 0;
};

}  // namespace tapeflow::kernels
