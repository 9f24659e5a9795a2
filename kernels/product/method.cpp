#include "kernels/product/method.hpp"

#include <cblas.h>
#include <strings.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <limits>
#include <string_view>

#include "kernels/runtime/blas_turn.hpp"
#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {
namespace {

std::atomic<bool>& tile_enabled() {
  static std::atomic<bool> enabled = [] {
    const char* choice = std::getenv("TAPEFLOW_GEMM");
    return choice == nullptr || std::string_view(choice) != "blas";
  }();
  return enabled;
}

// With few rows, each value of b is used too little to hide the latency of fetching it from beyond the L2 cache.
bool should_stream(const Gemm& shape) {
  constexpr int64_t kMostRows = 4;
  constexpr int64_t kLeastColumns = 256;
  constexpr int64_t kLeastValues = 1 << 18;
  return shape.m <= kMostRows && !shape.transpose_b && shape.n >= kLeastColumns && shape.n * shape.k >= kLeastValues;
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

/// Estimates of the time that the tile and the narrow methods take, in multiply-adds of a whole vector. The constants
/// are fitted to the products of `tapeflow bench --sweep`.
template <class T>
class Costs {
 public:
  Costs(const TileKernels<T>& tile, const Gemm& shape)
      : tile_(tile), shape_(shape), m_(static_cast<double>(shape.m)), k_(static_cast<double>(shape.k)) {}

  /// With a `b` that needs no transposing.
  double of_packed_tile(int64_t columns) const {
    const double vectors = vectors_in(columns);
    const double storing = is_ragged(columns) ? 6 : 2;
    return m_ * (k_ + storing) * std::max(vectors, 1.25);  // A tile of one vector waits for its loads.
  }

  double of_tile(int64_t columns) const {
    constexpr double kTransposingVector = 9;
    constexpr double kCopyingVector = 3;
    const int64_t copied_columns = is_ragged(columns) ? columns & (tile_.panel_width - 1) : 0;
    const double packing =
        shape_.transpose_b ? kTransposingVector * vectors_in(columns) : kCopyingVector * vectors_in(copied_columns);
    return of_packed_tile(columns) + k_ * packing;
  }

  double of_narrow(int64_t columns) const {
    const auto n = static_cast<double>(columns);
    if (shape_.transpose_a) {
      constexpr double kSetUp = 300;
      constexpr double kMovingResult = 1.5;
      return kSetUp + 1.1 * k_ * vectors_in(shape_.m) * std::max(n, 3.0) + kMovingResult * m_ * n;
    }
    // The operand with fewer dot products must stay in cache.
    if (std::min(m_, n) * k_ > kCachedValues / 2) return std::numeric_limits<double>::infinity();
    constexpr double kSetUp = 100;
    constexpr double kSummingLanes = 3.5;
    constexpr double kTransposingValue = 1.5;
    const double dot_products = m_ * std::max(n, 2.0) * (1.15 * vectors_in(shape_.k) + kSummingLanes);
    return kSetUp + dot_products + (shape_.transpose_b ? 0 : kTransposingValue * k_ * n);
  }

  double of_split() const {
    // The second pass over a large `a` finds it gone from the cache.
    const double rereading = m_ * k_ > kCachedValues ? 4 * m_ * vectors_in(shape_.k) : 0;
    const int64_t rest = shape_.n & (tile_.lanes - 1);
    return of_tile(shape_.n - rest) + of_narrow(rest) + rereading;
  }

 private:
  static constexpr double kCachedValues = (512 << 10) / static_cast<double>(sizeof(T));

  bool is_ragged(int64_t columns) const { return tile_.padded(columns) != columns; }

  double vectors_in(int64_t count) const {
    return static_cast<double>(tile_.padded(count) >> std::countr_zero(static_cast<uint64_t>(tile_.lanes)));
  }

  const TileKernels<T>& tile_;
  const Gemm& shape_;
  double m_;
  double k_;
};

struct Choice {
  Method method;
  double cost;
};

/// The tile wastes the lanes beyond the last column, and must transpose a transposed `b` however few rows use it.
template <class T>
Choice cheapest(const TileKernels<T>& tile, const Gemm& shape) {
  const Costs<T> costs(tile, shape);
  Choice best{Method::tile, costs.of_tile(shape.n)};
  const auto consider = [&](Method method, double cost) {
    if (cost < best.cost) best = {method, cost};
  };
  const bool has_few_rows = shape.m <= kChunkRows && shape.transpose_b && !shape.transpose_a;
  if (shape.n <= kChunkRows || has_few_rows) consider(Method::narrow, costs.of_narrow(shape.n));
  if (shape.n > tile.lanes && tile.padded(shape.n) != shape.n) consider(Method::split, costs.of_split());
  return best;
}

}  // namespace

bool gemm_tile_enabled() { return tile_enabled().load(std::memory_order_relaxed); }

void set_gemm_tile_enabled(bool enabled) { tile_enabled() = enabled; }

template <class T>
Method choose_method(const TileKernels<T>& tile, const Gemm& shape) {
  // If this build has no SIMD target for the CPU, the tile is no match for OpenBLAS.
  const bool avoids_tile = !gemm_tile_enabled() || tile.lanes == 1;
  if (avoids_tile && fits_blas(shape)) return Method::blas;

  // The vector that runs along the stored rows of the matrix, an operand or the result, must be contiguous.
  if (shape.n == 1 && !shape.transpose_a && b_row_stride(shape) == 1) return Method::narrow;
  if (shape.n == 1 && shape.transpose_a && shape.c_stride == 1) return Method::column;
  if (shape.m == 1 && !shape.transpose_b) return Method::row;
  if (shape.m == 1 && a_column_stride(shape) == 1) return Method::narrow;

  if (should_stream(shape)) return Method::stream;
  if (shape.k < tile.lanes) return Method::tile;
  if (is_large(shape) && fits_blas(shape) && blas_keeps_up(tile.lanes * sizeof(T))) return Method::blas;
  const bool suits_tile = !shape.transpose_b && shape.n > tile.lanes && tile.padded(shape.n) == shape.n;
  return suits_tile ? Method::tile : cheapest(tile, shape).method;
}

template <class T>
bool packing_pays(const Gemm& shape, bool is_constant) {
  const TileKernels<T>& tile = tile_kernels<T>();
  if (shape.m <= 1 || shape.n <= 1 || shape.k == 0) return false;
  const Method method = choose_method(tile, shape);
  if (method == Method::narrow || method == Method::split) {
    return Costs<T>(tile, shape).of_packed_tile(shape.n) < cheapest(tile, shape).cost;
  }
  if (method == Method::stream) return is_constant;
  if (method != Method::tile) return false;
  if (b_storage(shape) == Storage::transposed || tile.padded(shape.n) != shape.n) return true;
  // The cost of packing once is spread over many products, which is like one product with unlimited rows.
  return should_pack_plain(tile, /*m=*/std::numeric_limits<int64_t>::max(), shape.k, b_row_stride(shape));
}

template Method choose_method(const TileKernels<float>&, const Gemm&);
template Method choose_method(const TileKernels<double>&, const Gemm&);
template bool packing_pays<float>(const Gemm&, bool);
template bool packing_pays<double>(const Gemm&, bool);

}  // namespace tapeflow::kernels
