#include "kernels/movement/indexed.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "kernels/movement/byte_runs.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

bool is_skipped(int64_t out_of_range_index, Skip skip) {
  return skip == Skip::all || (skip == Skip::negative && out_of_range_index < 0);
}

// Calls `write(table_row, picked_row)` for each pick in order, with rows numbered through all batches. Each thread
// looks at all the picks of its tables but writes only its own range of rows, so the result does not depend on the
// number of threads.
template <class Write>
void for_each_write(const Picks& picks, const int64_t* rows, const Write& write) {
  const int64_t tables = picks.batches * picks.outer;
  const int64_t all_rows = tables * picks.table_rows;
  if (all_rows == 0 || picks.width == 0) return;

  const int parts = threads_for(tables * picks.picked_rows, picks.width);
  parallel_parts(parts, [&](int part) {
    const int64_t begin = start_of_part(all_rows, part, parts);
    const int64_t end = start_of_part(all_rows, part + 1, parts);
    for (int64_t table = begin / picks.table_rows; table * picks.table_rows < end; ++table) {
      const int64_t batch = table / picks.outer;
      const int64_t* batch_rows = rows + batch * picks.picked_rows;
      for (int64_t pick = 0; pick < picks.picked_rows; ++pick) {
        if (batch_rows[pick] == kNoRow) continue;
        const int64_t row = table * picks.table_rows + batch_rows[pick];
        if (row >= begin && row < end) write(row, table * picks.picked_rows + pick);
      }
    }
  });
}

template <class T>
T plus(T a, T b) {
  if constexpr (std::is_same_v<T, bool>) {
    return a || b;
  } else if constexpr (std::is_integral_v<T>) {
    using Unsigned = std::make_unsigned_t<T>;  // Unsigned arithmetic wraps around.
    return static_cast<T>(static_cast<Unsigned>(a) + static_cast<Unsigned>(b));
  } else {
    return a + b;
  }
}

template <class T>
void add_row(const T* __restrict from, T* __restrict to, int64_t width) {
  for (int64_t i = 0; i < width; ++i) to[i] = plus(to[i], from[i]);
}

// Fibonacci hashing: the high bits of the result are well mixed. 0 and -0 hash alike.
template <class T>
uint64_t hash_of(T value) {
  uint64_t bits = 0;
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= sizeof(bits), "this type needs a hash of its own");
  if (value != T{0}) std::memcpy(&bits, &value, sizeof(T));
  constexpr uint64_t kGoldenRatio = 0x9E37'79B9'7F4A'7C15;
  return (bits ^ (bits >> 32)) * kGoldenRatio;
}

}  // namespace

void refuse_index(int64_t index, int64_t position, int64_t extent) {
  throw std::domain_error("the index " + std::to_string(index) + ", element " + std::to_string(position) +
                          " of the indices, is not in [0, " + std::to_string(extent) + ")");
}

template <class Index>
void find_rows(const Index* tuples, int64_t count, std::span<const int64_t> extents, Skip skip, int64_t* rows) {
  int64_t position = 0;
  for (int64_t tuple = 0; tuple < count; ++tuple) {
    int64_t row = 0;
    for (const int64_t extent : extents) {
      const int64_t index = tuples[position];
      const bool inside = index >= 0 && index < extent;
      if (!inside && !is_skipped(index, skip)) refuse_index(index, position, extent);
      row = inside && row != kNoRow ? row * extent + index : kNoRow;
      ++position;
    }
    rows[tuple] = row;
  }
}

