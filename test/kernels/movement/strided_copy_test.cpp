// Fills and strided copies of items of any size, including sizes that no dtype has.
#include "kernels/movement/strided_copy.hpp"

#include <numeric>
#include <span>
#include <vector>

#include "test/kernels/support.hpp"
#include "test/support/catch.hpp"

namespace kernels = tapeflow::kernels;

namespace {

using Bytes = std::vector<uint8_t>;

/// They start again after a prime number of bytes, so that neighbouring rows and tiles differ.
Bytes counting_bytes(int64_t count) {
  Bytes bytes(count);
  for (int64_t i = 0; i < count; ++i) bytes[i] = static_cast<uint8_t>(1 + i % 251);
  return bytes;
}

}  // namespace

TEST_CASE("a fill repeats an item of any size, and writes nothing after the last") {
  const int64_t item_bytes = GENERATE(1, 2, 3, 4, 8, 12, 16);
  const int64_t count = GENERATE(0, 1, 7);
  CAPTURE(item_bytes, count);
  constexpr uint8_t kUntouched = 0xFF;
  const Bytes item = counting_bytes(item_bytes);
  Bytes filled(count * item_bytes + 1, kUntouched);

  Bytes expected;
  for (int64_t i = 0; i < count; ++i) expected.insert(expected.end(), item.begin(), item.end());
  expected.push_back(kUntouched);
  kernels::fill_items(item.data(), item_bytes, count, filled.data());
  CHECK(filled == expected);

  Bytes zeros(count * item_bytes);
  zeros.push_back(kUntouched);
  kernels::fill_items(/*item=*/nullptr, item_bytes, count, filled.data());
  CHECK(filled == zeros);
}

TEST_CASE("a strided copy transposes items of any size") {
  const int64_t item_bytes = GENERATE(1, 2, 4, 8, 16);
  // Odd and even extents, below the side of a square and just above that of a tile.
  const int64_t rows = GENERATE(2, 5, 33, 36);
  const int64_t columns = GENERATE(3, 4, 7, 37);
  CAPTURE(item_bytes, rows, columns);
  const Bytes matrix = counting_bytes(rows * columns * item_bytes);

  Bytes expected;
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) {
      const auto item = matrix.begin() + (row * columns + column) * item_bytes;
      expected.insert(expected.end(), item, item + item_bytes);
    }
  }

  kernels::StridedLayout transposed;
  transposed.push_back({.size = columns, .stride = 1});
  transposed.push_back({.size = rows, .stride = columns});
  Bytes copied(matrix.size());
  kernels::StridedCopy(transposed, transposed.packed(), item_bytes)(matrix.data(), copied.data());
  CHECK(copied == expected);
}

TEST_CASE("a strided copy interleaves a few long rows of many matrices", "[threads]") {
  const ThreadLimit threads(GENERATE(1, 3));
  const int64_t rows = GENERATE(2, 3, 4);
  const int64_t length = GENERATE(16, 37, 1001);
  CAPTURE(rows, length);
  // A gap after each row, and after each run of matrices, keeps the axes apart.
  constexpr int64_t kRuns = 5;
  constexpr int64_t kMatrices = 7;
  const int64_t row_stride = length + 3;
  const int64_t run_stride = kMatrices * rows * row_stride + 1;
  std::vector<int32_t> items(kRuns * run_stride);
  std::iota(items.begin(), items.end(), 0);

  std::vector<int32_t> expected;
  for (int64_t matrix = 0; matrix < kRuns * kMatrices; ++matrix) {
    const int64_t first = matrix / kMatrices * run_stride + matrix % kMatrices * rows * row_stride;
    for (int64_t i = 0; i < rows * length; ++i) expected.push_back(items[first + i % rows * row_stride + i / rows]);
  }

  kernels::StridedLayout transposed;
  transposed.push_back({.size = kRuns, .stride = run_stride});
  transposed.push_back({.size = kMatrices, .stride = rows * row_stride});
  transposed.push_back({.size = length, .stride = 1});
  transposed.push_back({.size = rows, .stride = row_stride});
  on_every_target([&] {
    std::vector<int32_t> copied(expected.size());
    kernels::StridedCopy(transposed, transposed.packed(), sizeof(int32_t))(items.data(), copied.data());
    CHECK(copied == expected);
  });
}

TEST_CASE("columns of eight bytes are joined side by side") {
  constexpr int64_t kWidth = 8;
  const int64_t rows = GENERATE(1, 6, 1501);  // The last takes several chunks.
  const int64_t columns = GENERATE(1, 2, 3, 6);
  CAPTURE(rows, columns);
  const Bytes all = counting_bytes(columns * rows * kWidth);
  std::vector<const std::byte*> pieces;
  for (int64_t column = 0; column < columns; ++column) {
    pieces.push_back(std::as_bytes(std::span(all)).data() + column * rows * kWidth);
  }

  Bytes expected;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const auto item = all.begin() + (column * rows + row) * kWidth;
      expected.insert(expected.end(), item, item + kWidth);
    }
  }

  Bytes joined(all.size());
  const std::vector<int64_t> widths(columns, kWidth);
  kernels::join_columns(rows, widths, pieces.data(), std::as_writable_bytes(std::span(joined)).data());
  CHECK(joined == expected);
}
