// Keeping OpenBLAS's own threads from running beside ours, and too many of ours from entering it at once.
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

/// How many threads may be inside OpenBLAS at once. Each takes a buffer from a table whose size was fixed when OpenBLAS
/// was built; past its end OpenBLAS prints warnings, and may crash.
int max_blas_callers();

/// Held by each thread around its BLAS and LAPACK calls. Waits while `max_blas_callers()` others are held.
class BlasTurn {
 public:
  BlasTurn();
  ~BlasTurn();
  BlasTurn(const BlasTurn&) = delete;
  BlasTurn& operator=(const BlasTurn&) = delete;
};

}  // namespace tapeflow::kernels
