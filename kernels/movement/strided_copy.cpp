#include "kernels/movement/strided_copy.hpp"

#include <algorithm>
#include <numeric>

#include "kernels/movement/byte_runs.hpp"
#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {
namespace {

using Axis = StridedCopy::Axis;

void copy_block(const std::byte* from, std::byte* to, Axis rows, Axis columns, int64_t run_bytes) {
  with_copier(run_bytes, [=](auto copy) {
    for (int64_t row = 0; row < rows.size; ++row) {
      const std::byte* row_from = from + row * rows.from_stride;
      std::byte* row_to = to + row * rows.to_stride;
      for (int64_t column = 0; column < columns.size; ++column) {
        copy(row_to + column * columns.to_stride, row_from + column * columns.from_stride);
      }
    }
  });
}

/// Transposes 4 by 4 items of four bytes in registers.
void transpose_square(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride) {
  using Four = uint32_t __attribute__((vector_size(16)));
  Four in[4];
  for (int i = 0; i < 4; ++i) std::memcpy(&in[i], from + i * from_stride, sizeof(Four));
  const Four upper_left = __builtin_shufflevector(in[0], in[1], 0, 4, 1, 5);
  const Four upper_right = __builtin_shufflevector(in[0], in[1], 2, 6, 3, 7);
  const Four lower_left = __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5);
  const Four lower_right = __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7);
  const Four out[] = {__builtin_shufflevector(upper_left, lower_left, 0, 1, 4, 5),
                      __builtin_shufflevector(upper_left, lower_left, 2, 3, 6, 7),
                      __builtin_shufflevector(upper_right, lower_right, 0, 1, 4, 5),
                      __builtin_shufflevector(upper_right, lower_right, 2, 3, 6, 7)};
  for (int i = 0; i < 4; ++i) std::memcpy(to + i * to_stride, &out[i], sizeof(Four));
}

Axis with_size(Axis axis, int64_t size) { return {size, axis.from_stride, axis.to_stride}; }

void transpose_tile(const std::byte* from, std::byte* to, Axis rows, Axis columns, int64_t run_bytes) {
  if (run_bytes != 4 || rows.size < 4 || columns.size < 4) {
    if (columns.size < rows.size) std::swap(rows, columns);  // The inner loop should be the long one.
    return copy_block(from, to, rows, columns, run_bytes);
  }
  // The last square of each direction overlaps the one before it.
  for (int64_t next_row = 0; next_row < rows.size; next_row += 4) {
    const int64_t row = std::min(next_row, rows.size - 4);
    for (int64_t next_column = 0; next_column < columns.size; next_column += 4) {
      const int64_t column = std::min(next_column, columns.size - 4);
      transpose_square(from + column * columns.from_stride + row * 4, columns.from_stride,
                       to + row * rows.to_stride + column * 4, rows.to_stride);
    }
  }
}

/// For a source that is contiguous down the rows: goes tile by tile, so that each cache line is fetched once.
void transpose_block(const std::byte* from, std::byte* to, Axis rows, Axis columns, int64_t run_bytes) {
  constexpr int64_t kSide = 32;
  for (int64_t row = 0; row < rows.size; row += kSide) {
    for (int64_t column = 0; column < columns.size; column += kSide) {
      transpose_tile(from + row * rows.from_stride + column * columns.from_stride,
                     to + row * rows.to_stride + column * columns.to_stride,
                     with_size(rows, std::min(kSide, rows.size - row)),
                     with_size(columns, std::min(kSide, columns.size - column)), run_bytes);
    }
  }
}

constexpr int64_t kCacheLine = 64;

/// Calls `move(piece, offset in the piece, offset in the whole, rows, bytes in a row of the whole)` for all pieces, a
/// band of rows at a time, so that narrow pieces meet the whole in the cache.
template <class Move>
void for_each_band(int64_t rows, std::span<const int64_t> widths, const Move& move) {
  constexpr int64_t kBandBytes = 16'384;
  const int64_t row_bytes = std::accumulate(widths.begin(), widths.end(), int64_t{0});
  const int64_t band = std::max<int64_t>(16, kBandBytes / std::max<int64_t>(row_bytes, 1));
  parallel_for(rows, copy_cost(row_bytes), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; row += band) {
      int64_t offset = row * row_bytes;
      for (size_t piece = 0; piece < widths.size(); offset += widths[piece++]) {
        if (widths[piece] > 0) move(piece, row * widths[piece], offset, std::min(band, end - row), row_bytes);
      }
    }
  });
}

