#include "kernels/product/gemm.hpp"

#include <cblas.h>
#include <hwy/base.h>

#include <algorithm>
#include <type_traits>

#include "kernels/product/blocked_product.hpp"
#include "kernels/product/in_place_products.hpp"
#include "kernels/product/method.hpp"
#include "kernels/product/tile.hpp"
#include "kernels/runtime/blas_turn.hpp"
#include "kernels/runtime/denormals.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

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
      const T capped = std::min(value, epilogue.ceiling.value_or(value));
      c[i * shape.c_stride + j] = epilogue.relu ? std::max(capped, T{0}) : value;
    }
  }
}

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
  const Epilogue<T> rest{.addend = epilogue.addend, .relu = epilogue.relu, .ceiling = epilogue.ceiling};
  tile.apply_epilogue(args.c, /*stride=*/0, /*rows=*/1, shape.m * shape.n, rest);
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
void multiply_swapped(const TileKernels<T>& tile, const GemmArguments<T>& args) {
  const Gemm& shape = args.shape;
  constexpr int64_t kRowsAtOnce = 256;
  const Scratch<T> transposed(shape.n * kRowsAtOnce);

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
    for (int64_t j = 0; j < shape.n; ++j) {
      T* const column = args.c + first * shape.c_stride + j;
#pragma GCC unroll 4
      for (int64_t i = 0; i < rows; ++i) column[i * shape.c_stride] = transposed[j * rows + i];
    }
  }
}

// The vectors run along k, so none is partly empty, and a transposed b is read in place.
template <class T>
void multiply_by_dot_products(const GemmArguments<T>& args) {
  const Gemm& shape = args.shape;
  const bool has_contiguous_columns = b_row_stride(shape) == 1;
  const Scratch<T> copy(has_contiguous_columns ? 0 : shape.n * shape.k);
  for (int64_t j = 0; !has_contiguous_columns && j < shape.n; ++j) {
    for (int64_t p = 0; p < shape.k; ++p) copy[j * shape.k + p] = args.b[p * shape.b_stride + j];
  }

  const StoredMatrix<T> rows{args.a, shape.m, shape.k, a_row_stride(shape)};
  const StoredMatrix<T> columns = has_contiguous_columns
                                      ? StoredMatrix<T>{args.b, shape.n, shape.k, b_column_stride(shape)}
                                      : StoredMatrix<T>{copy.data(), shape.n, shape.k, shape.k};
  if (shape.n <= shape.m) {
    compute_dot_products<T>({rows, columns, args.c, /*row_stride=*/shape.c_stride, /*vector_stride=*/1});
  } else {
    compute_dot_products<T>({columns, rows, args.c, /*row_stride=*/1, /*vector_stride=*/shape.c_stride});
  }
}

template <class T>
void multiply_narrow(const TileKernels<T>& tile, const GemmArguments<T>& args) {
  if (a_column_stride(args.shape) == 1) {
    multiply_by_dot_products(args);
  } else {
    multiply_swapped(tile, args);
  }
  apply_epilogue(tile, args);
}

template <class T>
void multiply_column(const TileKernels<T>& tile, const GemmArguments<T>& args) {
  const Gemm& shape = args.shape;
  combine_rows<T>({args.a, shape.k, shape.m, shape.a_stride}, args.b, b_row_stride(shape), args.c);
  apply_epilogue(tile, args);
}

template <class T>
void multiply_row(const TileKernels<T>& tile, const GemmArguments<T>& args) {
  const Gemm& shape = args.shape;
  combine_rows<T>({args.b, shape.k, shape.n, shape.b_stride}, args.a, a_column_stride(shape), args.c);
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

template <class T>
void multiply_by(Method method, const TileKernels<T>& tile, const GemmArguments<T>& args);

template <class T>
void multiply_split(const TileKernels<T>& tile, const GemmArguments<T>& args) {
  const auto multiply_columns = [&](Method method, int64_t begin, int64_t end) {
    if (begin == end) return;
    with_region(args, {.column = begin, .rows = args.shape.m, .columns = end - begin},
                [&](const GemmArguments<T>& part) { multiply_by(method, tile, part); });
  };
  const int64_t whole = args.shape.n & -tile.lanes;
  multiply_columns(Method::tile, 0, whole);
  multiply_columns(Method::narrow, whole, args.shape.n);
}

// For a product whose addend is c itself, and which would overwrite c before reading the addend.
template <class T>
void multiply_with_saved_addend(Method method, const TileKernels<T>& tile, const GemmArguments<T>& args) {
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
  multiply_by<T>(
      method, tile,
      {.shape = shape, .a = args.a, .b = args.b, .c = args.c, .epilogue = epilogue, .b_is_packed = args.b_is_packed});
}

template <class T>
void multiply_by(Method method, const TileKernels<T>& tile, const GemmArguments<T>& args) {
  const bool sums_in_registers = method == Method::tile && args.shape.k <= kMaxBlockDepth;
  if (args.epilogue.addend == args.c && !sums_in_registers && method != Method::split) {
    multiply_with_saved_addend(method, tile, args);
    return;
  }

  switch (method) {
    case Method::tile:
    case Method::stream:
      multiply_with_tile(tile, args, /*stream=*/method == Method::stream);
      break;
    case Method::narrow:
      multiply_narrow(tile, args);
      break;
    case Method::split:
      multiply_split(tile, args);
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
  // The tile computes whole vectors of columns. A single column goes to other kernels, which are memory-bound.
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
  multiply_in_parallel(method, tile, args);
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
template int64_t packed_size<float>(const Gemm&);
template int64_t packed_size<double>(const Gemm&);
template void pack(const Gemm&, const float*, float*);
template void pack(const Gemm&, const double*, double*);
template void gemm_packed(const Gemm&, const float*, const float*, float*, const Epilogue<float>&);
template void gemm_packed(const Gemm&, const double*, const double*, double*, const Epilogue<double>&);

}  // namespace tapeflow::kernels
