// The one stateful random op. Every draw is a pure function of the key that it gives.
#pragma once

#include "tapeflow/tensor.hpp"

namespace tapeflow {

/// An int64[2] that no other draw of this seed gets: the seed and the draw's number.
Tensor next_random_key();

}  // namespace tapeflow
