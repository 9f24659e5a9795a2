#include "kernels/product/gemm.hpp"

#include <cblas.h>
#include <hwy/base.h>
#include <strings.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <limits>
#include <string_view>
#include <type_traits>

#include "kernels/product/blocked_product.hpp"
#include "kernels/product/matrix_vector.hpp"
#include "kernels/product/tile.hpp"
#include "kernels/runtime/blas_turn.hpp"
#include "kernels/runtime/denormals.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

std::atomic<bool>& tile_enabled() {
  static std::atomic<bool> enabled = [] {
    const char* choice = std::getenv("TAPEFLOW_GEMM");
    return choice == nullptr || std::string_view(choice) != "blas";
  }();
  return enabled;
}

// The strides of a[m, k] and b[k, n] as they enter the product, however they are stored.
int64_t a_row_stride(const Gemm& shape) { return shape.transpose_a ? 1 : shape.a_stride; }
int64_t a_column_stride(const Gemm& shape) { return shape.transpose_a ? shape.a_stride : 1; }
int64_t b_row_stride(const Gemm& shape) { return shape.transpose_b ? 1 : shape.b_stride; }
int64_t b_column_stride(const Gemm& shape) { return shape.transpose_b ? shape.b_stride : 1; }

// A transposed b of one row or one column can be read as a plain one.
Storage b_storage(const Gemm& shape) {
  return b_column_stride(shape) == 1 || shape.n == 1 ? Storage::plain : Storage::transposed;
}

// The arguments of one product. The structs are held by reference, because copying a struct that was just written
// defeats the CPU's store forwarding, and that stall takes longer than a tiny product.
template <class T>
struct GemmArguments {
  const Gemm& shape;
  const T* a;
  const T* b;
  T* c;
  const Epilogue<T>& epilogue;
  bool b_is_packed = false;
};

// A rectangle of the result.
struct Region {
  int64_t row = 0;
  int64_t column = 0;
  int64_t rows;
  int64_t columns;
};

// Calls `body` with the arguments of the smaller product that computes one region of the result.
template <class T, class Body>
void with_region(const GemmArguments<T>& whole, const Region& region, const Body& body) {
  Gemm shape = whole.shape;
  shape.m = region.rows;
  shape.n = region.columns;
  Epilogue<T> epilogue;
  offset_epilogue(whole.epilogue, region.row, region.column, epilogue);

  const int64_t b_values_per_column = whole.b_is_packed ? shape.k : b_column_stride(shape);
  body(GemmArguments<T>{.shape = shape,
                        .a = whole.a + region.row * a_row_stride(shape),
                        .b = whole.b + region.column * b_values_per_column,
                        .c = whole.c + region.row * shape.c_stride + region.column,
                        .epilogue = epilogue,
                        .b_is_packed = whole.b_is_packed});
}

// Scalar loops, for integers and for products with k = 0.
template <class T>
void multiply_with_loops(const GemmArguments<T>& args) {
  using Sum = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;  // Unsigned arithmetic wraps around.
  const auto& [shape, a, b, c, epilogue, b_is_packed] = args;
  const Scratch<Sum> sums(shape.n);
  for (int64_t i = 0; i < shape.m; ++i) {
    std::fill_n(sums.data(), shape.n, Sum{0});
    for (int64_t p = 0; p < shape.k; ++p) {
      const auto factor = static_cast<Sum>(a[i * a_row_stride(shape) + p * a_column_stride(shape)]);
      const T* row = b + p * b_row_stride(shape);
      for (int64_t j = 0; j < shape.n; ++j) sums[j] += factor * static_cast<Sum>(row[j * b_column_stride(shape)]);
    }

    for (int64_t j = 0; j < shape.n; ++j) {
      if (epilogue.bias != nullptr) sums[j] += static_cast<Sum>(epilogue.bias[j]);
      if (epilogue.addend != nullptr) sums[j] += static_cast<Sum>(epilogue.addend[i * epilogue.addend_stride + j]);
      const auto value = static_cast<T>(sums[j]);
      c[i * shape.c_stride + j] = epilogue.relu ? std::max(value, T{0}) : value;
    }
  }
}

// The ways to multiply floating matrices.
enum class Method {
  tile,     // The register tile, on blocks that stay in cache.
  stream,   // The register tile, reading b once in the order of its memory.
  swapped,  // The register tile on the transposed product, so that its vectors run down the columns of c.
  column,   // A matrix by a vector.
  row,      // A vector by a matrix.
  blas,
};

