#include "kernels/convolution/winograd_transforms.hpp"

#include <algorithm>
#include <limits>

#include "kernels/simd/prefetch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution/winograd_transforms.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/partial-inl.hpp"

// The lambdas here are mostly called with constant indices and extents, which fold away only if the lambda is inlined.
#define TAPEFLOW_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

using hn::Add;
using hn::Sub;
constexpr hn::ScalableTag<float> kFloats;
constexpr int64_t kLanes = kLanesOf<hn::ScalableTag<float>>;
using Vector = hn::Vec<hn::ScalableTag<float>>;

// One row or column of a tile. Each entry is a vector of channels.
template <int N>
struct Line {
  Vector at[N];

  // An implicit constructor is not compiled for the SIMD target, so it could not construct NEON's vectors.
  HWY_INLINE Line() {}
  template <class... Rest>
  HWY_INLINE Line(Vector first, Rest... rest) : at{first, rest...} {}
};

HWY_INLINE Vector halve(Vector value) { return hn::Mul(value, hn::Set(kFloats, 0.5F)); }

// The transforms in one dimension. The two outputs of a filter g over four inputs x are
// to_output(from_filter(g) * from_input(x)), with an elementwise product.
HWY_INLINE Line<4> from_input(const Line<4>& x) {
  return {Sub(x.at[0], x.at[2]), Add(x.at[1], x.at[2]), Sub(x.at[2], x.at[1]), Sub(x.at[1], x.at[3])};
}

HWY_INLINE Line<4> from_filter(const Line<3>& g) {
  const Vector ends = Add(g.at[0], g.at[2]);
  return {g.at[0], halve(Add(ends, g.at[1])), halve(Sub(ends, g.at[1])), g.at[2]};
}

HWY_INLINE Line<2> to_output(const Line<4>& m) {
  return {Add(Add(m.at[0], m.at[1]), m.at[2]), Sub(Sub(m.at[1], m.at[2]), m.at[3])};
}

HWY_INLINE Line<4> to_output_transposed(const Line<2>& y) {
  return {y.at[0], Add(y.at[0], y.at[1]), Sub(y.at[0], y.at[1]), hn::Neg(y.at[1])};
}

HWY_INLINE Line<3> from_filter_transposed(const Line<4>& m) {
  const Vector middle = halve(Add(m.at[1], m.at[2]));
  return {Add(m.at[0], middle), halve(Sub(m.at[1], m.at[2])), Add(middle, m.at[3])};
}

// The transform in two dimensions. Reads a square with `load(i, j)`, applies `kTransform` to its rows and then to its
// columns, and writes the result with `store(i, j, value)`.
template <int kIn, int kOut, Line<kOut> (*kTransform)(const Line<kIn>&), class Load, class Store>
HWY_INLINE void transform_square(const Load& load, const Store& store) {
  Line<kOut> rows[kIn];
  Line<kIn> line;
#pragma GCC unroll 4
  for (int i = 0; i < kIn; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kIn; ++j) line.at[j] = load(i, j);
    rows[i] = kTransform(line);
  }

#pragma GCC unroll 4
  for (int j = 0; j < kOut; ++j) {
#pragma GCC unroll 4
    for (int i = 0; i < kIn; ++i) line.at[i] = rows[i].at[j];
    const Line<kOut> column = kTransform(line);
#pragma GCC unroll 4
    for (int i = 0; i < kOut; ++i) store(i, j, column.at[i]);
  }
}

// Calls `body(row, column, lanes)` for each vector of a matrix.
template <class Body>
HWY_INLINE void for_each_vector(int64_t rows, int64_t columns, const Body& body) {
  for (int64_t row = 0; row < rows; ++row) {
    int64_t column = 0;
    for (; column + kLanes <= columns; column += kLanes) body(row, column, kLanes);
    if (column < columns) body(row, column, columns - column);
  }
}

// Calls `body(tile, channel, lanes, height, width)` for each vector of channels in a row of output tiles. The tile's
// rows from `height` on and its columns from `width` on lie outside the image. For whole tiles those two are constants.
template <class Body>
HWY_INLINE void for_each_tile_vector(const TileRow& row, const Body& body) {
  const int64_t whole_tiles = row.height == kOutputTileSide ? row.width / kOutputTileSide : 0;
  for_each_vector(whole_tiles, row.channels, [&](int64_t tile, int64_t c, int64_t lanes) TAPEFLOW_INLINE_LAMBDA {
    body(tile, c, lanes, kOutputTileSide, kOutputTileSide);
  });

  for (int64_t tile = whole_tiles; kOutputTileSide * tile < row.width; ++tile) {
    for (int64_t c = 0; c < row.channels; c += kLanes) {
      body(tile, c, std::min(kLanes, row.channels - c), row.height, row.width - kOutputTileSide * tile);
    }
  }
}

// The 4 by 4 points of one vector, which lie at the same place in each of the planes. It serves `transform_square` as
// either its `load` or its `store`.
class Points {
 public:
  Points(const Planes& planes, int64_t row, int64_t column)
      : first_(planes.data + row * planes.row_stride + column), stride_(planes.plane_stride) {}

  HWY_INLINE Vector operator()(int i, int j) const { return hn::LoadU(kFloats, address(i, j)); }
  HWY_INLINE void operator()(int i, int j, Vector value) const { hn::StoreU(value, kFloats, address(i, j)); }

 private:
  HWY_INLINE float* address(int i, int j) const { return first_ + (kInputTileSide * i + j) * stride_; }

  float* first_;
  int64_t stride_;
};

