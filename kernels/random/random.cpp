#include "kernels/random/random.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

#include "kernels/elementwise/incomplete.hpp"
#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

constexpr int64_t kWordsAtOnce = 256;

// The work of making and using one word, or one block of float32 values, in the units of parallel.hpp.
constexpr int64_t kWordCost = 16;

// Calls `body(i, word)` with word i of the stream, for each i in [begin, end).
template <class Body>
void for_each_word(RandomKey key, int64_t begin, int64_t end, const Body& body) {
  uint64_t words[kWordsAtOnce];
  const int64_t start_of_block = begin / kWordsPerBlock * kWordsPerBlock;
  for (int64_t first = start_of_block; first < end; first += kWordsAtOnce) {
    const int64_t stop = std::min(end, first + kWordsAtOnce);
    const int64_t blocks = (stop - first + kWordsPerBlock - 1) / kWordsPerBlock;
    philox(key, first / kWordsPerBlock, blocks, words);
    for (int64_t i = std::max(first, begin); i < stop; ++i) body(i, words[i - first]);
  }
}

template <class Body>
void for_each_word_in_parallel(RandomKey key, int64_t count, const Body& body) {
  parallel_for(count, kWordCost, [&](int64_t begin, int64_t end) { for_each_word(key, begin, end, body); });
}

// Calls `body(i, first, second)` with the two words of block i of the stream, for each i in [0, count).
template <class Body>
void for_each_block_in_parallel(RandomKey key, int64_t count, int64_t cost, const Body& body) {
  constexpr int64_t kBlocksAtOnce = kWordsAtOnce / kWordsPerBlock;
  parallel_for(count, cost, [&](int64_t begin, int64_t end) {
    uint64_t words[kWordsAtOnce];
    for (int64_t first = begin; first < end; first += kBlocksAtOnce) {
      const int64_t blocks = std::min(kBlocksAtOnce, end - first);
      philox(key, first, blocks, words);
      for (int64_t i = 0; i < blocks; ++i) body(first + i, words[kWordsPerBlock * i], words[kWordsPerBlock * i + 1]);
    }
  });
}

// Covers `count` float32 elements with calls of `body(first, size)`, for ranges that start at the start of a block.
template <class Body>
void for_each_float_range_in_parallel(int64_t count, const Body& body) {
  const int64_t blocks = (count + kFloatsPerBlock - 1) / kFloatsPerBlock;
  parallel_for(blocks, kWordCost, [&](int64_t first_block, int64_t end_block) {
    const int64_t first = kFloatsPerBlock * first_block;
    const int64_t end = std::min(count, kFloatsPerBlock * end_block);
    body(first, end - first);
  });
}

// Further words for an element whose own word was rejected by a sampling method. They come from blocks that no tensor
// is long enough to reach, so a rejection does not change the words of the other elements.
class SpareWords {
 public:
  SpareWords(RandomKey key, int64_t element) : key_(key), block_(element) {}

  uint64_t next() {
    block_ += kBlockStride;
    uint64_t words[kWordsPerBlock];
    philox(key_, block_, /*blocks=*/1, words);
    return words[0];
  }

 private:
  static constexpr uint64_t kBlockStride = uint64_t{1} << 48;

  RandomKey key_;
  uint64_t block_;
};

// A uniform value in [0, 1), made from the top 53 bits of `word`.
double unit_uniform(uint64_t word) { return static_cast<double>(static_cast<int64_t>(word >> 11)) * 0x1p-53; }

// A uniform value in (0, 1], whose logarithm is finite.
double positive_uniform(uint64_t word) { return 1 - unit_uniform(word); }

// A uniform integer in [0, bound), by Lemire's method: the high half of the 128-bit product word * bound. A word is
// rejected if the low half is below 2^64 mod bound, since keeping it would favour some results.
uint64_t integer_below(uint64_t bound, uint64_t word, SpareWords spare) {
  // The first comparison nearly always fails, which saves the division in the second.
  while (word * bound < bound && word * bound < -bound % bound) word = spare.next();
  return static_cast<uint64_t>((static_cast<__uint128_t>(word) * bound) >> 64);
}

// Marsaglia and Tsang's ziggurat method, which covers the normal density with horizontal layers of equal area. Nearly
// all draws take one multiplication, which, unlike a vector logarithm, rounds alike on every instruction set.
class Ziggurat {
 public:
  Ziggurat() {
    // Layer 0 is the bottom rectangle together with the tail beyond it.
    const double tail_area = std::sqrt(std::numbers::pi / 2) * std::erfc(kTailStart / std::numbers::sqrt2);
    const double layer_area = kTailStart * density(kTailStart) + tail_area;
    widths_[0] = layer_area / density(kTailStart);
    widths_[1] = kTailStart;
    for (size_t i = 1; i + 1 < kLayers; ++i) {
      const double top = layer_area / widths_[i] + density(widths_[i]);
      widths_[i + 1] = std::sqrt(-2 * std::log(top));
    }
  }

