#include "kernels/movement/strided_copy.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "kernels/movement/byte_runs.hpp"
#include "kernels/movement/interleave.hpp"
#include "kernels/runtime/parallel.hpp"

namespace tapeflow::kernels {
namespace {

constexpr int64_t kCacheLine = 64;

// An axis of a copy. Its two strides are in bytes.
using Axis = StridedAxis<2>;
constexpr int kFrom = 0;
constexpr int kTo = 1;

Axis make_axis(int64_t size, int64_t from_stride, int64_t to_stride) {
  return {.size = size, .strides = {from_stride, to_stride}};
}

Axis with_size(Axis axis, int64_t size) { return make_axis(size, axis.strides[kFrom], axis.strides[kTo]); }

// Copies a matrix of runs, row by row.
void copy_block(const std::byte* from, std::byte* to, Axis rows, Axis columns, int64_t run_bytes) {
  with_copier(run_bytes, [=](auto copy) {
    for (int64_t row = 0; row < rows.size; ++row) {
      const std::byte* row_from = from + row * rows.strides[kFrom];
      std::byte* row_to = to + row * rows.strides[kTo];
      for (int64_t column = 0; column < columns.size; ++column) {
        copy(row_to + column * columns.strides[kTo], row_from + column * columns.strides[kFrom]);
      }
    }
  });
}

// Copies the runs along one axis.
void copy_runs(const std::byte* from, std::byte* to, Axis runs, int64_t run_bytes) {
  if (runs.size == 1) {
    copy_bytes(from, to, run_bytes);
  } else {
    constexpr Axis kOneRow = {.size = 1, .strides = {}};
    copy_block(from, to, kOneRow, runs, run_bytes);
  }
}

constexpr int64_t kSquareSide = 4;
constexpr int64_t kSquareItemBytes = sizeof(uint32_t);

// Transposes a square of 4 by 4 items of four bytes in registers.
void transpose_square(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride) {
  using Row = uint32_t __attribute__((vector_size(kSquareSide * kSquareItemBytes)));
  Row in[kSquareSide];
  for (int i = 0; i < kSquareSide; ++i) std::memcpy(&in[i], from + i * from_stride, sizeof(Row));

  const Row upper_left = __builtin_shufflevector(in[0], in[1], 0, 4, 1, 5);
  const Row upper_right = __builtin_shufflevector(in[0], in[1], 2, 6, 3, 7);
  const Row lower_left = __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5);
  const Row lower_right = __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7);
  const Row out[] = {__builtin_shufflevector(upper_left, lower_left, 0, 1, 4, 5),
                     __builtin_shufflevector(upper_left, lower_left, 2, 3, 6, 7),
                     __builtin_shufflevector(upper_right, lower_right, 0, 1, 4, 5),
                     __builtin_shufflevector(upper_right, lower_right, 2, 3, 6, 7)};

  for (int i = 0; i < kSquareSide; ++i) std::memcpy(to + i * to_stride, &out[i], sizeof(Row));
}

constexpr int64_t kWordBytes = sizeof(uint64_t);

// Copies two columns of `rows` items of eight bytes, each contiguous, so that they lie side by side in rows that are
// `to_stride` bytes apart. Taking two rows at a time halves the loads and the stores.
void interleave_words(const std::byte* left, const std::byte* right, int64_t rows, std::byte* to, int64_t to_stride) {
  using Pair = uint64_t __attribute__((vector_size(2 * kWordBytes)));
  int64_t row = 0;
  for (; row + 2 <= rows; row += 2) {
    Pair from_left;
    Pair from_right;
    std::memcpy(&from_left, left + row * kWordBytes, sizeof(Pair));
    std::memcpy(&from_right, right + row * kWordBytes, sizeof(Pair));
    const Pair first = __builtin_shufflevector(from_left, from_right, 0, 2);
    const Pair second = __builtin_shufflevector(from_left, from_right, 1, 3);
    std::memcpy(to + row * to_stride, &first, sizeof(Pair));
    std::memcpy(to + (row + 1) * to_stride, &second, sizeof(Pair));
  }
  if (row == rows) return;
  std::memcpy(to + row * to_stride, left + row * kWordBytes, kWordBytes);
  std::memcpy(to + row * to_stride + kWordBytes, right + row * kWordBytes, kWordBytes);
}