// The offset of element (`row`, `column`) of a filter's tap (i, j).
HWY_INLINE int64_t tap_offset(const FilterTaps& taps, int i, int j, int64_t row, int64_t column) {
  return ((kFilterSide * i + j) * taps.rows + row) * taps.row_stride + column;
}

// The offset of a channel of pixel (i, j) of an output tile.
HWY_INLINE int64_t pixel_offset(const TileRow& row, int64_t tile, int i, int j, int64_t channel) {
  return (i * row.width + kOutputTileSide * tile + j) * row.channels + channel;
}

// Tests many values through their sum, which is finite only if they all are. If finite values overflow the sum, the
// caller merely falls back on the direct method.
HWY_INLINE bool all_finite(Vector sum) { return hn::AllTrue(kFloats, hn::Eq(Sub(sum, sum), hn::Zero(kFloats))); }

void input(const float* pixels, int64_t row_size, int64_t tiles, int64_t channels, Planes to) {
  for_each_vector(tiles, channels, [&](int64_t tile, int64_t c, int64_t lanes) TAPEFLOW_INLINE_LAMBDA {
    const float* first = pixels + kOutputTileSide * tile * channels + c;
    const auto load = [&](int i, int j) TAPEFLOW_INLINE_LAMBDA {
      return load_first(kFloats, first + i * row_size + j * channels, lanes);
    };
    transform_square<kInputTileSide, kInputTileSide, from_input>(load, Points(to, tile, c));
  });
}

void filter(const float* filter, FilterTaps taps, Planes to) {
  for_each_vector(taps.rows, taps.columns, [&](int64_t row, int64_t column, int64_t lanes) TAPEFLOW_INLINE_LAMBDA {
    const auto load = [&](int i, int j) TAPEFLOW_INLINE_LAMBDA {
      return load_first(kFloats, filter + tap_offset(taps, i, j, row, column), lanes);
    };
    transform_square<kFilterSide, kInputTileSide, from_filter>(load, Points(to, row, column));
  });
}

bool output(Planes from, const Epilogue<float>& epilogue, TileRow row, float* pixels) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const float* const bias = epilogue.bias;
  const float* const addend = epilogue.addend;
  const int64_t addend_stride = epilogue.addend_stride;
  const Vector zero = hn::Zero(kFloats);
  // Max and Min may drop a NaN on some targets. That is harmless, since the result is then reported as not finite.
  const Vector floor = hn::Set(kFloats, epilogue.relu ? 0 : -kInfinity);
  const Vector ceiling = hn::Set(kFloats, epilogue.ceiling.value_or(kInfinity));
  Vector total = zero;

  const auto transform_tile = [&](int64_t tile, int64_t c, int64_t lanes, int64_t height,
                                  int64_t width) TAPEFLOW_INLINE_LAMBDA {
    const Vector shift = bias == nullptr ? zero : load_first(kFloats, bias + c, lanes);
    Vector sum = zero;
    const auto store = [&](int i, int j, Vector value) TAPEFLOW_INLINE_LAMBDA {
      if (i == height || j == width) return;
      value = Add(value, shift);
      if (addend != nullptr) {
        const int64_t pixel = i * row.width + kOutputTileSide * tile + j;
        value = Add(value, load_first(kFloats, addend + pixel * addend_stride + c, lanes));
      }
      sum = Add(sum, value);
      float* const to = pixels + pixel_offset(row, tile, i, j, c);
      prefetch_ahead(to);
      store_first(hn::Min(hn::Max(value, floor), ceiling), kFloats, to, lanes);
    };
    transform_square<kInputTileSide, kOutputTileSide, to_output>(Points(from, tile, c), store);
    total = Add(total, sum);
  };
  for_each_tile_vector(row, transform_tile);
  return all_finite(total);
}

void output_gradient(const float* pixels, TileRow row, Planes to) {
  const auto transform_tile = [&](int64_t tile, int64_t c, int64_t lanes, int64_t height,
                                  int64_t width) TAPEFLOW_INLINE_LAMBDA {
    const auto load = [&](int i, int j) TAPEFLOW_INLINE_LAMBDA {
      if (i == height || j == width) return hn::Zero(kFloats);
      const float* from = pixels + pixel_offset(row, tile, i, j, c);
      prefetch_ahead(from);
      return load_first(kFloats, from, lanes);
    };
    transform_square<kOutputTileSide, kInputTileSide, to_output_transposed>(load, Points(to, tile, c));
  };
  for_each_tile_vector(row, transform_tile);
}

bool filter_gradient(Planes from, FilterTaps taps, float* gradient) {
  Vector total = hn::Zero(kFloats);
  for_each_vector(taps.rows, taps.columns, [&](int64_t row, int64_t column, int64_t lanes) TAPEFLOW_INLINE_LAMBDA {
    Vector sum = hn::Zero(kFloats);
    const auto store = [&](int i, int j, Vector value) TAPEFLOW_INLINE_LAMBDA {
      sum = Add(sum, value);
      store_first(value, kFloats, gradient + tap_offset(taps, i, j, row, column), lanes);
    };
    transform_square<kInputTileSide, kFilterSide, from_filter_transposed>(Points(from, row, column), store);
    total = Add(total, sum);
  });
  return all_finite(total);
}

const WinogradTransforms* transforms() {
  static constexpr WinogradTransforms kTransforms = {
      .input = input,
      .filter = filter,
      .output = output,
      .output_gradient = output_gradient,
      .filter_gradient = filter_gradient,
  };
  return &kTransforms;
}

}  // namespace
}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

HWY_EXPORT(transforms);

const WinogradTransforms& winograd_transforms() { return *HWY_DYNAMIC_DISPATCH(transforms)(); }

}  // namespace tapeflow::kernels
#endif
