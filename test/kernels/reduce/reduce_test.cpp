// Reductions against plain loops, on every instruction set.
#include "kernels/reduce/reduce.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <vector>

#include "test/kernels/support.hpp"
#include "test/support/catch.hpp"

namespace {

namespace kernels = tapeflow::kernels;
using kernels::Reducer;
using Dims = std::vector<int64_t>;

template <class T>
std::vector<T> reduced(Reducer reducer, const std::vector<T>& in, const Dims& dims, uint32_t mask) {
  const kernels::Reduction plan = kernels::plan_reduction(dims, mask);
  std::vector<T> out(plan.outputs);
  kernels::reduce(reducer, plan, in.data(), out.data());
  return out;
}

// The reference: combines each input element into its output, in order.
template <class T, class Combine>
std::vector<T> one_by_one(const std::vector<T>& in, const Dims& dims, uint32_t mask, T identity, Combine combine) {
  std::vector<T> out(kernels::plan_reduction(dims, mask).outputs, identity);
  for (size_t i = 0; i < in.size(); ++i) {
    size_t rest = i;
    size_t output = 0;
    size_t stride = 1;
    for (int axis = static_cast<int>(dims.size()) - 1; axis >= 0; --axis) {
      const size_t position = rest % dims[axis];
      rest /= dims[axis];
      const bool is_reduced = ((mask >> axis) & 1U) != 0;
      if (is_reduced) continue;
      output += position * stride;
      stride *= dims[axis];
    }
    out[output] = combine(out[output], in[i]);
  }
  return out;
}

}  // namespace

TEMPLATE_TEST_CASE("reductions over every set of axes match a plain loop", "", float, double, int32_t) {
  using T = TestType;
  const Dims dims = GENERATE(Dims{}, Dims{1, 7}, Dims{131, 10}, Dims{67, 37}, Dims{40, 531}, Dims{4201, 17},
                             Dims{3, 1, 5, 2, 9}, Dims{2, 3, 2, 3, 2, 3, 2, 3});
  const int64_t size = kernels::plan_reduction(dims, /*axis_mask=*/0).outputs;
  const auto in = exact_values<T>(size, /*seed=*/1);
  const uint32_t mask_stride = dims.size() == 8 ? 17 : 1;  // At rank 8, a sample of the 256 sets of axes is enough.
  for (uint32_t mask = 0; mask < (1U << dims.size()); mask += mask_stride) {
    CAPTURE(dims, mask);
    const auto sums = one_by_one<T>(in, dims, mask, 0, [](T a, T b) { return a + b; });
    const auto largest = one_by_one<T>(in, dims, mask, -99, [](T a, T b) { return std::max(a, b); });
    const auto smallest = one_by_one<T>(in, dims, mask, 99, [](T a, T b) { return std::min(a, b); });
    on_every_target([&] {
      CHECK(reduced(Reducer::sum, in, dims, mask) == sums);
      CHECK(reduced(Reducer::max, in, dims, mask) == largest);
      CHECK(reduced(Reducer::min, in, dims, mask) == smallest);
    });
  }
}

TEST_CASE("float32 sums do not drift, and do not depend on the number of threads", "[threads]") {
  const Dims dims = GENERATE(Dims{1, 1'000'000, 1}, Dims{1, 1'000'000, 2}, Dims{2, 20'000, 50});
  const std::vector<float> in(dims[0] * dims[1] * dims[2], 0.1F);
  const ThreadLimit one(1);
  const auto alone = reduced(Reducer::mean, in, dims, 0b010);
  const ThreadLimit three(3);
  CHECK(reduced(Reducer::mean, in, dims, 0b010) == alone);
  CHECK(std::abs(alone.front() - 0.1F) < 1e-7);
  CHECK(std::abs(alone.back() - 0.1F) < 1e-7);
}

TEST_CASE("a NaN anywhere reaches the maximum and the minimum, and a factor anywhere reaches the product") {
  on_every_target([] {
    for (size_t place = 0; place < 75; ++place) {
      std::vector<float> in(75, 1);
      in[place] = 3;
      CHECK(reduced(Reducer::product, in, {75}, 1)[0] == 3);
      in[place] = std::nanf("");
      CHECK(std::isnan(reduced(Reducer::max, in, {75}, 1)[0]));
      CHECK(std::isnan(reduced(Reducer::min, in, {3, 25}, 1)[place % 25]));
    }
  });
}

TEST_CASE("reducing no terms gives the identity") {
  CHECK(reduced<float>(Reducer::sum, {}, {2, 0}, 0b10) == std::vector<float>{0, 0});
  CHECK(reduced<float>(Reducer::max, {}, {0, 1}, 0b01)[0] == -std::numeric_limits<float>::infinity());
  CHECK(std::isnan(reduced<double>(Reducer::mean, {}, {0}, 1)[0]));
  CHECK(reduced<int64_t>(Reducer::product, {}, {0}, 1)[0] == 1);
  CHECK(reduced<int32_t>(Reducer::mean, {}, {0}, 1)[0] == 0);
  CHECK(reduced<float>(Reducer::sum, {}, {2, 0}, 0b01).empty());
}

TEST_CASE("integer sums wrap, and integer means do not") {
  constexpr int32_t kMost = std::numeric_limits<int32_t>::max();
  CHECK(reduced<int32_t>(Reducer::sum, {kMost, kMost}, {2}, 1)[0] == -2);
  CHECK(reduced<int32_t>(Reducer::mean, {kMost, kMost}, {2}, 1)[0] == kMost);
  CHECK(reduced<int32_t>(Reducer::mean, {-3, -4}, {2}, 1)[0] == -3);
  CHECK(reduced<uint8_t>(Reducer::mean, {250, 254}, {2}, 1)[0] == 252);
}

TEST_CASE("a sum of squares of integers is refused") {
  CHECK_THROWS_AS(reduced<int32_t>(Reducer::sum_of_squares, {3, 4}, {2}, 1), std::invalid_argument);
}
