#include "kernels/random/philox.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/random/philox.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/for_each_vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {
namespace {

// The constants of Philox4x32-10.
constexpr int kRounds = 10;
constexpr uint32_t kMultiplier0 = 0xD2511F53;
constexpr uint32_t kMultiplier1 = 0xCD9E8D57;
constexpr uint64_t kKeyIncrement0 = 0x9E3779B9;
constexpr uint64_t kKeyIncrement1 = 0xBB67AE85;

// Each 64-bit lane works on one block. A 32-bit value is kept in the low half of its lane, where the widening multiply
// reads it, and the high half is ignored.
using Words = VectorOf<uint64_t>;
constexpr hn::ScalableTag<uint64_t> kWordTag;
constexpr int64_t kBlocksPerVector = kLanesOf<hn::ScalableTag<uint64_t>>;

/// The 64-bit product of `factor` and the low half of each lane.
HWY_INLINE Words times_low_half(Words x, uint32_t factor) {
#if HWY_TARGET == HWY_SCALAR
  return splat((hn::GetLane(x) & 0xFFFFFFFF) * factor);
#else
  const hn::ScalableTag<uint32_t> halves;
  return hn::MulEven(hn::BitCast(halves, x), hn::Set(halves, factor));
#endif
}

HWY_INLINE Words join_halves(Words low, Words high) {
  return hn::Or(hn::And(low, splat<uint64_t>(0xFFFFFFFF)), hn::ShiftLeft<32>(high));
}

/// The four 32-bit values of each block. They start as its counter, and the rounds turn them into its random bits.
struct PhiloxState {
  Words x0;
  Words x1;
  Words x2;
  Words x3;

  HWY_INLINE PhiloxState(Words block, uint64_t draw)
      : x0(block), x1(hn::ShiftRight<32>(block)), x2(splat(draw)), x3(splat(draw >> 32)) {}

  HWY_INLINE void apply_round(Words key0, Words key1) {
    const Words product0 = times_low_half(x0, kMultiplier0);
    const Words product1 = times_low_half(x2, kMultiplier1);
    x0 = hn::Xor(hn::ShiftRight<32>(product1), hn::Xor(x1, key0));
    x2 = hn::Xor(hn::ShiftRight<32>(product0), hn::Xor(x3, key1));
    x1 = product1;
    x3 = product0;
  }

