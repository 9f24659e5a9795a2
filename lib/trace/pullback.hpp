// The gradient of a Call is another Call, which runs the function again under a tape. Its stateful ops give what they
// logged the first time, so nothing random or stateful is recomputed. That one rule serves every order.
#pragma once

#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

void call_gradients(Backward& b);

}  // namespace tapeflow
