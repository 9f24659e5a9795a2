#include "kernels/product/gemm.hpp"

#include <cblas.h>
#include <strings.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <limits>
#include <string_view>
#include <type_traits>

#include "kernels/product/blocked_product.hpp"
#include "kernels/product/tile.hpp"
#include "kernels/runtime/blas_threads.hpp"
#include "kernels/runtime/blas_turn.hpp"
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

// The distances between neighbours along m and k in a, and along k and n in b.
int64_t a_row_stride(const Gemm& g) { return g.transpose_a ? 1 : g.a_stride; }
int64_t a_step_stride(const Gemm& g) { return g.transpose_a ? g.a_stride : 1; }
int64_t b_step_stride(const Gemm& g) { return g.transpose_b ? 1 : g.b_stride; }
int64_t b_column_stride(const Gemm& g) { return g.transpose_b ? g.b_stride : 1; }

Storage b_storage(const Gemm& g) { return b_column_stride(g) == 1 || g.n == 1 ? Storage::plain : Storage::transposed; }

// Holds references because copying a struct that was just written stalls the CPU for longer than a tiny product takes.
template <class T>
struct Call {
  const Gemm& shape;
  const T* a;
  const T* b;
  T* c;
  const Epilogue<T>& epilogue;
  bool packed = false;
};

// Calls `body` with the part of `whole` that starts at (`row`, `column`) and is m by n.
template <class T, class Body>
void with_part(const Call<T>& whole, int64_t row, int64_t column, int64_t m, int64_t n, const Body& body) {
  Gemm shape = whole.shape;
  shape.m = m;
  shape.n = n;
  Epilogue<T> epilogue;
  take_epilogue(whole.epilogue, row, column, epilogue);
  const T* b = whole.b + column * (whole.packed ? shape.k : b_column_stride(shape));
  T* c = whole.c + row * shape.c_stride + column;
  body(Call<T>{shape, whole.a + row * a_row_stride(shape), b, c, epilogue, whole.packed});
}

// For integers, and for products with nothing to sum.
template <class T>
void multiply_with_loops(const Call<T>& call) {
  using Sum = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;  // Unsigned arithmetic wraps around.
  const auto& [g, a, b, c, epilogue, packed] = call;
  const Scratch<Sum> sums(g.n);
  for (int64_t i = 0; i < g.m; ++i) {
    std::fill_n(sums.data(), g.n, Sum{0});
    for (int64_t p = 0; p < g.k; ++p) {
      const auto factor = static_cast<Sum>(a[i * a_row_stride(g) + p * a_step_stride(g)]);
      const T* row = b + p * b_step_stride(g);
      for (int64_t j = 0; j < g.n; ++j) sums[j] += factor * static_cast<Sum>(row[j * b_column_stride(g)]);
    }
    for (int64_t j = 0; j < g.n; ++j) {
      if (epilogue.bias != nullptr) sums[j] += static_cast<Sum>(epilogue.bias[j]);
      if (epilogue.addend != nullptr) sums[j] += static_cast<Sum>(epilogue.addend[i * epilogue.addend_stride + j]);
      const auto value = static_cast<T>(sums[j]);
      c[i * g.c_stride + j] = epilogue.relu ? std::max(value, T{0}) : value;
    }
  }
}

template <class T>
void apply_epilogue(const TileKernels<T>& tile, const Call<T>& call) {
  const Epilogue<T>& epilogue = call.epilogue;
  if (epilogue.bias == nullptr && epilogue.addend == nullptr && !epilogue.relu) return;
  tile.finish(call.c, call.shape.c_stride, call.shape.m, call.shape.n, epilogue);
}

// Few rows use each value of b too little to hide the wait for it, if it comes from beyond the L2 cache.
bool should_stream(const Gemm& g) { return g.m <= 4 && !g.transpose_b && g.n >= 256 && g.n * g.k >= 1 << 18; }