  HWY_INLINE void store(uint64_t* words) const {
    hn::StoreInterleaved2(join_halves(x0, x1), join_halves(x2, x3), kWordTag, words);
  }
};

// Each round depends on the one before, so two vectors of blocks are interleaved to hide the latency.
constexpr int64_t kBlocksPerBatch = 2 * kBlocksPerVector;

HWY_INLINE void generate_batch(RandomKey key, uint64_t first_block, uint64_t* words) {
  const Words blocks = hn::Add(hn::Iota(kWordTag, 0), splat(first_block));
  PhiloxState first(blocks, key.draw);
  PhiloxState second(hn::Add(blocks, splat<uint64_t>(kBlocksPerVector)), key.draw);

  Words key0 = splat(key.seed);
  Words key1 = splat(key.seed >> 32);
#pragma GCC unroll 10
  for (int round = 0; round < kRounds; ++round) {
    first.apply_round(key0, key1);
    second.apply_round(key0, key1);
    key0 = hn::Add(key0, splat(kKeyIncrement0));
    key1 = hn::Add(key1, splat(kKeyIncrement1));
  }

  first.store(words);
  second.store(words + kWordsPerBlock * kBlocksPerVector);
}

void generate(RandomKey key, uint64_t first_block, int64_t blocks, uint64_t* words) {
  int64_t done = 0;
  for (; done + kBlocksPerBatch <= blocks; done += kBlocksPerBatch) {
    generate_batch(key, first_block + done, words + kWordsPerBlock * done);
  }
  if (done == blocks) return;

  uint64_t last_batch[kWordsPerBlock * kBlocksPerBatch];
  generate_batch(key, first_block + done, last_batch);
  std::copy_n(last_batch, kWordsPerBlock * (blocks - done), words + kWordsPerBlock * done);
}

/// Reads `words` as an array of 32-bit values, low half first, and loads the vector that starts at index `first`.
HWY_INLINE VectorOf<uint32_t> load_halves(const uint64_t* words, int64_t first) {
#if HWY_TARGET == HWY_SCALAR
  const int64_t shift = first % 2 * 32;
  return splat(static_cast<uint32_t>(words[first / 2] >> shift));
#else
  return hn::BitCast(hn::ScalableTag<uint32_t>(), hn::Load(kWordTag, words + first / 2));
#endif
}

/// Covers `count` floats with calls of `body(slice, bits)`, where `bits` has 32 random bits for each element.
template <class Body>
HWY_INLINE void for_each_vector_with_bits(RandomKey key, uint64_t first_block, int64_t count, const Body& body) {
  constexpr int64_t kFloatsPerChunk = 512;
  HWY_ALIGN uint64_t words[kFloatsPerChunk / kFloatsPerBlock * kWordsPerBlock] = {};
  for (int64_t first = 0; first < count; first += kFloatsPerChunk) {
    const int64_t end = std::min(count, first + kFloatsPerChunk);
    const int64_t blocks = (end - first + kFloatsPerBlock - 1) / kFloatsPerBlock;
    generate(key, first_block + first / kFloatsPerBlock, blocks, words);
    for_each_vector<float>(first, end, [&](VectorSlice<float> at) HWY_ATTR {
      const auto bits = load_halves(words, at.start - first);
      body(at, bits);
    });
  }
}

HWY_FLATTEN void fill_uniform(RandomKey key, uint64_t first_block, int64_t count, float low, float width, float largest,
                              float* out) {
  for_each_vector_with_bits(key, first_block, count, [=](VectorSlice<float> at, VectorOf<uint32_t> bits) HWY_ATTR {
    const auto top_24_bits = hn::BitCast(hn::ScalableTag<int32_t>(), hn::ShiftRight<8>(bits));
    const auto unit = hn::Mul(hn::ConvertTo(hn::ScalableTag<float>(), top_24_bits), splat(0x1p-24F));
    // A fused multiply-add would round differently on targets that have one and targets that do not.
    const auto value = hn::Add(splat(low), hn::Mul(splat(width), unit));
    at.store(hn::Min(value, splat(largest)), out);
  });
}

HWY_FLATTEN void drop(RandomKey key, uint64_t first_block, int64_t count, uint32_t threshold, float scale,
                      const float* in, float* out) {
  for_each_vector_with_bits(key, first_block, count, [=](VectorSlice<float> at, VectorOf<uint32_t> bits) HWY_ATTR {
    const auto dropped = hn::RebindMask(hn::ScalableTag<float>(), hn::Lt(bits, splat(threshold)));
    at.store(hn::IfThenZeroElse(dropped, hn::Mul(at.load(in), splat(scale))), out);
  });
}

}  // namespace
}  // namespace tapeflow::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapeflow::kernels {

HWY_EXPORT(generate);
HWY_EXPORT(fill_uniform);
HWY_EXPORT(drop);

void philox(RandomKey key, uint64_t first_block, int64_t blocks, uint64_t* words) {
  HWY_DYNAMIC_DISPATCH(generate)(key, first_block, blocks, words);
}

void philox_uniform(RandomKey key, uint64_t first_block, int64_t count, float low, float width, float largest,
                    float* out) {
  HWY_DYNAMIC_DISPATCH(fill_uniform)(key, first_block, count, low, width, largest, out);
}

void philox_drop(RandomKey key, uint64_t first_block, int64_t count, uint32_t threshold, float scale, const float* in,
                 float* out) {
  HWY_DYNAMIC_DISPATCH(drop)(key, first_block, count, threshold, scale, in, out);
}

}  // namespace tapeflow::kernels
#endif