  // A standard normal value. The low bits of `word` choose the layer, and its high bits the position in the layer.
  double draw(uint64_t word, SpareWords& spare) const {
    while (true) {
      const size_t layer = word % kLayers;
      const double x = (2 * unit_uniform(word) - 1) * widths_[layer];
      if (std::abs(x) < widths_[layer + 1]) return x;
      if (layer == 0) return std::copysign(draw_tail(spare), x);

      // Here the layer sticks out past the curve, so accept x only if a random height in the layer is under the curve.
      const double bottom = density(widths_[layer]);
      const double top = density(widths_[layer + 1]);
      const double height = bottom + unit_uniform(spare.next()) * (top - bottom);
      if (height < density(x)) return x;
      word = spare.next();
    }
  }

 private:
  static constexpr size_t kLayers = 256;
  static constexpr double kTailStart = 3.6541528853610088;  // With this value, the last layer ends exactly at the peak.

  // The normal density, scaled to a peak of 1.
  static double density(double x) { return std::exp(-x * x / 2); }

  // A normal value beyond kTailStart, by rejection from an exponential distribution.
  static double draw_tail(SpareWords& spare) {
    while (true) {
      const double excess = -std::log1p(-unit_uniform(spare.next())) / kTailStart;
      const double threshold = -2 * std::log1p(-unit_uniform(spare.next()));
      if (threshold > excess * excess) return kTailStart + excess;
    }
  }

  std::array<double, kLayers + 1> widths_{};  // How far each layer extends on either side of zero.
};

const Ziggurat& shared_ziggurat() {
  static const Ziggurat ziggurat;
  return ziggurat;
}

// The work of one gamma or Poisson value.
constexpr int64_t kRejectionCost = 12 * kWordCost;

// A gamma value for alpha >= 1, by Marsaglia and Tsang's method (2000): the cube of a normal value, with rejection.
double gamma_from_normal(double alpha, uint64_t normal_word, uint64_t test_word, SpareWords& spare) {
  const double scale = alpha - 1.0 / 3;
  const double deviation = 1 / (3 * std::sqrt(scale));
  for (;; normal_word = spare.next(), test_word = spare.next()) {
    const double x = shared_ziggurat().draw(normal_word, spare);
    const double step = deviation * x;
    if (step <= -1) continue;

    const double u = positive_uniform(test_word);
    const double cube = (1 + step) * (1 + step) * (1 + step);
    if (u < 1 - 0.0331 * (x * x) * (x * x)) return scale * cube;
    // This is 1 - cube + log(cube), without the terms that cancel at a large alpha.
    const double log_ratio = 3 * (std::log1p(step) - step) - step * step * (3 + step);
    if (std::log(u) < x * x / 2 + scale * log_ratio) return scale * cube;
  }
}

// Implicit reparameterisation: if P(alpha, x) stays fixed, then dx / dalpha = -(dP / dalpha) / (dP / dx).
double gamma_draw_slope(double alpha, double x) {
  // A value that underflowed stands for all those below the least normal number. Their logarithms lie 1 / alpha below
  // that number's on average, and the slope of a logarithm grows by 1 / alpha for each unit by which it is lower.
  constexpr double kLeast = std::numeric_limits<double>::min();
  if (alpha > 0 && x >= 0 && x < kLeast) return gamma_draw_slope(alpha, kLeast) + kLeast / alpha / alpha;

  // Near the mean of a large alpha, igamma's continued fraction takes up to thousands of terms. There the slope s
  // follows from s' + s ((alpha - 1) / x - 1) = digamma(alpha) - log(x), in powers of 1 / alpha.
  const double excess = (x - alpha) / alpha;
  if (alpha >= 1e5 && std::abs(excess) < 0.03) {
    const double leading = excess == 0 ? 1 : (1 + excess) * std::log1p(excess) / excess;
    const double first_correction = 1.0 / 6 + excess * (1.0 / 12 - excess * (1.0 / 30 - excess / 60));
    return leading + (first_correction + 1 / (60 * alpha)) / alpha;
  }
  return -scalar::igamma_grad_a(alpha, x) / scalar::igamma_derivative({.x = 1}, alpha, x);
}

// The least rate for which the constants of `poisson_by_rejection` hold.
constexpr double kLeastRateForRejection = 10;

// The first count at which the cumulative probability exceeds a uniform value.
double poisson_by_inversion(double rate, uint64_t word) {
  const double u = unit_uniform(word);
  double probability = std::exp(-rate);
  double cumulative = probability;
  double count = 0;
  // Rounding may leave the sum just below 1, so the search also ends when the sum stops growing.
  while (cumulative <= u && cumulative + probability > cumulative) {
    ++count;
    probability *= rate / count;
    cumulative += probability;
  }
  return count;
}

