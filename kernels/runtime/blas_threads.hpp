// Keeping OpenBLAS's own threads from running beside ours.
#pragma once

namespace tapeflow::kernels {

/// A scope guard that makes the calling thread's BLAS and LAPACK calls run on that thread alone. The host program's
/// thread count is restored when the last guard of any thread is destroyed. Each BlasTurn has one.
class SerialBlas {
 public:
  SerialBlas();
  ~SerialBlas();
  SerialBlas(const SerialBlas&) = delete;
  SerialBlas& operator=(const SerialBlas&) = delete;

 private:
  int openmp_threads_ = 0;  // The caller's thread count if OpenBLAS was built on OpenMP, and otherwise 0.
};

}  // namespace tapeflow::kernels