void copy_runs(const std::byte* from, std::byte* to, Axis runs, int64_t run_bytes) {
  if (runs.size == 1) return copy_bytes(from, to, run_bytes);
  copy_block(from, to, {1, 0, 0}, runs, run_bytes);
}

}  // namespace

StridedLayout::StridedLayout(std::span<const int64_t> dims) : rank(static_cast<int>(dims.size())) {
  int64_t stride = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    axes[axis] = {dims[axis], stride};
    stride *= dims[axis];
  }
}

void StridedLayout::select(int axis, int64_t start, int64_t size, int64_t step) {
  if (size > 0) offset += start * axes[axis].stride;
  axes[axis] = {size, size > 1 ? axes[axis].stride * step : 0};
}

StridedLayout StridedLayout::packed() const {
  int64_t dims[kMaxRank];
  for (int axis = 0; axis < rank; ++axis) dims[axis] = axes[axis].size;
  return StridedLayout(std::span<const int64_t>(dims, rank));
}

bool StridedLayout::is_packed() const {
  const StridedLayout contiguous = packed();
  const auto alike = [](const Axis& a, const Axis& b) { return a.size == 1 || a.stride == b.stride; };
  return offset == 0 && std::equal(axes, axes + rank, contiguous.axes, alike);
}

int64_t StridedLayout::size() const {
  return std::accumulate(axes, axes + rank, int64_t{1}, [](int64_t items, Axis axis) { return items * axis.size; });
}

StridedCopy::StridedCopy(const StridedLayout& from, const StridedLayout& to, int64_t item_bytes)
    : run_bytes_(item_bytes), from_offset_(from.offset * item_bytes), to_offset_(to.offset * item_bytes) {
  for (int axis = from.rank - 1; axis >= 0; --axis) {
    add_outer_axis({from.axes[axis].size, from.axes[axis].stride * item_bytes, to.axes[axis].stride * item_bytes});
  }
  // In a transpose, the axis along which the source is contiguous becomes the block's rows.
  for (int axis = 2; axis < rank_ && run_bytes_ < kCacheLine; ++axis) {
    if (axes_[axis].from_stride == run_bytes_) std::rotate(axes_ + 1, axes_ + axis, axes_ + axis + 1);
  }
  while (rank_ < 2) axes_[rank_++] = {1, 0, 0};
}

void StridedCopy::add_outer_axis(const Axis& axis) {
  if (axis.size == 1) return;
  if (rank_ == 0 && axis.size > 0 && axis.from_stride == run_bytes_ && axis.to_stride == run_bytes_) {
    run_bytes_ *= axis.size;
    return;
  }
  runs_ *= axis.size;
  if (rank_ > 0) {
    Axis& inner = axes_[rank_ - 1];
    if (axis.from_stride == inner.from_stride * inner.size && axis.to_stride == inner.to_stride * inner.size) {
      inner.size *= axis.size;
      return;
    }
  }
  axes_[rank_++] = axis;
}

void StridedCopy::copy_rows(const std::byte* from, std::byte* to, int64_t begin, int64_t end) const {
  const Axis& columns = axes_[0];
  const bool transposes =
      run_bytes_ < kCacheLine && axes_[1].from_stride == run_bytes_ && columns.to_stride == run_bytes_;
  while (begin < end) {
    const std::byte* block_from = from;
    std::byte* block_to = to;
    int64_t rest = begin;
    for (int axis = 1; axis < rank_; rest /= axes_[axis++].size) {
      block_from += rest % axes_[axis].size * axes_[axis].from_stride;
      block_to += rest % axes_[axis].size * axes_[axis].to_stride;
    }
    const Axis rows = with_size(axes_[1], std::min(end - begin, axes_[1].size - begin % axes_[1].size));
    (transposes ? transpose_block : copy_block)(block_from, block_to, rows, columns, run_bytes_);
    begin += rows.size;
  }
}