// The logarithm of the Poisson probability of `count`. In the plain formula three terms of the size of rate * log(rate)
// cancel, which at a rate of 1e12 leaves two digits. Stirling's series lets them cancel on paper.
double log_poisson_probability(double count, double rate) {
  constexpr double kLeastCountForSeries = 16;
  if (count < kLeastCountForSeries) {
    double factorial = 1;
    for (int factor = 2; factor <= count; ++factor) factorial *= factor;
    return count * std::log(rate) - rate - std::log(factorial);
  }
  const double excess = (rate - count) / count;
  const double square = 1 / (count * count);
  const double correction = (1.0 / 12 - square * (1.0 / 360 - square * (1.0 / 1260 - square / 1680))) / count;
  return count * (std::log1p(excess) - excess) - std::log(2 * std::numbers::pi * count) / 2 - correction;
}

// Hörmann's transformed rejection with squeeze, PTRS (1993), with the names and constants of that method.
double poisson_by_rejection(double rate, uint64_t place_word, uint64_t test_word, SpareWords& spare) {
  const double b = 0.931 + 2.53 * std::sqrt(rate);
  const double a = -0.059 + 0.02483 * b;
  const double surely_accepted = 0.9277 - 3.6224 / (b - 2);
  const double whole_rate = std::floor(rate);  // It is added last, so that a large rate does not round the fraction.
  for (;; place_word = spare.next(), test_word = spare.next()) {
    const double u = unit_uniform(place_word) - 0.5;
    const double v = positive_uniform(test_word);
    const double margin = 0.5 - std::abs(u);
    const double count = whole_rate + std::floor((2 * a / margin + b) * u + (rate - whole_rate) + 0.43);
    if (margin >= 0.07 && v <= surely_accepted) return count;
    if (count < 0 || (margin < 0.013 && v > margin)) continue;

    const double hat = (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b);
    if (std::log(v * hat) <= log_poisson_probability(count, rate)) return count;
  }
}

}  // namespace

template <class T>
void draw_uniform(RandomKey key, T low, T high, int64_t count, T* out) {
  const T width = high - low;
  const T largest = std::nextafter(high, low);
  if constexpr (std::is_same_v<T, float>) {
    for_each_float_range_in_parallel(count, [&](int64_t first, int64_t size) {
      philox_uniform(key, first / kFloatsPerBlock, size, low, width, largest, out + first);
    });
  } else {
    static_assert(std::is_same_v<T, double>);
    for_each_word_in_parallel(key, count, [=](int64_t i, uint64_t word) {
      const double value = low + width * unit_uniform(word);
      out[i] = std::min(value, largest);
    });
  }
}

template <class T>
void draw_normal(RandomKey key, double mean, double deviation, bool truncated, int64_t count, T* out) {
  const Ziggurat& ziggurat = shared_ziggurat();
  constexpr double kTruncationLimit = 2;
  for_each_word_in_parallel(key, count, [=, &ziggurat](int64_t i, uint64_t word) {
    SpareWords spare(key, i);
    double x = ziggurat.draw(word, spare);
    while (truncated && std::abs(x) >= kTruncationLimit) x = ziggurat.draw(spare.next(), spare);
    out[i] = static_cast<T>(mean + deviation * x);
  });
}

void draw_gamma(RandomKey key, const double* alphas, int64_t count, double* out) {
  for_each_block_in_parallel(key, count, kRejectionCost, [=](int64_t i, uint64_t first, uint64_t second) {
    SpareWords spare(key, i);
    const double alpha = alphas[i];
    if (alpha >= 1) {
      out[i] = gamma_from_normal(alpha, first, second, spare);
    } else {
      // A gamma value for alpha + 1, times a uniform value to the power 1 / alpha, is a gamma value for alpha.
      const double factor = std::pow(positive_uniform(spare.next()), 1 / alpha);
      out[i] = gamma_from_normal(alpha + 1, first, second, spare) * factor;
    }
  });
}

template <class T>
void gamma_draw_slopes(const T* alphas, const T* draws, int64_t count, T* out) {
  parallel_for(count, kIncompleteCost, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) out[i] = static_cast<T>(gamma_draw_slope(alphas[i], draws[i]));
  });
}

// Ten deviations above the mean, the probability is below the least that `poisson_by_rejection` can accept.
double highest_poisson_rate(double largest_count) { return std::floor(largest_count - 10 * std::sqrt(largest_count)); }

template <class T>
void draw_poisson(RandomKey key, const double* rates, int64_t count, T* out) {
  for_each_block_in_parallel(key, count, kRejectionCost, [=](int64_t i, uint64_t first, uint64_t second) {
    SpareWords spare(key, i);
    const double rate = rates[i];
    out[i] = static_cast<T>(rate < kLeastRateForRejection ? poisson_by_inversion(rate, first)
                                                          : poisson_by_rejection(rate, first, second, spare));
  });
}

