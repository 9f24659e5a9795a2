// Philox4x32-10 (Salmon et al., 2011), whose output is a function of a key and a counter and so needs no state.
#pragma once

#include <cstdint>

namespace tapeflow::kernels {

/// Names one stream of random bits.
struct RandomKey {
  uint64_t seed;
  uint64_t draw;
};

/// Writes `blocks` blocks of the stream, of two words each. The counter of a block is its number and then `key.draw`.
void philox(RandomKey key, uint64_t first_block, int64_t blocks, uint64_t* words);

// These two spend 32 bits on an element, so block `b` serves elements 4b to 4b + 3. They run on the calling thread.

/// Fills `out` with `min(low + width * u, most)`, where u is a multiple of 2^-24 in [0, 1).
void philox_uniform(RandomKey key, uint64_t first_block, int64_t count, float low, float width, float most, float* out);

/// Gives zero where an element's bits are below `threshold`, and `in * scale` elsewhere.
void philox_drop(RandomKey key, uint64_t first_block, int64_t count, uint32_t threshold, float scale, const float* in,
                 float* out);

}  // namespace tapeflow::kernels