void StridedCopy::operator()(const void* from, void* to) const {
  if (runs_ == 0) return;
  const std::byte* first_from = static_cast<const std::byte*>(from) + from_offset_;
  std::byte* first_to = static_cast<std::byte*>(to) + to_offset_;
  const Axis& columns = axes_[0];
  if (runs_ == columns.size) {
    return parallel_for(runs_, copy_cost(run_bytes_), [&](int64_t begin, int64_t end) {
      copy_runs(first_from + begin * columns.from_stride, first_to + begin * columns.to_stride,
                with_size(columns, end - begin), run_bytes_);
    });
  }
  parallel_for(runs_ / columns.size, columns.size * copy_cost(run_bytes_),
               [&](int64_t begin, int64_t end) { copy_rows(first_from, first_to, begin, end); });
}

void join_columns(int64_t rows, std::span<const int64_t> widths, const std::byte* const* pieces, std::byte* whole) {
  for_each_band(rows, widths, [&](size_t piece, int64_t in_piece, int64_t in_whole, int64_t count, int64_t row_bytes) {
    copy_runs(pieces[piece] + in_piece, whole + in_whole, {count, widths[piece], row_bytes}, widths[piece]);
  });
}

void split_columns(int64_t rows, std::span<const int64_t> widths, const std::byte* whole, std::byte* const* pieces) {
  for_each_band(rows, widths, [&](size_t piece, int64_t in_piece, int64_t in_whole, int64_t count, int64_t row_bytes) {
    copy_runs(whole + in_whole, pieces[piece] + in_piece, {count, row_bytes, widths[piece]}, widths[piece]);
  });
}

void copy_band(const Band& band, const std::byte* from, std::byte* to) {
  const int64_t row_bytes = band.columns * band.item_bytes;
  parallel_for(band.matrices * band.rows, copy_cost(row_bytes), [&](int64_t begin, int64_t end) {
    std::memset(to + begin * row_bytes, 0, (end - begin) * row_bytes);
    for (int64_t row = begin; row < end; ++row) {
      const int64_t first = std::clamp<int64_t>(row % band.rows - band.below, 0, band.columns);
      const int64_t last = std::min(row % band.rows + band.above + 1, band.columns);
      const int64_t offset = row * row_bytes + first * band.item_bytes;
      std::memcpy(to + offset, from + offset, (last - first) * band.item_bytes);
    }
  });
}

void copy_bytes(const void* from, void* to, int64_t bytes) {
  if (bytes == 0) return;
  const int64_t lines = (bytes + kCacheLine - 1) / kCacheLine;
  parallel_for(lines, copy_cost(kCacheLine), [&](int64_t begin, int64_t end) {
    const int64_t first = begin * kCacheLine;
    std::memcpy(static_cast<std::byte*>(to) + first, static_cast<const std::byte*>(from) + first,
                std::min(end * kCacheLine, bytes) - first);
  });
}

void fill_items(const void* item, int64_t item_bytes, int64_t count, void* to) {
  if (count == 0) return;
  uint64_t pattern = 0;
  auto* pattern_bytes = reinterpret_cast<std::byte*>(&pattern);
  for (int64_t at = 0; item != nullptr && at < 8; at += item_bytes) std::memcpy(pattern_bytes + at, item, item_bytes);
  parallel_for(count, 1, [=](int64_t begin, int64_t end) {
    std::byte* first = static_cast<std::byte*>(to) + begin * item_bytes;
    const int64_t bytes = (end - begin) * item_bytes;
    if (pattern == 0) {
      std::memset(first, 0, bytes);
      return;
    }
    const uint64_t word = pattern;
    for (int64_t at = 0; at + 8 <= bytes; at += 8) std::memcpy(first + at, &word, 8);
    std::memcpy(first + bytes / 8 * 8, &word, bytes % 8);
  });
}

}  // namespace tapeflow::kernels
