// Philox4x32-10 (Salmon et al., 2011), whose output is a function of a key and a counter and so needs no state.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// Identifies one stream of random bits.
struct RandomKey {
  uint64_t seed;  // The key of Philox.
  uint64_t draw;  // The high half of the counter. The low half is the number of a block in the stream.
};

/// A block of the stream is 128 bits: two 64-bit words, or the bits for four float32 elements.
inline constexpr int64_t kWordsPerBlock = 2;
inline constexpr int64_t kFloatsPerBlock = 4;

/// Writes `blocks` blocks of the stream to `words`.
void philox(RandomKey key, uint64_t first_block, int64_t blocks, uint64_t* words);

// The next two functions run on the calling thread, and use 32 bits of the stream per element, from `first_block` on.

/// Fills `out` with `min(low + width * u, largest)`, where u is a random multiple of 2^-24 in [0, 1).
void philox_uniform(RandomKey key, uint64_t first_block, int64_t count, float low, float width, float largest,
                    float* out);

/// Gives zero where an element's random bits are below `threshold`, and `in * scale` elsewhere.
void philox_drop(RandomKey key, uint64_t first_block, int64_t count, uint32_t threshold, float scale, const float* in,
                 float* out);

}  // namespace tapeflow::kernels