// Transposes a tile of at least two columns of items of eight bytes. An odd last column is copied with the one before.
void transpose_words(const std::byte* from, std::byte* to, Axis rows, Axis columns) {
  for (int64_t next_column = 0; next_column < columns.size; next_column += 2) {
    const int64_t column = std::min(next_column, columns.size - 2);
    const std::byte* left = from + column * columns.strides[kFrom];
    interleave_words(left, left + columns.strides[kFrom], rows.size, to + column * kWordBytes, rows.strides[kTo]);
  }
}

// Transposes a tile that fits in the L1 cache.
void transpose_tile(const std::byte* from, std::byte* to, Axis rows, Axis columns, int64_t run_bytes) {
  if (run_bytes == kWordBytes && columns.size >= 2 && rows.size >= kSquareSide) {
    transpose_words(from, to, rows, columns);
    return;
  }
  if (run_bytes != kSquareItemBytes || rows.size < kSquareSide || columns.size < kSquareSide) {
    if (columns.size < rows.size) std::swap(rows, columns);  // The inner loop should be the long one.
    copy_block(from, to, rows, columns, run_bytes);
    return;
  }

  // If an extent is not a multiple of kSquareSide, the last square is moved back to overlap the one before it.
  for (int64_t next_row = 0; next_row < rows.size; next_row += kSquareSide) {
    const int64_t row = std::min(next_row, rows.size - kSquareSide);
    for (int64_t next_column = 0; next_column < columns.size; next_column += kSquareSide) {
      const int64_t column = std::min(next_column, columns.size - kSquareSide);
      const std::byte* square_from = from + column * columns.strides[kFrom] + row * kSquareItemBytes;
      std::byte* square_to = to + row * rows.strides[kTo] + column * kSquareItemBytes;
      transpose_square(square_from, columns.strides[kFrom], square_to, rows.strides[kTo]);
    }
  }
}

// Like `copy_block`, for a source that is contiguous along `rows` and a destination that is contiguous along `columns`.
// It goes tile by tile, so that each cache line is fetched only once.
void transpose_block(const std::byte* from, std::byte* to, Axis rows, Axis columns, int64_t run_bytes) {
  constexpr int64_t kTileSide = 32;
  for (int64_t row = 0; row < rows.size; row += kTileSide) {
    const Axis tile_rows = with_size(rows, std::min(kTileSide, rows.size - row));
    for (int64_t column = 0; column < columns.size; column += kTileSide) {
      const Axis tile_columns = with_size(columns, std::min(kTileSide, columns.size - column));
      const std::byte* tile_from = from + row * rows.strides[kFrom] + column * columns.strides[kFrom];
      std::byte* tile_to = to + row * rows.strides[kTo] + column * columns.strides[kTo];
      transpose_tile(tile_from, tile_to, tile_rows, tile_columns, run_bytes);
    }
  }
}

// Whether a block is the transpose of a few long rows of four-byte items, with a contiguous destination.
bool suits_interleave(const Axis& rows, const Axis& columns, int64_t run_bytes) {
  return run_bytes == kSquareItemBytes && rows.strides[kFrom] == run_bytes && columns.strides[kTo] == run_bytes &&
         rows.strides[kTo] == columns.size * run_bytes && columns.size >= 2 && columns.size <= kMostInterleavedRows &&
         rows.size >= kLeastInterleavedLength;
}

void interleave_blocks(const std::byte* from, std::byte* to, Axis blocks, Axis rows, Axis columns) {
  interleave({.matrices = blocks.size,
              .rows = columns.size,
              .length = rows.size,
              .row_stride = columns.strides[kFrom] / kSquareItemBytes,
              .from_stride = blocks.strides[kFrom] / kSquareItemBytes,
              .to_stride = blocks.strides[kTo] / kSquareItemBytes},
             from, to);
}

// Some consecutive rows of one piece of a concatenation. All but `piece` and `rows` are in bytes.
struct PieceRows {
  size_t piece;
  int64_t rows;
  int64_t piece_offset;
  int64_t piece_width;
  int64_t whole_offset;
  int64_t whole_width;
};

// Covers all the pieces with calls of `move(PieceRows)`. It finishes a few rows of every piece before going on to the
// next rows, so that those rows of the concatenated matrix stay in cache even if the pieces are narrow.
template <class Move>
void for_each_piece(int64_t rows, std::span<const int64_t> widths, const Move& move) {
  constexpr int64_t kChunkBytes = 16'384;
  constexpr int64_t kLeastChunkRows = 16;
  const int64_t whole_width = std::accumulate(widths.begin(), widths.end(), int64_t{0});
  const int64_t chunk_rows = std::max(kLeastChunkRows, kChunkBytes / std::max<int64_t>(whole_width, 1));

  parallel_for(rows, copy_cost(whole_width), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; row += chunk_rows) {
      int64_t whole_offset = row * whole_width;
      for (size_t piece = 0; piece < widths.size(); ++piece) {
        const int64_t width = widths[piece];
        if (width == 0) continue;
        move(PieceRows{.piece = piece,
                       .rows = std::min(chunk_rows, end - row),
                       .piece_offset = row * width,
                       .piece_width = width,
                       .whole_offset = whole_offset,
                       .whole_width = whole_width});
        whole_offset += width;
      }
    }
  });
}

