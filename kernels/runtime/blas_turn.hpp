// Letting a thread into OpenBLAS only when it has a buffer for that thread.
#pragma once

#include <cstddef>

namespace tapeflow::kernels {

/// The address space that OpenBLAS maps for each caller and worker on x86-64, with its padding. It takes less on
/// aarch64. If the mapping is refused, OpenBLAS tries again for ever.
inline constexpr size_t kBlasBufferBytes = size_t{129} << 20;

/// How many threads may be inside OpenBLAS at once. Each takes a buffer from a table whose size was fixed when OpenBLAS
/// was built; past its end OpenBLAS prints warnings, and may crash. A serial build has no lock on that table.
int max_blas_callers();

/// Held by each thread around its BLAS and LAPACK calls, and never twice. It waits while `max_blas_callers()` others
/// are held or, if the address space is limited, while all buffers are taken. It throws if there is no room for even
/// one.
class BlasTurn {
 public:
  BlasTurn();
  ~BlasTurn();
  BlasTurn(const BlasTurn&) = delete;
  BlasTurn& operator=(const BlasTurn&) = delete;
};

}  // namespace tapeflow::kernels