// A second pass over c, for the methods that cannot apply the epilogue in registers.
template <class T>
void apply_epilogue(const TileKernels<T>& tile, const GemmArguments<T>& args) {
  const Epilogue<T>& epilogue = args.epilogue;
  if (epilogue.bias == nullptr && epilogue.addend == nullptr && !epilogue.relu) return;

  const Gemm& shape = args.shape;
  const bool addend_is_contiguous = epilogue.addend == nullptr || epilogue.addend_stride == shape.n;
  const bool is_contiguous = shape.c_stride == shape.n && addend_is_contiguous;
  if (!is_contiguous || (epilogue.bias != nullptr && shape.n > 1)) {
    tile.apply_epilogue(args.c, shape.c_stride, shape.m, shape.n, epilogue);
    return;
  }

  // Without a bias, the rows can be treated as one. A column then fills whole vectors.
  if (epilogue.bias != nullptr) {
    const T bias = *epilogue.bias;
#pragma omp simd
    for (int64_t i = 0; i < shape.m; ++i) args.c[i] += bias;
  }
  if (epilogue.addend == nullptr && !epilogue.relu) return;
  const Epilogue<T> rest{.addend = epilogue.addend, .relu = epilogue.relu};
  tile.apply_epilogue(args.c, /*stride=*/0, /*rows=*/1, shape.m * shape.n, rest);
}

// With few rows, each value of b is used too little to hide the latency of fetching it from beyond the L2 cache.
bool should_stream(const Gemm& shape) {
  constexpr int64_t kMostRows = 4;
  constexpr int64_t kLeastColumns = 256;
  constexpr int64_t kLeastValues = 1 << 18;
  return shape.m <= kMostRows && !shape.transpose_b && shape.n >= kLeastColumns && shape.n * shape.k >= kLeastValues;
}

template <class T>
void multiply_with_tile(const TileKernels<T>& tile, const GemmArguments<T>& args, bool stream) {
  const Gemm& shape = args.shape;
  const Storage storage = args.b_is_packed ? Storage::packed : b_storage(shape);
  multiply_blocked(tile, {.m = shape.m,
                          .n = shape.n,
                          .k = shape.k,
                          .a = args.a,
                          .a_rows = {.stride = a_row_stride(shape)},
                          .a_columns = {.stride = a_column_stride(shape)},
                          .b = args.b,
                          .b_storage = storage,
                          .b_stride = storage == Storage::plain ? b_row_stride(shape) : shape.b_stride,
                          .c = args.c,
                          .c_stride = shape.c_stride,
                          .stream = stream,
                          .epilogue = &args.epilogue});
}

// With a few columns the tile's vectors would be partly empty. If a is stored transposed, the vectors can run along its
// rows instead, and then only the small result needs transposing. The gradient of a classifier's weights is like that.
template <class T>
bool should_swap(const TileKernels<T>& tile, const Gemm& shape) {
  constexpr int64_t kLeastDepth = 32;
  if (!shape.transpose_a || shape.k < kLeastDepth || shape.n > kChunkRows) return false;
  const bool wastes_lanes = 8 * tile.padded(shape.n) > 9 * shape.n || shape.n == tile.lanes;
  return wastes_lanes && shape.m >= 2 * tile.padded(shape.n);
}

template <class T>
void multiply_swapped(const TileKernels<T>& tile, const GemmArguments<T>& args) {
  const Gemm& shape = args.shape;
  constexpr int64_t kRowsAtOnce = 256;
  const int64_t padded_columns = tile.padded(shape.n);
  const Scratch<T> transposed(shape.n * kRowsAtOnce);
  const Scratch<T> padded(kRowsAtOnce * padded_columns);

  for (int64_t first = 0; first < shape.m; first += kRowsAtOnce) {
    const int64_t rows = std::min(kRowsAtOnce, shape.m - first);
    multiply_blocked(tile, {.m = shape.n,
                            .n = rows,
                            .k = shape.k,
                            .a = args.b,
                            .a_rows = {.stride = b_column_stride(shape)},
                            .a_columns = {.stride = b_row_stride(shape)},
                            .b = args.a + first,
                            .b_storage = Storage::plain,
                            .b_stride = shape.a_stride,
                            .c = transposed.data(),
                            .c_stride = rows});
    tile.pack_transposed(transposed.data(), /*stride=*/rows, /*depth=*/rows, shape.n, padded.data());
    for (int64_t i = 0; i < rows; ++i) {
      std::copy_n(&padded[i * padded_columns], shape.n, args.c + (first + i) * shape.c_stride);
    }
  }
  apply_epilogue(tile, args);
}

