// The convolution ops that plans look for and make.
#pragma once

#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {

extern const OpDef kConv2D;

/// Conv2D with a third input, a bias for each filter, and a last attribute, `relu`. It has no derivative.
extern const OpDef kFusedConv2D;

}  // namespace tapeflow