// A word that is filled with copies of an item whose size divides the word's.
uint64_t repeated_in_word(const void* item, int64_t item_bytes) {
  uint64_t word = 0;
  auto* word_bytes = reinterpret_cast<std::byte*>(&word);
  for (int64_t at = 0; at < kWordBytes; at += item_bytes) std::memcpy(word_bytes + at, item, item_bytes);
  return word;
}

void fill_with_word(uint64_t word, int64_t bytes, std::byte* to) {
  if (word == 0) {
    std::memset(to, 0, bytes);
    return;
  }
  for (int64_t at = 0; at + kWordBytes <= bytes; at += kWordBytes) std::memcpy(to + at, &word, kWordBytes);
  const uint64_t last_word = word;  // A copy, so that `word` need not live in memory.
  const int64_t bytes_left = bytes % kWordBytes;
  std::memcpy(to + bytes - bytes_left, &last_word, bytes_left);
}

}  // namespace

StridedCopy::StridedCopy(const StridedLayout& from, const StridedLayout& to, int64_t item_bytes)
    : run_bytes_(item_bytes), from_offset_(from.offset * item_bytes), to_offset_(to.offset * item_bytes) {
  for (int axis = from.rank - 1; axis >= 0; --axis) {
    const int64_t from_stride = from.axes[axis].stride * item_bytes;
    const int64_t to_stride = to.axes[axis].stride * item_bytes;
    add_outer_axis(make_axis(from.axes[axis].size, from_stride, to_stride));
  }

  // In a transpose of short runs, the axis along which the source is contiguous becomes the rows of the block.
  if (run_bytes_ < kCacheLine) {
    Axis* const axes = loops_.axes;
    for (int axis = 2; axis < loops_.rank; ++axis) {
      if (axes[axis].strides[kFrom] == run_bytes_) std::rotate(axes + 1, axes + axis, axes + axis + 1);
    }
  }
  loops_.pad_to_rank(2);
}

void StridedCopy::add_outer_axis(const Axis& axis) {
  const bool lengthens_run =
      loops_.rank == 0 && axis.size > 0 && axis.strides[kFrom] == run_bytes_ && axis.strides[kTo] == run_bytes_;
  if (lengthens_run) {
    run_bytes_ *= axis.size;
  } else {
    runs_ *= axis.size;
    loops_.add_outer(axis);
  }
}

// Copies rows [begin, end), which are numbered through all the blocks.
void StridedCopy::copy_rows(const std::byte* from, std::byte* to, int64_t begin, int64_t end) const {
  const Axis& columns = loops_.axes[0];
  const Axis& block_rows = loops_.axes[1];
  const bool transposes =
      run_bytes_ < kCacheLine && block_rows.strides[kFrom] == run_bytes_ && columns.strides[kTo] == run_bytes_;
  const auto move_block = transposes ? transpose_block : copy_block;

  while (begin < end) {
    const auto offsets = loops_.offsets_at(begin, /*first_axis=*/1);
    const int64_t rows_left_in_block = block_rows.size - begin % block_rows.size;
    const Axis rows = with_size(block_rows, std::min(end - begin, rows_left_in_block));
    Axis blocks = make_axis(1, 0, 0);
    if (suits_interleave(rows, columns, run_bytes_)) {
      if (loops_.rank > 2 && rows.size == block_rows.size) {  // Whole blocks go in one call, since each may be small.
        const Axis& outer = loops_.axes[2];
        blocks = with_size(outer, std::min((end - begin) / rows.size, outer.size - begin / rows.size % outer.size));
      }
      interleave_blocks(from + offsets[kFrom], to + offsets[kTo], blocks, rows, columns);
    } else {
      move_block(from + offsets[kFrom], to + offsets[kTo], rows, columns, run_bytes_);
    }
    begin += blocks.size * rows.size;
  }
}

