// The op that holds a value in a graph.
#pragma once

#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {

/// Its attributes are the value and its dtype. Graphs also use it for the concrete tensors that they capture.
extern const OpDef kConst;

}  // namespace tapeflow