template <class T>
void multiply_with_tile(const TileKernels<T>& tile, const Call<T>& call, bool stream) {
  const Gemm& g = call.shape;
  const Storage storage = call.packed ? Storage::packed : b_storage(g);
  multiply_blocked(tile, {.m = g.m,
                          .n = g.n,
                          .k = g.k,
                          .a = call.a,
                          .a_rows = {.stride = a_row_stride(g)},
                          .a_steps = {.stride = a_step_stride(g)},
                          .b = call.b,
                          .b_storage = storage,
                          .b_stride = storage == Storage::plain ? b_step_stride(g) : g.b_stride,
                          .c = call.c,
                          .c_stride = g.c_stride,
                          .stream = stream,
                          .epilogue = &call.epilogue});
}

// One column, which would fill one lane of the tile: the vectors run along whichever way `a` is stored.
template <class T>
void multiply_column(const TileKernels<T>& tile, const Call<T>& call) {
  const Gemm& g = call.shape;
  if (g.transpose_a) {
    const Gemm as_row = {1, g.m, g.k, true, false, b_step_stride(g), g.a_stride, g.m};
    multiply_with_tile(tile, {as_row, call.b, call.a, call.c, {}}, should_stream(as_row));
  } else {
    tile.dots(call.a, g.a_stride, g.m, g.k, call.b, call.c, g.c_stride);
  }
  apply_epilogue(tile, call);
}

// One row by a transposed matrix, which is not worth packing for it.
template <class T>
void multiply_row(const TileKernels<T>& tile, const Call<T>& call) {
  tile.dots(call.b, call.shape.b_stride, call.shape.n, call.shape.k, call.a, call.c, 1);
  apply_epilogue(tile, call);
}

template <class T>
void multiply_with_blas(const TileKernels<T>& tile, const Call<T>& call) {
  const Gemm& g = call.shape;
  const auto narrow = [](int64_t extent) { return static_cast<blasint>(extent); };
  const auto flag = [](bool transposed) { return transposed ? CblasTrans : CblasNoTrans; };
  const auto run = [&](auto* routine) {
    const BlasTurn turn;
    // The stride of a single row means nothing, but BLAS wants it to be no less than the row's length.
    routine(CblasRowMajor, flag(g.transpose_a), flag(g.transpose_b), narrow(g.m), narrow(g.n), narrow(g.k), 1, call.a,
            narrow(std::max(g.a_stride, g.transpose_a ? g.m : g.k)), call.b,
            narrow(std::max(g.b_stride, g.transpose_b ? g.k : g.n)), 0, call.c, narrow(std::max(g.c_stride, g.n)));
  };
  if constexpr (std::is_same_v<T, float>) {
    run(cblas_sgemm);
  } else {
    run(cblas_dgemm);
  }
  apply_epilogue(tile, call);
}

enum class Method { tile, stream, column, row, blas };

bool fits_blas(const Gemm& g) {
  return std::max({g.m, g.n, g.k, g.a_stride, g.b_stride, g.c_stride}) <= std::numeric_limits<blasint>::max();
}

// Once the operands are far larger than the L2 cache, OpenBLAS's packing of both is 5 to 10% faster than our blocks.
bool is_large(const Gemm& g) { return std::min({g.m, g.n, g.k}) >= 256 && g.m * g.n >= (1 << 28) / g.k; }

// On a CPU newer than itself, OpenBLAS may run kernels with narrower vectors than ours, at half the speed or less. On
// one with more cores than it was built for, it would leave the others waiting.
bool blas_keeps_up(size_t vector_bytes) {
  static const size_t blas_vector_bytes = []() -> size_t {
    const auto runs = [](const char* core) { return strcasecmp(openblas_get_corename(), core) == 0; };
    if (runs("SkylakeX") || runs("Cooperlake") || runs("SapphireRapids")) return 64;
    return runs("Haswell") || runs("Zen") ? 32 : 16;
  }();
  return blas_vector_bytes >= vector_bytes && thread_limit() <= max_blas_callers();
}

template <class T>
Method choose_method(const TileKernels<T>& tile, const Gemm& g) {
  // A build without vectors for this CPU is no match for OpenBLAS.
  if ((!gemm_tile_enabled() || tile.lanes == 1) && fits_blas(g)) return Method::blas;
  if (g.n == 1 && (g.transpose_a ? g.c_stride == 1 : b_step_stride(g) == 1)) return Method::column;
  if (g.m == 1 && g.transpose_b && a_step_stride(g) == 1) return Method::row;
  if (should_stream(g)) return Method::stream;
  return is_large(g) && fits_blas(g) && blas_keeps_up(tile.lanes * sizeof(T)) ? Method::blas : Method::tile;
}

