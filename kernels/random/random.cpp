#include "kernels/random/random.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <type_traits>

#include "kernels/runtime/parallel.hpp"
#include "kernels/runtime/scratch.hpp"

namespace tapeflow::kernels {
namespace {

constexpr int64_t kWordsAtOnce = 256;
constexpr int64_t kWordCost = 16;

// Calls `body(i, word i of the stream)` for each i in [begin, end).
template <class Body>
void for_words(RandomKey key, int64_t begin, int64_t end, const Body& body) {
  uint64_t words[kWordsAtOnce];
  for (int64_t first = begin / 2 * 2; first < end; first += kWordsAtOnce) {
    const int64_t stop = std::min(end, first + kWordsAtOnce);
    philox(key, first / 2, (stop - first + 1) / 2, words);
    for (int64_t i = std::max(first, begin); i < stop; ++i) body(i, words[i - first]);
  }
}

template <class Body>
void for_words_in_parallel(RandomKey key, int64_t count, const Body& body) {
  parallel_for(count, kWordCost, [&](int64_t begin, int64_t end) { for_words(key, begin, end, body); });
}

// Calls `body(first element, elements)` for ranges that start on a block of four.
template <class Body>
void for_blocks_in_parallel(int64_t count, const Body& body) {
  parallel_for((count + 3) / 4, kWordCost,
               [&](int64_t begin, int64_t end) { body(4 * begin, std::min(count, 4 * end) - 4 * begin); });
}

// More words for an element whose own was rejected. They come from blocks that no tensor is long enough to reach, so
// that a rejection does not shift the other elements.
class SpareWords {
 public:
  SpareWords(RandomKey key, int64_t element) : key_(key), block_(element) {}

  uint64_t next() {
    block_ += uint64_t{1} << 48;
    uint64_t words[2];
    philox(key_, block_, 1, words);
    return words[0];
  }

 private:
  RandomKey key_;
  uint64_t block_;
};

// In [0, 1), from the top 53 bits.
double unit(uint64_t word) { return static_cast<double>(static_cast<int64_t>(word >> 11)) * 0x1p-53; }

// Lemire's method: the high half of word * bound, unless the low half shows a word that would favour some results.
uint64_t below(uint64_t bound, uint64_t word, SpareWords spare) {
  while (word * bound < bound && word * bound < -bound % bound) word = spare.next();
  return static_cast<uint64_t>(static_cast<__uint128_t>(word) * bound >> 64);
}

// Marsaglia and Tsang's ziggurat covers the bell with layers of equal area. Nearly all draws take one multiplication,
// which unlike a vector logarithm rounds alike on every instruction set.
class Ziggurat {
 public:
  Ziggurat() {
    const double tail = std::sqrt(std::numbers::pi / 2) * std::erfc(kTailStart / std::numbers::sqrt2);
    const double area = kTailStart * bell(kTailStart) + tail;
    widths_[0] = area / bell(kTailStart);
    widths_[1] = kTailStart;
    for (size_t i = 1; i + 1 < kLayers; ++i) {
      widths_[i + 1] = std::sqrt(-2 * std::log(area / widths_[i] + bell(widths_[i])));
    }
  }

  double draw(uint64_t word, SpareWords& spare) const {
    for (;; word = spare.next()) {
      const size_t layer = word % kLayers;
      const double x = (2 * unit(word) - 1) * widths_[layer];
      if (std::abs(x) < widths_[layer + 1]) return x;
      if (layer == 0) return std::copysign(draw_tail(spare), x);
      const double bottom = bell(widths_[layer]), top = bell(widths_[layer + 1]);
      if (bottom + unit(spare.next()) * (top - bottom) < bell(x)) return x;
    }
  }

 private:
  static constexpr size_t kLayers = 256;
  static constexpr double kTailStart = 3.6541528853610088;  // Where 256 layers end exactly at the top.

  static double bell(double x) { return std::exp(-x * x / 2); }

  static double draw_tail(SpareWords& spare) {
    for (;;) {
      const double excess = -std::log1p(-unit(spare.next())) / kTailStart;
      if (-2 * std::log1p(-unit(spare.next())) > excess * excess) return kTailStart + excess;
    }
  }

