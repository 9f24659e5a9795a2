// Limits the threads inside OpenBLAS to the number of work buffers that it can give them.
#pragma once

#include <cstddef>

#include "kernels/runtime/blas_threads.hpp"

namespace tapeflow::kernels {

/// The size of the work buffer that OpenBLAS maps for each caller and worker on x86-64, padding included. It is smaller
/// on aarch64. If the mapping fails, OpenBLAS retries for ever.
inline constexpr size_t kBlasBufferBytes = size_t{129} << 20;

/// How many threads may be inside OpenBLAS at once. Each takes a buffer from a table whose size was fixed when OpenBLAS
/// was built. When the table overflows, OpenBLAS prints warnings and may crash. A serial build does not lock the table,
/// so it allows one caller.
int max_blas_callers();

/// A scope guard that a thread must hold around its BLAS and LAPACK calls, one at a time: it is not recursive.
/// The constructor blocks while `max_blas_callers()` other turns are held or, if the address space is limited, while
/// all mapped buffers are in use. It throws if there is no room for even one buffer.
class BlasTurn {
 public:
  BlasTurn();
  ~BlasTurn();
  BlasTurn(const BlasTurn&) = delete;
  BlasTurn& operator=(const BlasTurn&) = delete;

 private:
  SerialBlas serial_;
};

}  // namespace tapeflow::kernels