template <class T>
void multiply_by(Method method, const TileKernels<T>& tile, const Call<T>& call) {
  switch (method) {
    case Method::tile:
    case Method::stream:
      return multiply_with_tile(tile, call, method == Method::stream);
    case Method::column:
      return multiply_column(tile, call);
    case Method::row:
      return multiply_row(tile, call);
    case Method::blas:
      return multiply_with_blas(tile, call);
  }
}

// Gives each thread whole panels of a wide product, so that none packs what another does, and else whole rows.
template <class T>
void multiply_in_parallel(Method method, const TileKernels<T>& tile, const Call<T>& call) {
  const Gemm& g = call.shape;
  // A single column waits for memory more than for arithmetic, and a few take as long as a vector of them.
  const int threads = threads_for(g.m * (g.n == 1 ? 2 : tile.padded(g.n)), tile.cost(g.k));
  if (threads == 1) return multiply_by(method, tile, call);

  const bool by_columns = g.n > g.m && g.n >= threads * tile.panel_width;
  const int64_t extent = by_columns ? g.n : g.m;
  const int64_t unit = by_columns ? tile.panel_width : 4;
  const int64_t units = (extent + unit - 1) / unit;
  const int parts = static_cast<int>(std::min<int64_t>(threads, units));
  parallel_parts(parts, [&](int part) {
    const int64_t begin = units * part / parts * unit;
    const int64_t end = std::min(extent, units * (part + 1) / parts * unit);
    const auto multiply = [&](const Call<T>& piece) { multiply_by(method, tile, piece); };
    if (by_columns) return with_part(call, 0, begin, g.m, end - begin, multiply);
    with_part(call, begin, 0, end - begin, g.n, multiply);
  });
}

template <class T>
void multiply_floats(const Call<T>& call) {
  const Gemm& g = call.shape;
  if (g.m == 0 || g.n == 0) return;
  if (g.k == 0) return multiply_with_loops(call);
  const TileKernels<T>& tile = tile_kernels<T>();
  const Method method = call.packed ? Method::tile : choose_method(tile, g);

  // Unless the whole sum is made in registers, c is written before the addend is read.
  if (call.epilogue.addend == call.c && (method != Method::tile || g.k > kMaxBlockDepth)) {
    const Scratch<T> saved(g.m * g.n);
    for (int64_t i = 0; i < g.m; ++i) std::copy_n(call.c + i * call.epilogue.addend_stride, g.n, &saved[i * g.n]);
    const Epilogue<T> epilogue = {call.epilogue.bias, saved.data(), g.n, call.epilogue.relu};
    return multiply_floats<T>({g, call.a, call.b, call.c, epilogue, call.packed});
  }

  if (method != Method::blas) return multiply_in_parallel(method, tile, call);
  const SerialBlas serial;
  multiply_in_parallel(method, tile, call);
}

}  // namespace

bool gemm_tile_enabled() { return tile_enabled().load(std::memory_order_relaxed); }

void set_gemm_tile_enabled(bool enabled) { tile_enabled() = enabled; }

template <class T>
void gemm(const Gemm& shape, const T* a, const T* b, T* c, const Epilogue<T>& epilogue) {
  const Call<T> call = {shape, a, b, c, epilogue};
  if constexpr (std::is_floating_point_v<T>) {
    multiply_floats(call);
  } else if (shape.n > 0) {
    parallel_for(shape.m, shape.n * shape.k * 4, [&](int64_t begin, int64_t end) {
      with_part(call, begin, 0, end - begin, shape.n, multiply_with_loops<T>);
    });
  }
}

template <class T>
bool packing_pays(const Gemm& shape) {
  const TileKernels<T>& tile = tile_kernels<T>();
  if (shape.m == 0 || shape.n == 0 || shape.k == 0 || choose_method(tile, shape) != Method::tile) return false;
  return b_storage(shape) == Storage::transposed || tile.padded(shape.n) != shape.n ||
         packs_plain(tile, /*m=*/std::numeric_limits<int64_t>::max(), shape.k, b_step_stride(shape));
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
  multiply_floats<T>({shape, a, packed, c, epilogue, true});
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
