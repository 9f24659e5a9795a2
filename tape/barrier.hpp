// A record that stands for work which a tape could not see, and that throws if a gradient reaches it.
#pragma once

#include <cstdint>

#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {

/// An op that is recorded but never run. Its gradient rule throws an Error with its one attribute as the message.
extern const OpDef kBarrier;

/// An empty floating tensor with the given id. In a barrier's record it represents a tensor known only by that id.
Tensor stand_in_for(uint64_t id);

}  // namespace tapeflow
