// Matrix products.
#pragma once

#include <cstdint>
#include <optional>

namespace tapeflow::kernels {

/// The shape of c[m, n] = a[m, k] * b[k, n], all row-major. A transposed `a` is stored as [k, m], and a transposed `b`
/// as [n, k]. Each stride is the distance between rows as they are stored.
struct Gemm {
  int64_t m;
  int64_t n;
  int64_t k;
  bool transpose_a;
  bool transpose_b;
  int64_t a_stride;
  int64_t b_stride;
  int64_t c_stride;
  /// Whether the product is a gradient, which may have vanished. Unless such a float product is tiny, it takes denormal
  /// operands and results for zeros.
  bool is_gradient = false;
};

/// Optional elementwise work that is fused into a product: c = relu((a * b + bias) + addend). The result has the same
/// bits as the separate ops would give.
template <class T>
struct Epilogue {
  const T* bias = nullptr;    // n values.
  const T* addend = nullptr;  // m by n values; may be c itself.
  int64_t addend_stride = 0;
  bool relu = false;              // NaN passes through.
  std::optional<T> ceiling = {};  // Only with `relu`: the largest result, which is 6 for ReLU6.
};

/// For float and double, and for int32_t, int64_t and uint8_t, which wrap around. Large products use several threads,
/// unless the caller is in a parallel region. `c` must overlap neither `a` nor `b`.
template <class T>
void gemm(const Gemm& shape, const T* a, const T* b, T* c, const Epilogue<T>& epilogue = {});

// A float or double `b` that takes part in many products can be packed once instead of in each. The packed layout
// depends on n and k alone, and is read fastest from an address that is a multiple of 64.

/// Whether `gemm_packed` would be faster than `gemm`, which either packs `b` every time or reads it more slowly in
/// place. The two may sum in different orders. A constant `b` is packed once for all runs, so that a smaller gain pays.
template <class T>
bool packing_pays(const Gemm& shape, bool is_constant = false);

/// How many values the packed form of `b` takes.
template <class T>
int64_t packed_size(const Gemm& shape);

template <class T>
void pack(const Gemm& shape, const T* b, T* packed);

template <class T>
void gemm_packed(const Gemm& shape, const T* a, const T* packed, T* c, const Epilogue<T>& epilogue = {});

/// Whether `gemm` may use the register tile of tile.hpp instead of OpenBLAS. It starts as true, unless the environment
/// has TAPEFLOW_GEMM=blas.
bool gemm_tile_enabled();
void set_gemm_tile_enabled(bool enabled);

}  // namespace tapeflow::kernels
