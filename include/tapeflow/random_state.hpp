// Seeding the random number generator, and saving its state.
//
// The whole process shares one generator. These functions throw inside a traced function.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
namespace tapeflow::random {

/// The state of the generator, which decides the next draw. A process starts at seed 0.
struct State {
  uint64_t seed = 0;   ///< The seed that was given to `set_seed`.
  uint64_t draws = 0;  ///< How many random ops have run since the seed was set.
};

/// Restarts the random draws from a seed. The draws that follow are the same eagerly and traced, and for any number of
/// threads.
void set_seed(uint64_t seed);

/// Returns the current state.
State get_state();
/// Restores a state that `get_state` returned, so that the draws after it repeat.
void set_state(const State& state);

}  // namespace tapeflow::random
#pragma GCC visibility pop
