// Matrix products.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// c[m, n] = a[m, k] * b[k, n], all row-major. A transposed operand is stored the other way round, and each stride is
/// the distance between rows as they are stored.
struct Gemm {
  int64_t m, n, k;
  bool transpose_a, transpose_b;
  int64_t a_stride, b_stride, c_stride;
};

/// What happens to a product on its way out: c = relu((a * b + bias) + addend). It rounds as the separate steps would.
template <class T>
struct Epilogue {
  const T* bias = nullptr;    // n values.
  const T* addend = nullptr;  // m by n values; may be c itself.
  int64_t addend_stride = 0;
  bool relu = false;  // NaN passes through.
};

/// For float and double, and for int32_t, int64_t and uint8_t, which wrap around. Uses threads when they pay, and none
/// inside a parallel region. `c` overlaps neither `a` nor `b`.
template <class T>
void gemm(const Gemm& shape, const T* a, const T* b, T* c, const Epilogue<T>& epilogue = {});

// A float or double `b` that takes part in many products can be rearranged once instead of in each. The packed form
// depends on n and k alone, and is fastest at an address that is a multiple of 64.

/// Whether `gemm` would spend time on packing `b`, or lose some by not doing so. If so, `gemm_packed` gives the same
/// bits sooner.
template <class T>
bool packing_pays(const Gemm& shape);

/// How many values the packed form of `b` takes.
template <class T>
int64_t packed_size(const Gemm& shape);

template <class T>
void pack(const Gemm& shape, const T* b, T* packed);

template <class T>
void gemm_packed(const Gemm& shape, const T* a, const T* packed, T* c, const Epilogue<T>& epilogue = {});

/// Whether products may use our register tile. They may unless the environment has TAPEFLOW_GEMM=blas.
bool gemm_tile_enabled();
void set_gemm_tile_enabled(bool enabled);

}  // namespace tapeflow::kernels
