// The number of threads, the library's version, and the kernels that it chose for this CPU.
//
// See docs/guide/threads.md for how threads are used.
#pragma once

#include <string>

#pragma GCC visibility push(default)
namespace tapeflow {

/// The library's version, such as "0.1.0".
std::string version();

/// How many threads a large op may use. It starts as the environment variable TAPEFLOW_NUM_THREADS, or else
/// OMP_NUM_THREADS, or else the number of cores that the process may use.
int num_threads();

/// Sets `num_threads()`, from 1 to 1024, for the whole process. The settings of OpenMP and OpenBLAS stay as they are.
void set_num_threads(int count);

/// The instruction set that the vector loops use on this CPU, such as "AVX2".
std::string simd_target();

/// The name that OpenBLAS gives to the kernels it chose for this CPU, such as "Haswell".
std::string blas_kernel();

}  // namespace tapeflow
#pragma GCC visibility pop
