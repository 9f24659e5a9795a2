// Which random draws can be written.
//
// A draw of tapeflow is a pure function of its key, so a backward pass may repeat it in place of saving its result.
// ONNX's draws have no key, and give new numbers each time. They mean the same only if no key is used twice.
#pragma once

#include <set>

#include "lib/trace/flat_trace.hpp"

namespace tapeflow::onnx::save {

/// Whether it is a draw that has a rule.
bool is_written_draw(const OpDef& op);

/// The random keys that only one step reads, and that are new each time it runs.
std::set<FlatTrace::Id> fresh_keys(const FlatTrace& trace);

/// The results of the uniform draws that are compared as in `draw >= rate`. Attention and loaded models make their
/// masks for dropout that way, which in a saved model would mean that training mode was left on by mistake.
std::set<FlatTrace::Id> draws_for_dropout(const FlatTrace& trace);

}  // namespace tapeflow::onnx::save
