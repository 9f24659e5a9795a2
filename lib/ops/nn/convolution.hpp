// The convolution ops that a plan needs in order to fuse a bias and a ReLU into a convolution.
#pragma once

#include "tapeflow/extend/op_def.hpp"

namespace tapeflow {

extern const OpDef kConv2D;

/// Conv2D with a third input, a bias for each filter, and a last attribute, `relu`. It has no derivative.
extern const OpDef kFusedConv2D;

}  // namespace tapeflow