template <class T>
void multiply_column(const TileKernels<T>& tile, const GemmArguments<T>& args) {
  const Gemm& shape = args.shape;
  const MatrixVectorKernels<T>& kernels = matrix_vector_kernels<T>();
  if (shape.transpose_a) {
    kernels.combine_rows({args.a, shape.k, shape.m, shape.a_stride}, args.b, b_row_stride(shape), args.c);
  } else {
    kernels.dot_rows({args.a, shape.m, shape.k, shape.a_stride}, args.b, args.c, shape.c_stride);
  }
  apply_epilogue(tile, args);
}

template <class T>
void multiply_row(const TileKernels<T>& tile, const GemmArguments<T>& args) {
  const Gemm& shape = args.shape;
  const MatrixVectorKernels<T>& kernels = matrix_vector_kernels<T>();
  if (shape.transpose_b) {
    kernels.dot_rows({args.b, shape.n, shape.k, shape.b_stride}, args.a, args.c, /*out_stride=*/1);
  } else {
    kernels.combine_rows({args.b, shape.k, shape.n, shape.b_stride}, args.a, a_column_stride(shape), args.c);
  }
  apply_epilogue(tile, args);
}

constexpr auto* blas_gemm_for(const float* /*values*/) { return &cblas_sgemm; }
constexpr auto* blas_gemm_for(const double* /*values*/) { return &cblas_dgemm; }

template <class T>
void multiply_with_blas(const TileKernels<T>& tile, const GemmArguments<T>& args) {
  const Gemm& shape = args.shape;
  const auto narrow = [](int64_t extent) { return static_cast<blasint>(extent); };
  const auto flag = [](bool transposed) { return transposed ? CblasTrans : CblasNoTrans; };

  // The stride of a matrix of one row means nothing, but BLAS still wants it to be at least the row's length.
  const int64_t a_stride = std::max(shape.a_stride, shape.transpose_a ? shape.m : shape.k);
  const int64_t b_stride = std::max(shape.b_stride, shape.transpose_b ? shape.k : shape.n);
  const int64_t c_stride = std::max(shape.c_stride, shape.n);
  constexpr T kAlpha = 1;
  constexpr T kBeta = 0;
  {
    const BlasTurn turn;
    blas_gemm_for(args.c)(CblasRowMajor, flag(shape.transpose_a), flag(shape.transpose_b), narrow(shape.m),
                          narrow(shape.n), narrow(shape.k), kAlpha, args.a, narrow(a_stride), args.b, narrow(b_stride),
                          kBeta, args.c, narrow(c_stride));
  }
  apply_epilogue(tile, args);
}

bool fits_blas(const Gemm& shape) {
  const int64_t largest = std::max({shape.m, shape.n, shape.k, shape.a_stride, shape.b_stride, shape.c_stride});
  return largest <= std::numeric_limits<blasint>::max();
}

// Once the operands are far larger than the L2 cache, OpenBLAS, which packs both, is 5 to 10% faster than the tile.
bool is_large(const Gemm& shape) {
  constexpr int64_t kLeastExtent = 256;
  constexpr int64_t kLeastMultiplyAdds = 1 << 28;
  if (std::min(shape.n, shape.k) < kLeastExtent) return false;
  // With a transposed, that already holds for fewer rows, if b is large enough.
  constexpr int64_t kLeastValuesOfB = 1 << 20;
  if (shape.transpose_a && shape.m >= kChunkRows && shape.n * shape.k >= kLeastValuesOfB) return true;
  return shape.m >= kLeastExtent && shape.m * shape.n >= kLeastMultiplyAdds / shape.k;
}

// The width of the SIMD vectors in the kernels that OpenBLAS chose for this CPU.
size_t blas_vector_bytes() {
  const auto runs = [](const char* core) { return strcasecmp(openblas_get_corename(), core) == 0; };
  if (runs("SkylakeX") || runs("Cooperlake") || runs("SapphireRapids")) return 64;  // AVX-512
  if (runs("Haswell") || runs("Zen")) return 32;                                    // AVX2
  return 16;
}

// On a CPU that it does not know, OpenBLAS may use narrower vectors than the tile's, at half the speed or less. And if
// we have more threads than it was built for, the extra ones would only wait.
bool blas_keeps_up(size_t tile_vector_bytes) {
  static const size_t vector_bytes = blas_vector_bytes();
  return vector_bytes >= tile_vector_bytes && thread_limit() <= max_blas_callers();
}

