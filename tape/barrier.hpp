// A step of a computation that tapes could not record, and through which they refuse to take a gradient.
#pragma once

#include <cstdint>

#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {

/// An op that never runs, and is only recorded. Its rule throws its one attribute as the message.
extern const OpDef kBarrier;

/// Stands in a barrier's record for a floating tensor that is known only by its id.
Tensor stand_in_for(uint64_t id);

}  // namespace tapeflow