  std::array<double, kLayers + 1> widths_{};
};

}  // namespace

template <class T>
void draw_uniform(RandomKey key, T low, T high, int64_t count, T* out) {
  const T width = high - low, most = std::nextafter(high, low);
  if constexpr (std::is_same_v<T, float>) {
    for_blocks_in_parallel(count, [&](int64_t first, int64_t size) {
      philox_uniform(key, first / 4, size, low, width, most, out + first);
    });
  } else {
    for_words_in_parallel(key, count,
                          [=](int64_t i, uint64_t word) { out[i] = std::min(low + width * unit(word), most); });
  }
}

template <class T>
void draw_normal(RandomKey key, double mean, double deviation, bool truncated, int64_t count, T* out) {
  static const Ziggurat ziggurat;
  for_words_in_parallel(key, count, [=](int64_t i, uint64_t word) {
    SpareWords spare(key, i);
    double x = ziggurat.draw(word, spare);
    while (truncated && std::abs(x) >= 2) x = ziggurat.draw(spare.next(), spare);
    out[i] = static_cast<T>(mean + deviation * x);
  });
}

void draw_integers(RandomKey key, int64_t low, int64_t high, int64_t count, IndexOutput out) {
  const uint64_t span = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  for_words_in_parallel(key, count, [=](int64_t i, uint64_t word) {
    out.set(i, static_cast<int64_t>(low + below(span, word, {key, i})));
  });
}

template <class Index>
void draw_permutation(RandomKey key, int64_t count, Index* out) {
  for_words(key, 0, count, [=](int64_t i, uint64_t word) {
    out[i] = static_cast<Index>(i);
    std::swap(out[i], out[below(i + 1, word, {key, i})]);
  });
}

template <class T>
void draw_categorical(RandomKey key, const T* logits, int64_t rows, int64_t classes, int64_t samples, IndexOutput out) {
  parallel_for(rows, (classes + samples) * 4 * kWordCost, [&](int64_t begin, int64_t end) {
    const Scratch<double> ends(classes);
    for (int64_t r = begin; r < end; ++r) {
      const T* row = logits + r * classes;
      const double largest = *std::max_element(row, row + classes);
      double total = 0;
      for (int64_t j = 0; j < classes; ++j) ends[j] = total += std::exp(row[j] - largest);
      for_words(key, r * samples, (r + 1) * samples, [&](int64_t i, uint64_t word) {
        out.set(i, std::upper_bound(ends.data(), ends.data() + classes - 1, unit(word) * total) - ends.data());
      });
    }
  });
}

template <class T>
void dropout(RandomKey key, double rate, int64_t count, const T* in, T* out) {
  const auto scale = static_cast<T>(1 / (1 - rate));
  if constexpr (std::is_same_v<T, float>) {
    const auto threshold = static_cast<uint32_t>(rate * 0x1p32);
    for_blocks_in_parallel(count, [&](int64_t first, int64_t size) {
      philox_drop(key, first / 4, size, threshold, scale, in + first, out + first);
    });
  } else {
    for_words_in_parallel(key, count,
                          [=](int64_t i, uint64_t word) { out[i] = unit(word) < rate ? 0 : in[i] * scale; });
  }
}

template void draw_uniform(RandomKey, float, float, int64_t, float*);
template void draw_uniform(RandomKey, double, double, int64_t, double*);
template void draw_normal(RandomKey, double, double, bool, int64_t, float*);
template void draw_normal(RandomKey, double, double, bool, int64_t, double*);
template void draw_permutation(RandomKey, int64_t, int32_t*);
template void draw_permutation(RandomKey, int64_t, int64_t*);
template void draw_categorical(RandomKey, const float*, int64_t, int64_t, int64_t, IndexOutput);
template void draw_categorical(RandomKey, const double*, int64_t, int64_t, int64_t, IndexOutput);
template void dropout(RandomKey, double, int64_t, const float*, float*);
template void dropout(RandomKey, double, int64_t, const double*, double*);

}  // namespace tapeflow::kernels
