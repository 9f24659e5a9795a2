// The gradient rule of the op Call.
//
// The gradient is another Call, which runs the function again under a tape. The function's stateful ops give the
// outputs that they logged the first time, so nothing random or stateful is recomputed. One rule serves every order.
#pragma once

#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

void gradients_of_call(Backward& b);

}  // namespace tapeflow
