// Inlining the functions that a file's nodes call. Freezing leaves those that are marked for XLA, such as Keras's
// grouped and channels-first convolutions.
#pragma once

#include "lib/graphdef/selection.hpp"

namespace tapeflow::graphdef {

/// Adds a copy of its function's nodes for each call, and turns the call into an IdentityN of the results.
void inline_calls(Nodes& nodes, const schema::Graph::Library& library);

}  // namespace tapeflow::graphdef
