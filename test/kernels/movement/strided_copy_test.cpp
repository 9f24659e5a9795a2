// Fills and strided copies of items of any size, including sizes that no dtype has.
#include "kernels/movement/strided_copy.hpp"

#include <numeric>
#include <vector>

#include "test/support/catch.hpp"

namespace kernels = tapeflow::kernels;

namespace {

using Bytes = std::vector<uint8_t>;

Bytes counting_bytes(int64_t count) {
  Bytes bytes(count);
  std::iota(bytes.begin(), bytes.end(), uint8_t{1});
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
  CAPTURE(item_bytes);
  constexpr int64_t kRows = 5;
  constexpr int64_t kColumns = 7;
  const Bytes matrix = counting_bytes(kRows * kColumns * item_bytes);

  Bytes expected;
  for (int64_t column = 0; column < kColumns; ++column) {
    for (int64_t row = 0; row < kRows; ++row) {
      const auto item = matrix.begin() + (row * kColumns + column) * item_bytes;
      expected.insert(expected.end(), item, item + item_bytes);
    }
  }

  kernels::StridedLayout transposed;
  transposed.push_back({.size = kColumns, .stride = 1});
  transposed.push_back({.size = kRows, .stride = kColumns});
  Bytes copied(matrix.size());
  kernels::StridedCopy(transposed, transposed.packed(), item_bytes)(matrix.data(), copied.data());
  CHECK(copied == expected);
}
