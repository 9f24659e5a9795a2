// Ops that graphs refuse from some producer version on. `OpDef::deprecated` declares one.
#pragma once

#include "tapeflow/extend/signature.hpp"

namespace tapeflow {

/// Throws if the op was removed in `producer_version` or earlier.
void refuse_removed_op(const Signature& signature, int producer_version);

}  // namespace tapeflow
