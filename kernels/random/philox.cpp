#include "kernels/random/philox.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/random/philox.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/sweep-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tapeflow::kernels::HWY_NAMESPACE {

// A lane works on one block. It keeps each 32-bit word in the low half of 64 bits, where the multiplier wants it.
using Words = VectorOf<uint64_t>;
constexpr hn::ScalableTag<uint64_t> kWords;
constexpr int64_t kBlocks = kLanesOf<hn::ScalableTag<uint64_t>>;

HWY_INLINE Words times_low_half(Words x, uint32_t factor) {
#if HWY_TARGET == HWY_SCALAR
  return splat((hn::GetLane(x) & 0xFFFFFFFF) * factor);
#else
  const hn::ScalableTag<uint32_t> halves;
  return hn::MulEven(hn::BitCast(halves, x), hn::Set(halves, factor));
#endif
}

HWY_INLINE Words join(Words low, Words high) {
  return hn::Or(hn::And(low, splat<uint64_t>(0xFFFFFFFF)), hn::ShiftLeft<32>(high));
}

struct Counter {
  Words a, b, c, d;

  HWY_INLINE Counter(Words block, uint64_t draw)
      : a(block), b(hn::ShiftRight<32>(block)), c(splat(draw)), d(splat(draw >> 32)) {}

  HWY_INLINE void mix(Words first_key, Words second_key) {
    const Words from_a = times_low_half(a, 0xD2511F53), from_c = times_low_half(c, 0xCD9E8D57);
    a = hn::Xor(hn::ShiftRight<32>(from_c), hn::Xor(b, first_key));
    c = hn::Xor(hn::ShiftRight<32>(from_a), hn::Xor(d, second_key));
    b = from_c;
    d = from_a;
  }

  HWY_INLINE void store(uint64_t* words) const { hn::StoreInterleaved2(join(a, b), join(c, d), kWords, words); }
};

// Two vectors at a time, since each round waits for the one before.
HWY_INLINE void generate_pair(RandomKey key, uint64_t first_block, uint64_t* words) {
  const Words blocks = hn::Add(hn::Iota(kWords, 0), splat(first_block));
  Counter first(blocks, key.draw), second(hn::Add(blocks, splat<uint64_t>(kBlocks)), key.draw);
  Words first_key = splat(key.seed), second_key = splat(key.seed >> 32);
#pragma GCC unroll 10
  for (int round = 0; round < 10; ++round) {
    first.mix(first_key, second_key);
    second.mix(first_key, second_key);
    first_key = hn::Add(first_key, splat<uint64_t>(0x9E3779B9));
    second_key = hn::Add(second_key, splat<uint64_t>(0xBB67AE85));
  }
  first.store(words);
  second.store(words + 2 * kBlocks);
}

void generate(RandomKey key, uint64_t first_block, int64_t blocks, uint64_t* words) {
  int64_t done = 0;
  for (; done + 2 * kBlocks <= blocks; done += 2 * kBlocks) generate_pair(key, first_block + done, words + 2 * done);
  if (done == blocks) return;
  uint64_t last[4 * kBlocks];
  generate_pair(key, first_block + done, last);
  std::copy_n(last, 2 * (blocks - done), words + 2 * done);
}

// The 32-bit halves of `words`, low before high, from number `first` on.
HWY_INLINE VectorOf<uint32_t> load_halves(const uint64_t* words, int64_t first) {
#if HWY_TARGET == HWY_SCALAR
  return splat(static_cast<uint32_t>(words[first / 2] >> first % 2 * 32));
#else
  return hn::BitCast(hn::ScalableTag<uint32_t>(), hn::Load(kWords, words + first / 2));
#endif
}

// Calls `body(step, bits)` over `count` floats, with 32 bits for each.
template <class Body>
HWY_INLINE void sweep_with_bits(RandomKey key, uint64_t first_block, int64_t count, const Body& body) {
  constexpr int64_t kChunk = 512;
  HWY_ALIGN uint64_t words[kChunk / 2] = {};
  for (int64_t first = 0; first < count; first += kChunk) {
    const int64_t end = std::min(count, first + kChunk);
    generate(key, first_block + first / 4, (end - first + 3) / 4, words);
    sweep<float>(first, end, [&](Step<float> at) HWY_ATTR { body(at, load_halves(words, at.start - first)); });
  }
}

HWY_FLATTEN void fill_uniform(RandomKey key, uint64_t first_block, int64_t count, float low, float width, float most,
                              float* out) {
  sweep_with_bits(key, first_block, count, [=](Step<float> at, VectorOf<uint32_t> bits) HWY_ATTR {
    const auto whole = hn::BitCast(hn::ScalableTag<int32_t>(), hn::ShiftRight<8>(bits));
    const auto unit = hn::Mul(hn::ConvertTo(hn::ScalableTag<float>(), whole), splat(0x1p-24F));
    at.store(hn::Min(hn::Add(splat(low), hn::Mul(splat(width), unit)), splat(most)), out);
  });
}

HWY_FLATTEN void drop(RandomKey key, uint64_t first_block, int64_t count, uint32_t threshold, float scale,
                      const float* in, float* out) {
  sweep_with_bits(key, first_block, count, [=](Step<float> at, VectorOf<uint32_t> bits) HWY_ATTR {
    const auto dropped = hn::RebindMask(hn::ScalableTag<float>(), hn::Lt(bits, splat(threshold)));
    at.store(hn::IfThenZeroElse(dropped, hn::Mul(at.load(in), splat(scale))), out);
  });
}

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

void philox_uniform(RandomKey key, uint64_t first_block, int64_t count, float low, float width, float most,
                    float* out) {
  HWY_DYNAMIC_DISPATCH(fill_uniform)(key, first_block, count, low, width, most, out);
}

void philox_drop(RandomKey key, uint64_t first_block, int64_t count, uint32_t threshold, float scale, const float* in,
                 float* out) {
  HWY_DYNAMIC_DISPATCH(drop)(key, first_block, count, threshold, scale, in, out);
}

}  // namespace tapeflow::kernels
#endif
