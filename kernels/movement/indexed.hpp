// Gathering and scattering rows by index, and numbering the distinct values of an array.
#pragma once

#include <cstdint>
#include <span>

namespace tapeflow::kernels {

/// The row number of a skipped index. Gathering it gives zeros, and scattering to it does nothing.
inline constexpr int64_t kNoRow = -1;

/// Which out-of-range indices are skipped, rather than being an error.
enum class Skip : uint8_t { none, negative, all };

/// Throws std::domain_error for an index that is out of range. `position` is its place among the indices.
[[noreturn, gnu::cold]] void refuse_index(int64_t index, int64_t position, int64_t extent);

/// Flattens `count` index tuples into row numbers of a row-major array with `extents`, or kNoRow if an index is
/// skipped. Throws std::domain_error for any other index that is out of range. For int32_t, int64_t and uint8_t.
template <class Index>
void find_rows(const Index* tuples, int64_t count, std::span<const int64_t> extents, Skip skip, int64_t* rows);

/// The shapes of a gather or a scatter: the table is [batches, outer, table_rows, width], and the rows picked from it
/// are [batches, outer, picked_rows, width]. The row numbers are [batches, picked_rows], and apply all along `outer`.
struct Picks {
  int64_t batches = 1;
  int64_t outer = 1;
  int64_t table_rows;
  int64_t picked_rows;
  int64_t width;
  int64_t item_bytes;

  int64_t table_size() const { return batches * outer * table_rows * width; }
};

/// Copies the numbered rows of the table to `picked`.
void gather_rows(const Picks& picks, const int64_t* rows, const void* table, void* picked);

/// Overwrites the numbered rows of the table. If a row number repeats, the last one wins.
void put_rows(const Picks& picks, const int64_t* rows, const void* picked, void* table);

/// Adds to the numbered rows of the table, in order, for any element type. Integers wrap around, and bools are or-ed.
template <class T>
void add_rows(const Picks& picks, const int64_t* rows, const T* picked, T* table);

/// Writes the distinct values to `distinct` in order of first appearance, and returns how many there are; `distinct`
/// needs room for only that many. `numbers[i]` receives the position of `values[i]` among them. Values compare by `==`,
/// so every NaN is distinct, and -0 equals 0.
template <class T>
int64_t find_distinct(const T* values, int64_t count, T* distinct, int64_t* numbers);

}  // namespace tapeflow::kernels
