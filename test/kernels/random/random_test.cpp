// Random draws: the known answers of Philox, reproducibility, and the distribution of each kind of draw.
#include "kernels/random/random.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <vector>

#include "test/kernels/support.hpp"
#include "test/support/catch.hpp"

namespace {

namespace kernels = tapeflow::kernels;
constexpr kernels::RandomKey kKey = {.seed = 7, .draw = 3};

// Whether `hits` out of `trials` is within five standard deviations of what `probability` predicts.
bool plausible(int64_t hits, int64_t trials, double probability) {
  return std::abs(hits - trials * probability) <= 5 * std::sqrt(trials * probability * (1 - probability));
}

template <class T>
bool plausible_share_below(const std::vector<T>& values, T limit, double probability) {
  const auto hits = std::count_if(values.begin(), values.end(), [=](T value) { return value < limit; });
  return plausible(hits, std::ssize(values), probability);
}

double normal_cdf(double x) { return std::erfc(-x / std::sqrt(2.0)) / 2; }

}  // namespace

TEST_CASE("Philox gives the published answers") {
  using Block = std::array<uint64_t, 2>;
  const auto block = [](kernels::RandomKey key, uint64_t number) {
    Block words{};
    kernels::philox(key, number, 1, words.data());
    return words;
  };
  on_every_target([&] {
    CHECK(block({0, 0}, 0) == Block{0xe169c58d'6627e8d5, 0x9b00dbd8'bc57ac4c});
    CHECK(block({0x299f31d0'a4093822, 0x03707344'13198a2e}, 0x85a308d3'243f6a88) ==
          Block{0x94fdcceb'd16cfe09, 0x24126ea1'5001e420});
  });
}

TEMPLATE_TEST_CASE("a draw does not depend on the threads, the instruction set or the length", "", float, double) {
  using Values = std::vector<TestType>;
  const auto draw = [](int64_t count) {
    std::array<Values, 3> all = {Values(count), Values(count), Values(count)};
    kernels::draw_uniform<TestType>(kKey, -1, 3, count, all[0].data());
    kernels::draw_normal(kKey, 1, 2, /*truncated=*/true, count, all[1].data());
    kernels::dropout(kKey, 0.3, /*position=*/0, count, all[1].data(), all[2].data());
    for (Values& values : all) values.resize(30'001);
    return all;
  };
  const ThreadLimit one(1);
  const auto expected = draw(30'001);
  const ThreadLimit three(3);
  on_every_target([&] { CHECK((draw(30'022) == expected)); });
}

TEMPLATE_TEST_CASE("dropout gives a part of a tensor that part of the mask", "", float, double) {
  const std::vector<TestType> ones(40, 1);
  std::vector<TestType> whole(ones.size());
  kernels::dropout(kKey, 0.5, /*position=*/0, std::ssize(ones), ones.data(), whole.data());
  for (int64_t position = 0; position < 9; ++position) {
    for (const int64_t count : {1, 2, 3, 30}) {
      std::vector<TestType> part(count);
      kernels::dropout(kKey, 0.5, position, count, ones.data(), part.data());
      CHECK(std::equal(part.begin(), part.end(), whole.begin() + position));
    }
  }
}

TEMPLATE_TEST_CASE("uniform draws and dropout have the right shares", "", float, double) {
  using T = TestType;
  std::vector<T> values(20'000);
  kernels::draw_uniform<T>(kKey, 2, 6, std::ssize(values), values.data());
  CHECK(*std::min_element(values.begin(), values.end()) >= 2);
  CHECK(plausible_share_below<T>(values, 3, 0.25));

  std::vector<T> kept(values.size());
  kernels::dropout({.seed = 7, .draw = 4}, /*rate=*/0.75, /*position=*/0, std::ssize(values), values.data(),
                   kept.data());
  CHECK(plausible_share_below<T>(kept, 1, 0.75));
  CHECK(std::equal(kept.begin(), kept.end(), values.begin(), [](T a, T b) { return a == 0 || a == 4 * b; }));

  // With no value between the bounds, rounding must never reach the upper one.
  const T next = std::nextafter(T{1}, T{2});
  kernels::draw_uniform<T>(kKey, 1, next, std::ssize(values), values.data());
  CHECK(*std::max_element(values.begin(), values.end()) == 1);
}

TEST_CASE("normal draws follow the bell into its tails") {
  std::vector<double> values(1'000'000);
  kernels::draw_normal(kKey, 0, 1, /*truncated=*/false, std::ssize(values), values.data());
  for (const double x : {-3.9, -3.3, -2.0, -0.1, 0.0, 0.2, 1.0, 3.0, 3.7}) {
    CAPTURE(x);
    CHECK(plausible_share_below(values, x, normal_cdf(x)));
  }
  values.resize(100'000);
  kernels::draw_normal(kKey, 10, 2, /*truncated=*/true, std::ssize(values), values.data());
  CHECK(plausible_share_below(values, 6.0, 0));
  CHECK(plausible_share_below(values, 14.0, 1));
  CHECK(plausible_share_below(values, 12.0, (normal_cdf(1) - normal_cdf(-2)) / (normal_cdf(2) - normal_cdf(-2))));
}

TEST_CASE("integers are unbiased even over three quarters of all 64-bit values") {
  constexpr int64_t kLow = std::numeric_limits<int64_t>::min();
  constexpr int64_t kQuarter = int64_t{1} << 62;
  std::vector<int64_t> values(20'000);
  kernels::draw_integers(kKey, kLow, kQuarter, std::ssize(values), {.data = values.data(), .wide = true});

  // Taking a word modulo the span would put half of the values in the lowest third of the range.
  CHECK(plausible_share_below(values, -kQuarter, 1.0 / 3));

  // Multiplying a word by the span without rejection would put half of them in one residue class modulo 3.
  const auto with_residue_one =
      std::count_if(values.begin(), values.end(), [](int64_t v) { return (v % 3 + 3) % 3 == 1; });
  CHECK(plausible(with_residue_one, std::ssize(values), 1.0 / 3));
}

TEST_CASE("every permutation is equally likely") {
  std::map<std::array<int32_t, 3>, int> counts;
  for (uint64_t draw = 0; draw < 6000; ++draw) {
    std::array<int32_t, 3> order{};
    kernels::draw_permutation({.seed = 1, .draw = draw}, 3, order.data());
    ++counts[order];
  }
  CHECK(counts.size() == 6);
  for (const auto& [order, count] : counts) CHECK(plausible(count, 6000, 1.0 / 6));
}

TEST_CASE("categorical draws follow the softmax and never pick a masked class") {
  constexpr float kMasked = -std::numeric_limits<float>::infinity();
  const std::array<float, 4> logits = {kMasked, 500, 500 + std::log(3.0F), kMasked};
  std::vector<int32_t> classes(10'000);
  kernels::draw_categorical(kKey, logits.data(), /*rows=*/1, /*classes=*/4, std::ssize(classes),
                            {.data = classes.data(), .wide = false});
  CHECK(plausible_share_below(classes, 1, 0));
  CHECK(plausible_share_below(classes, 2, 0.25));
  CHECK(plausible_share_below(classes, 3, 1));
}