void gather_rows(const Picks& picks, const int64_t* rows, const void* table, void* picked) {
  const int64_t row_bytes = picks.width * picks.item_bytes;
  const int64_t count = picks.picked_rows;
  parallel_for(picks.batches * picks.outer * count, copy_cost(row_bytes), [&](int64_t begin, int64_t end) {
    while (begin < end) {  // Each round takes the picks of one table.
      const int64_t table_number = begin / count;
      const int64_t first_pick = begin % count;
      const int64_t length = std::min(end - begin, count - first_pick);
      const int64_t batch = table_number / picks.outer;
      const int64_t* wanted = rows + batch * count + first_pick;
      const auto* from = static_cast<const std::byte*>(table) + table_number * picks.table_rows * row_bytes;
      auto* to = static_cast<std::byte*>(picked) + begin * row_bytes;
      with_copier(row_bytes, [=](auto copy) {
        for (int64_t i = 0; i < length; ++i) {
          if (wanted[i] == kNoRow) {
            std::memset(to + i * row_bytes, 0, row_bytes);
          } else {
            copy(to + i * row_bytes, from + wanted[i] * row_bytes);
          }
        }
      });
      begin += length;
    }
  });
}

void put_rows(const Picks& picks, const int64_t* rows, const void* picked, void* table) {
  const int64_t row_bytes = picks.width * picks.item_bytes;
  for_each_write(picks, rows, [=](int64_t row, int64_t pick) {
    std::memcpy(static_cast<std::byte*>(table) + row * row_bytes,
                static_cast<const std::byte*>(picked) + pick * row_bytes, row_bytes);
  });
}

template <class T>
void add_rows(const Picks& picks, const int64_t* rows, const T* picked, T* table) {
  for_each_write(picks, rows, [=, width = picks.width](int64_t row, int64_t pick) {
    add_row(picked + pick * width, table + row * width, width);
  });
}

template <class T>
int64_t find_distinct(const T* values, int64_t count, T* distinct, int64_t* numbers) {
  // A hash table with linear probing, at most half full. A slot holds a position in `distinct`.
  constexpr int64_t kEmpty = -1;
  const int bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(count))) + 1;
  const int64_t slot_count = int64_t{1} << bits;
  const Scratch<int64_t> slots(slot_count);
  std::fill_n(slots.data(), slot_count, kEmpty);

  int64_t found = 0;
  for (int64_t i = 0; i < count; ++i) {
    const T value = values[i];
    auto slot = static_cast<int64_t>(hash_of(value) >> (64 - bits));
    while (slots[slot] != kEmpty && distinct[slots[slot]] != value) slot = (slot + 1) & (slot_count - 1);
    if (slots[slot] != kEmpty) {
      numbers[i] = slots[slot];
      continue;
    }

    numbers[i] = found;
    distinct[found] = value;
    // NaNs stay out of the table. They never match, so they would form one long chain of probes.
    const bool is_nan = distinct[found] != value;
    if (!is_nan) slots[slot] = found;
    ++found;
  }
  return found;
}

template void find_rows(const int32_t*, int64_t, std::span<const int64_t>, Skip, int64_t*);
template void find_rows(const int64_t*, int64_t, std::span<const int64_t>, Skip, int64_t*);
template void find_rows(const uint8_t*, int64_t, std::span<const int64_t>, Skip, int64_t*);

template void add_rows(const Picks&, const int64_t*, const float*, float*);
template void add_rows(const Picks&, const int64_t*, const double*, double*);
template void add_rows(const Picks&, const int64_t*, const int32_t*, int32_t*);
template void add_rows(const Picks&, const int64_t*, const int64_t*, int64_t*);
template void add_rows(const Picks&, const int64_t*, const uint8_t*, uint8_t*);
template void add_rows(const Picks&, const int64_t*, const bool*, bool*);

template int64_t find_distinct(const float*, int64_t, float*, int64_t*);
template int64_t find_distinct(const double*, int64_t, double*, int64_t*);
template int64_t find_distinct(const int32_t*, int64_t, int32_t*, int64_t*);
template int64_t find_distinct(const int64_t*, int64_t, int64_t*, int64_t*);
template int64_t find_distinct(const uint8_t*, int64_t, uint8_t*, int64_t*);
template int64_t find_distinct(const bool*, int64_t, bool*, int64_t*);

}  // namespace tapeflow::kernels
