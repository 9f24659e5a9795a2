// The state behind all random draws. Reading or setting it while tracing is an error.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
namespace tapeflow::random {

/// Everything that the next draw depends on. The process has one, which starts at seed 0.
struct State {
  uint64_t seed = 0;   ///< As given to `set_seed`.
  uint64_t draws = 0;  ///< How many random ops have run since the seed was set.
};

/// Restarts the draws from a seed. They are the same eagerly and traced, and for any number of threads.
void set_seed(uint64_t seed);

/// Reads the state, or restores one that was read earlier.
State get_state();
void set_state(const State& state);

}  // namespace tapeflow::random
#pragma GCC visibility pop