template <class T>
Method choose_method(const TileKernels<T>& tile, const Gemm& shape) {
  // If this build has no SIMD target for the CPU, the tile is no match for OpenBLAS.
  const bool avoids_tile = !gemm_tile_enabled() || tile.lanes == 1;
  if (avoids_tile && fits_blas(shape)) return Method::blas;

  // The vector that runs along the stored rows of the matrix, an operand or the result, must be contiguous.
  if (shape.n == 1) {
    const int64_t vector_stride = shape.transpose_a ? shape.c_stride : b_row_stride(shape);
    if (vector_stride == 1) return Method::column;
  }
  if (shape.m == 1 && (!shape.transpose_b || a_column_stride(shape) == 1)) return Method::row;

  if (should_stream(shape)) return Method::stream;
  if (should_swap(tile, shape)) return Method::swapped;
  if (is_large(shape) && fits_blas(shape) && blas_keeps_up(tile.lanes * sizeof(T))) return Method::blas;
  return Method::tile;
}

template <class T>
void multiply_by(Method method, const TileKernels<T>& tile, const GemmArguments<T>& args) {
  switch (method) {
    case Method::tile:
    case Method::stream:
      multiply_with_tile(tile, args, /*stream=*/method == Method::stream);
      break;
    case Method::swapped:
      multiply_swapped(tile, args);
      break;
    case Method::column:
      multiply_column(tile, args);
      break;
    case Method::row:
      multiply_row(tile, args);
      break;
    case Method::blas:
      multiply_with_blas(tile, args);
      break;
  }
}

// Splits a wide product into whole panels of columns, so that no two threads pack the same part of b. Any other product
// is split into groups of rows.
template <class T>
void multiply_in_parallel(Method method, const TileKernels<T>& tile, const GemmArguments<T>& args) {
  const Gemm& shape = args.shape;
  // The tile computes whole vectors of columns. A single column goes to Method::column instead, which is memory-bound.
  const int64_t effective_columns = shape.n == 1 ? 2 : tile.padded(shape.n);
  const int threads = threads_for(shape.m * effective_columns, tile.cost(shape.k));
  if (threads == 1) {
    multiply_by(method, tile, args);
    return;
  }

  constexpr int64_t kRowsPerGroup = 4;
  const bool by_columns = shape.n > shape.m && shape.n >= threads * tile.panel_width;
  const int64_t extent = by_columns ? shape.n : shape.m;
  const int64_t group_size = by_columns ? tile.panel_width : kRowsPerGroup;
  const int64_t groups = hwy::DivCeil(extent, group_size);
  const int parts = static_cast<int>(std::min<int64_t>(threads, groups));

  parallel_parts(parts, [&](int part) {
    const int64_t begin = start_of_part(groups, part, parts) * group_size;
    const int64_t end = std::min(extent, start_of_part(groups, part + 1, parts) * group_size);
    const Region region = by_columns ? Region{.column = begin, .rows = shape.m, .columns = end - begin}
                                     : Region{.row = begin, .rows = end - begin, .columns = shape.n};
    with_region(args, region, [&](const GemmArguments<T>& piece) { multiply_by(method, tile, piece); });
  });
}

template <class T>
void multiply_floats(const GemmArguments<T>& args);

// For a product whose addend is c itself, and which would overwrite c before reading the addend.
template <class T>
void multiply_with_saved_addend(const GemmArguments<T>& args) {
  const Gemm& shape = args.shape;
  const Scratch<T> saved(shape.m * shape.n);
  if (args.epilogue.addend_stride == shape.n) {
    std::copy_n(args.c, shape.m * shape.n, saved.data());
  } else {
    for (int64_t i = 0; i < shape.m; ++i) {
      std::copy_n(args.c + i * args.epilogue.addend_stride, shape.n, &saved[i * shape.n]);
    }
  }

  Epilogue<T> epilogue = args.epilogue;
  epilogue.addend = saved.data();
  epilogue.addend_stride = shape.n;
  multiply_floats<T>(
      {.shape = shape, .a = args.a, .b = args.b, .c = args.c, .epilogue = epilogue, .b_is_packed = args.b_is_packed});
}

