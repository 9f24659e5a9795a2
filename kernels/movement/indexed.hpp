// Reading and writing the rows that indices name, and finding such indices.
#pragma once

#include <cstdint>
#include <span>

namespace tapeflow::kernels {

/// Stands for an index that names no row. It reads as zeros, and nothing is written to it.
inline constexpr int64_t kNoRow = -1;

/// Which indices outside their range are allowed, and become kNoRow.
enum class Skip : uint8_t { none, negative, all };

/// Turns `count` tuples, each with a position for every one of `extents`, into row-major row numbers.
/// Throws std::domain_error for one that is out of range. For int32_t, int64_t and uint8_t.
template <class Index>
void find_rows(const Index* tuples, int64_t count, std::span<const int64_t> extents, Skip skip, int64_t* rows);

/// A table of [batches, outer, table_rows, width] items, and its picked rows, [batches, outer, picked_rows, width].
/// Each batch has its own `picked_rows` row numbers.
struct Picks {
  int64_t batches = 1;
  int64_t outer = 1;
  int64_t table_rows;
  int64_t picked_rows;
  int64_t width;
  int64_t item_bytes;

  int64_t table_size() const { return batches * outer * table_rows * width; }
};

void gather_rows(const Picks& picks, const int64_t* rows, const void* table, void* picked);

/// Writes over the table's rows. Of several for one row, the last stays.
void put_rows(const Picks& picks, const int64_t* rows, const void* picked, void* table);

/// Adds to the table's rows, in order, for any element type. Integers wrap around, and bools are or-ed.
template <class T>
void add_rows(const Picks& picks, const int64_t* rows, const T* picked, T* table);

/// Numbers the distinct values in the order in which they appear, and returns how many there are. `distinct` needs room
/// for only that many. Every NaN is distinct, and the two zeros are not.
template <class T>
int64_t find_distinct(const T* values, int64_t count, T* distinct, int64_t* numbers);

}  // namespace tapeflow::kernels
