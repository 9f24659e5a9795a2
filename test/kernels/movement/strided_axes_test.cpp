// The index arithmetic that broadcasts, strided copies and batched products share.
#include "kernels/movement/strided_axes.hpp"

#include <array>
#include <type_traits>
#include <vector>

#include "kernels/elementwise/broadcast.hpp"
#include "kernels/product/batches.hpp"
#include "test/support/catch.hpp"

namespace kernels = tapeflow::kernels;

namespace {

using Axes = kernels::StridedAxes<2, 4>;
using Dims = std::vector<int64_t>;

// Prepared kernels hold these by value, and only trivially copyable ones are stored without allocating.
static_assert(std::is_trivially_copyable_v<kernels::Broadcast>);
static_assert(std::is_trivially_copyable_v<kernels::BatchPairs>);

Axes axes_of(const std::vector<Axes::Axis>& innermost_first) {
  Axes axes;
  for (const Axes::Axis& axis : innermost_first) axes.add_outer(axis);
  return axes;
}

Dims sizes_of(const Axes& axes) {
  Dims sizes;
  for (int axis = 0; axis < axes.rank; ++axis) sizes.push_back(axes.axes[axis].size);
  return sizes;
}

}  // namespace

TEST_CASE("axes merge only where every operand continues") {
  const Axes::Axis inner = {.size = 3, .strides = {1, 2}};
  CHECK(sizes_of(axes_of({inner, {.size = 5, .strides = {3, 6}}})) == Dims{15});
  CHECK(sizes_of(axes_of({inner, {.size = 5, .strides = {3, 7}}})) == Dims{3, 5});
  CHECK(sizes_of(axes_of({inner, {.size = 5, .strides = {0, 6}}})) == Dims{3, 5});
}

TEST_CASE("broadcast and reversed axes merge too") {
  CHECK(sizes_of(axes_of({{.size = 3, .strides = {0, -1}}, {.size = 5, .strides = {0, -3}}})) == Dims{15});
}

TEST_CASE("an axis of size 1 is dropped, and does not keep its neighbours apart") {
  const Axes::Axis single = {.size = 1, .strides = {99, 99}};
  CHECK(axes_of({single}).rank == 0);
  CHECK(sizes_of(axes_of({{.size = 3, .strides = {1, 1}}, single, {.size = 5, .strides = {3, 3}}})) == Dims{15});
}

TEST_CASE("padding adds axes of size 1 up to a rank") {
  Axes axes = axes_of({{.size = 3, .strides = {1, 1}}});
  axes.pad_to_rank(1);
  CHECK(sizes_of(axes) == Dims{3});
  axes.pad_to_rank(3);
  CHECK(sizes_of(axes) == Dims{3, 1, 1});
  CHECK(axes.offsets_at(2) == Axes::Offsets{2, 2});
}

TEST_CASE("offsets follow the nested loops, whether or not axes merged") {
  const int64_t middle_stride = GENERATE(4, 5);
  const Axes axes = axes_of(
      {{.size = 4, .strides = {1, -2}}, {.size = 3, .strides = {middle_stride, -8}}, {.size = 2, .strides = {0, 100}}});
  CHECK(axes.rank == (middle_stride == 4 ? 2 : 3));

  int64_t position = 0;
  for (int64_t i = 0; i < 2; ++i) {
    for (int64_t j = 0; j < 3; ++j) {
      for (int64_t k = 0; k < 4; ++k) {
        CHECK(axes.offsets_at(position) == Axes::Offsets{j * middle_stride + k, i * 100 - j * 8 - k * 2});
        ++position;
      }
    }
  }
}

TEST_CASE("offsets can leave out the inner axes") {
  const Axes axes =
      axes_of({{.size = 4, .strides = {1, 1}}, {.size = 3, .strides = {10, 0}}, {.size = 2, .strides = {0, 7}}});
  CHECK(axes.offsets_at(5, /*first_axis=*/1) == Axes::Offsets{20, 7});
  CHECK(axes.offsets_at(1, /*first_axis=*/2) == Axes::Offsets{0, 7});
  CHECK(axes.offsets_at(0, /*first_axis=*/3) == Axes::Offsets{0, 0});
}

TEST_CASE("a broadcast gives an operand strides of 0 along the axes that it repeats or lacks") {
  const Dims result = {2, 1, 3, 4};
  const Dims first = {2, 1, 1, 4};
  const Dims second = {3, 1};
  const std::span<const int64_t> operands[] = {first, second};
  Axes axes;
  CHECK(axes.add_broadcast(result, operands) == 24);
  CHECK(sizes_of(axes) == Dims{4, 3, 2});
  for (int64_t position = 0; position < 24; ++position) {
    CHECK(axes.offsets_at(position) == Axes::Offsets{position / 12 * 4 + position % 4, position / 4 % 3});
  }
}

TEST_CASE("a broadcast may be a scalar, be empty, or have fewer operands than there is room for") {
  const Dims dims = GENERATE(Dims{}, Dims{4, 0, 3}, Dims{2, 3});
  int64_t elements = 1;
  for (const int64_t extent : dims) elements *= extent;

  const std::span<const int64_t> operands[] = {dims};
  Axes axes;
  CHECK(axes.add_broadcast(dims, operands) == elements);
  CHECK(axes.rank == (dims.empty() ? 0 : 1));
  if (elements > 0) CHECK(axes.offsets_at(elements - 1) == Axes::Offsets{elements - 1, 0});
}

TEST_CASE("batches of matrices pair up by broadcasting") {
  const kernels::BatchPairs pairs(Dims{2, 1}, Dims{3});
  REQUIRE(pairs.count() == 6);
  CHECK(!pairs.shares_second());
  for (int64_t index = 0; index < pairs.count(); ++index) {
    CHECK(pairs[index].first == index / 3);
    CHECK(pairs[index].second == index % 3);
  }
  CHECK(kernels::BatchPairs(Dims{2, 3}, Dims{1}).shares_second());
  CHECK(kernels::BatchPairs(Dims{}, Dims{}).count() == 1);
  CHECK(kernels::BatchPairs(Dims{1}, Dims{0}).count() == 0);
}