void draw_integers(RandomKey key, int64_t low, int64_t high, int64_t count, IndexOutput out) {
  const uint64_t span = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  for_each_word_in_parallel(key, count, [=](int64_t i, uint64_t word) {
    const uint64_t offset = integer_below(span, word, SpareWords(key, i));
    out.set(i, static_cast<int64_t>(low + offset));
  });
}

// The "inside-out" Fisher-Yates shuffle.
template <class Index>
void draw_permutation(RandomKey key, int64_t count, Index* out) {
  for_each_word(key, 0, count, [=](int64_t i, uint64_t word) {
    out[i] = static_cast<Index>(i);
    const uint64_t other = integer_below(i + 1, word, SpareWords(key, i));
    std::swap(out[i], out[other]);
  });
}

template <class T>
void draw_categorical(RandomKey key, const T* logits, int64_t rows, int64_t classes, int64_t samples, IndexOutput out) {
  constexpr int64_t kExpOrSearchCost = 4 * kWordCost;
  parallel_for(rows, (classes + samples) * kExpOrSearchCost, [&](int64_t begin, int64_t end) {
    const Scratch<double> cumulative(classes);
    for (int64_t r = begin; r < end; ++r) {
      const T* row = logits + r * classes;
      const double largest = *std::max_element(row, row + classes);
      double total = 0;
      for (int64_t j = 0; j < classes; ++j) {
        total += std::exp(row[j] - largest);
        cumulative[j] = total;
      }

      // The search leaves out the last class, so that class is the result if no earlier one is found.
      for_each_word(key, r * samples, (r + 1) * samples, [&](int64_t i, uint64_t word) {
        const double* first = cumulative.data();
        const double* chosen = std::upper_bound(first, first + classes - 1, unit_uniform(word) * total);
        out.set(i, chosen - first);
      });
    }
  });
}

template <class T>
void dropout(RandomKey key, double rate, int64_t position, int64_t count, const T* in, T* out) {
  const auto scale = static_cast<T>(1 / (1 - rate));
  if constexpr (std::is_same_v<T, float>) {
    const auto threshold = static_cast<uint32_t>(rate * 0x1p32);

    // The vector loop starts at a block, so the elements before the next one are placed in a block of their own.
    const int64_t lead = position % kFloatsPerBlock;
    const int64_t head = lead == 0 ? 0 : std::min(count, kFloatsPerBlock - lead);
    if (head > 0) {
      float block[kFloatsPerBlock] = {};
      float dropped[kFloatsPerBlock];
      std::copy_n(in, head, block + lead);
      philox_drop(key, position / kFloatsPerBlock, kFloatsPerBlock, threshold, scale, block, dropped);
      std::copy_n(dropped + lead, head, out);
    }
    for_each_float_range_in_parallel(count - head, [&](int64_t after_head, int64_t size) {
      const int64_t first = head + after_head;
      philox_drop(key, (position + first) / kFloatsPerBlock, size, threshold, scale, in + first, out + first);
    });
  } else {
    static_assert(std::is_same_v<T, double>);
    parallel_for(count, kWordCost, [&](int64_t begin, int64_t end) {
      for_each_word(key, position + begin, position + end, [=](int64_t i, uint64_t word) {
        const bool dropped = unit_uniform(word) < rate;
        out[i - position] = dropped ? 0 : in[i - position] * scale;
      });
    });
  }
}

template void draw_uniform(RandomKey, float, float, int64_t, float*);
template void draw_uniform(RandomKey, double, double, int64_t, double*);
template void draw_normal(RandomKey, double, double, bool, int64_t, float*);
template void draw_normal(RandomKey, double, double, bool, int64_t, double*);
template void gamma_draw_slopes(const float*, const float*, int64_t, float*);
template void gamma_draw_slopes(const double*, const double*, int64_t, double*);
template void draw_poisson(RandomKey, const double*, int64_t, float*);
template void draw_poisson(RandomKey, const double*, int64_t, double*);
template void draw_poisson(RandomKey, const double*, int64_t, int32_t*);
template void draw_poisson(RandomKey, const double*, int64_t, int64_t*);
template void draw_permutation(RandomKey, int64_t, int32_t*);
template void draw_permutation(RandomKey, int64_t, int64_t*);
template void draw_categorical(RandomKey, const float*, int64_t, int64_t, int64_t, IndexOutput);
template void draw_categorical(RandomKey, const double*, int64_t, int64_t, int64_t, IndexOutput);
template void dropout(RandomKey, double, int64_t, int64_t, const float*, float*);
template void dropout(RandomKey, double, int64_t, int64_t, const double*, double*);

}  // namespace tapeflow::kernels
