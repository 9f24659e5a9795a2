// Keeping OpenBLAS's own threads from running beside ours.
#pragma once

namespace tapeflow::kernels {

/// While one of these lives, BLAS and LAPACK calls run on the thread that makes them, workers of parallel.hpp
/// included. The host program's setting is back when the last one ends, on whichever thread that is.
class SerialBlas {
 public:
  SerialBlas();
  ~SerialBlas();
  SerialBlas(const SerialBlas&) = delete;
  SerialBlas& operator=(const SerialBlas&) = delete;

 private:
  int openmp_threads_ = 0;  // The caller's setting, if OpenBLAS was built on OpenMP.
};

}  // namespace tapeflow::kernels