void StridedCopy::operator()(const void* from, void* to) const {
  if (runs_ == 0) return;
  const std::byte* first_from = static_cast<const std::byte*>(from) + from_offset_;
  std::byte* first_to = static_cast<std::byte*>(to) + to_offset_;
  const Axis& columns = loops_.axes[0];

  // Threads share out the rows or, if there is only one, its columns.
  if (runs_ == columns.size) {
    parallel_for(runs_, copy_cost(run_bytes_), [&](int64_t begin, int64_t end) {
      copy_runs(first_from + begin * columns.strides[kFrom], first_to + begin * columns.strides[kTo],
                with_size(columns, end - begin), run_bytes_);
    });
  } else {
    const int64_t rows = runs_ / columns.size;
    const int64_t row_cost = columns.size * copy_cost(run_bytes_);
    parallel_for(rows, row_cost, [&](int64_t begin, int64_t end) { copy_rows(first_from, first_to, begin, end); });
  }
}

void join_columns(int64_t rows, std::span<const int64_t> widths, const std::byte* const* pieces, std::byte* whole) {
  // Single columns of eight bytes, as in a stack along the last axis, are copied in pairs.
  const bool takes_pairs = std::ranges::all_of(widths, [](int64_t width) { return width == kWordBytes; });
  const size_t paired_pieces = takes_pairs ? widths.size() / 2 * 2 : 0;
  for_each_piece(rows, widths, [&](const PieceRows& part) {
    if (part.piece < paired_pieces) {
      if (part.piece % 2 == 1) return;
      interleave_words(pieces[part.piece] + part.piece_offset, pieces[part.piece + 1] + part.piece_offset, part.rows,
                       whole + part.whole_offset, part.whole_width);
      return;
    }
    const Axis runs = make_axis(part.rows, part.piece_width, part.whole_width);
    copy_runs(pieces[part.piece] + part.piece_offset, whole + part.whole_offset, runs, part.piece_width);
  });
}

void split_columns(int64_t rows, std::span<const int64_t> widths, const std::byte* whole, std::byte* const* pieces) {
  for_each_piece(rows, widths, [&](const PieceRows& part) {
    const Axis runs = make_axis(part.rows, part.whole_width, part.piece_width);
    copy_runs(whole + part.whole_offset, pieces[part.piece] + part.piece_offset, runs, part.piece_width);
  });
}

void copy_band(const Band& band, const std::byte* from, std::byte* to) {
  const int64_t row_bytes = band.columns * band.item_bytes;
  parallel_for(band.matrices * band.rows, copy_cost(row_bytes), [&](int64_t begin, int64_t end) {
    std::memset(to + begin * row_bytes, 0, (end - begin) * row_bytes);
    for (int64_t row = begin; row < end; ++row) {
      const int64_t diagonal_column = row % band.rows;
      const int64_t first_column = std::clamp<int64_t>(diagonal_column - band.below, 0, band.columns);
      const int64_t end_column = std::min(diagonal_column + band.above + 1, band.columns);
      const int64_t offset = row * row_bytes + first_column * band.item_bytes;
      std::memcpy(to + offset, from + offset, (end_column - first_column) * band.item_bytes);
    }
  });
}

void copy_bytes(const void* from, void* to, int64_t bytes) {
  if (bytes == 0) return;
  const int64_t lines = (bytes + kCacheLine - 1) / kCacheLine;
  parallel_for(lines, copy_cost(kCacheLine), [&](int64_t begin, int64_t end) {
    const int64_t first_byte = begin * kCacheLine;
    const int64_t end_byte = std::min(end * kCacheLine, bytes);
    std::memcpy(static_cast<std::byte*>(to) + first_byte, static_cast<const std::byte*>(from) + first_byte,
                end_byte - first_byte);
  });
}

void fill_items(const void* item, int64_t item_bytes, int64_t count, void* to) {
  if (count == 0) return;
  auto* items = static_cast<std::byte*>(to);

  const bool divides_word = item_bytes == 1 || item_bytes == 2 || item_bytes == 4 || item_bytes == kWordBytes;
  if (item != nullptr && !divides_word) {
    const Axis repeats = make_axis(count, /*from_stride=*/0, item_bytes);
    copy_runs(static_cast<const std::byte*>(item), items, repeats, item_bytes);
    return;
  }

  const uint64_t word = item == nullptr ? 0 : repeated_in_word(item, item_bytes);
  parallel_for(count, /*cost=*/1, [=](int64_t begin, int64_t end) {
    fill_with_word(word, (end - begin) * item_bytes, items + begin * item_bytes);
  });
}

}  // namespace tapeflow::kernels