template <class T>
void multiply_floats(const GemmArguments<T>& args) {
  const Gemm& shape = args.shape;
  if (shape.m == 0 || shape.n == 0) return;
  if (shape.k == 0) {
    multiply_with_loops(args);
    return;
  }

  // Changing the CPU's mode would slow a tiny product down.
  constexpr int64_t kLeastMultiplyAdds = 4096;
  const bool is_tiny = shape.m * shape.n <= kLeastMultiplyAdds && shape.m * shape.n * shape.k <= kLeastMultiplyAdds;
  const DenormalsAsZeros flushing(std::is_same_v<T, float> && shape.is_gradient && !is_tiny);

  const TileKernels<T>& tile = tile_kernels<T>();
  const Method method = args.b_is_packed ? Method::tile : choose_method(tile, shape);
  const bool sums_in_registers = method == Method::tile && shape.k <= kMaxBlockDepth;
  if (args.epilogue.addend == args.c && !sums_in_registers) {
    multiply_with_saved_addend(args);
  } else {
    multiply_in_parallel(method, tile, args);
  }
}

template <class T>
void multiply_integers(const GemmArguments<T>& args) {
  static_assert(std::is_integral_v<T>);
  const Gemm& shape = args.shape;
  if (shape.n == 0) return;
  constexpr int64_t kCostOfMultiplyAdd = 4;
  parallel_for(shape.m, shape.n * shape.k * kCostOfMultiplyAdd, [&](int64_t begin, int64_t end) {
    with_region(args, {.row = begin, .rows = end - begin, .columns = shape.n}, multiply_with_loops<T>);
  });
}

}  // namespace

bool gemm_tile_enabled() { return tile_enabled().load(std::memory_order_relaxed); }

void set_gemm_tile_enabled(bool enabled) { tile_enabled() = enabled; }

template <class T>
void gemm(const Gemm& shape, const T* a, const T* b, T* c, const Epilogue<T>& epilogue) {
  const GemmArguments<T> args = {.shape = shape, .a = a, .b = b, .c = c, .epilogue = epilogue};
  if constexpr (std::is_floating_point_v<T>) {
    multiply_floats(args);
  } else {
    multiply_integers(args);
  }
}

template <class T>
bool packing_pays(const Gemm& shape) {
  const TileKernels<T>& tile = tile_kernels<T>();
  if (shape.m == 0 || shape.n == 0 || shape.k == 0 || choose_method(tile, shape) != Method::tile) return false;
  if (b_storage(shape) == Storage::transposed || tile.padded(shape.n) != shape.n) return true;
  // The cost of packing once is spread over many products, which is like one product with unlimited rows.
  return should_pack_plain(tile, /*m=*/std::numeric_limits<int64_t>::max(), shape.k, b_row_stride(shape));
}

template <class T>
int64_t packed_size(const Gemm& shape) {
  return shape.k * tile_kernels<T>().padded(shape.n);
}

template <class T>
void pack(const Gemm& shape, const T* b, T* packed) {
  const Storage storage = shape.transpose_b ? Storage::transposed : Storage::plain;
  pack_panels(tile_kernels<T>(), b, storage, shape.b_stride, shape.k, shape.n, packed);
}

template <class T>
void gemm_packed(const Gemm& shape, const T* a, const T* packed, T* c, const Epilogue<T>& epilogue) {
  multiply_floats<T>({.shape = shape, .a = a, .b = packed, .c = c, .epilogue = epilogue, .b_is_packed = true});
}

template void gemm(const Gemm&, const float*, const float*, float*, const Epilogue<float>&);
template void gemm(const Gemm&, const double*, const double*, double*, const Epilogue<double>&);
template void gemm(const Gemm&, const int32_t*, const int32_t*, int32_t*, const Epilogue<int32_t>&);
template void gemm(const Gemm&, const int64_t*, const int64_t*, int64_t*, const Epilogue<int64_t>&);
template void gemm(const Gemm&, const uint8_t*, const uint8_t*, uint8_t*, const Epilogue<uint8_t>&);
template bool packing_pays<float>(const Gemm&);
template bool packing_pays<double>(const Gemm&);
template int64_t packed_size<float>(const Gemm&);
template int64_t packed_size<double>(const Gemm&);
template void pack(const Gemm&, const float*, float*);
template void pack(const Gemm&, const double*, double*);
template void gemm_packed(const Gemm&, const float*, const float*, float*, const Epilogue<float>&);
template void gemm_packed(const Gemm&, const double*, const double*, double*, const Epilogue<double>&);

}  // namespace tapeflow::kernels
