#include "lib/trace/control/branch/recomputed_call.hpp"

#include "lib/trace/control/branch/branch.hpp"
#include "lib/trace/control/rounding.hpp"

namespace tapeflow {
namespace {

constexpr std::string_view kRecomputeName = "recompute";

}  // namespace

Tensors call_to_recompute(const FunctionPointer& function, const Tensors& inputs) {
  if (!path_depends_on_own_rounding(*function)) {
    return Branch::calling(function, Saving::effects_only)->results(inputs, kRecomputeName);
  }
  // A pinned call with effects could not run twice, so all of it would be saved. Its decisions take less memory.
  if (function->has_effects()) return Branch::calling(function, Saving::decisions_too)->results(inputs, kRecomputeName);

  // The first run drops what the pinned call saves, and the second run computes exactly those values again.
  const TraceResult pinned = trace_body({}, [&](const Tensors&) {
    return Branch::calling(function, Saving::costly_too, Rounding::is_pinned)->results(inputs, kRecomputeName);
  });
  return Branch::calling(pinned.function, Saving::effects_only)->results(pinned.captures, kRecomputeName);
}

Tensors call_to_recompute_on_any_path(const FunctionPointer& function, const Tensors& inputs) {
  return Branch::calling(function, Saving::effects_only, Rounding::is_tolerated)->results(inputs, kRecomputeName);
}

}  // namespace tapeflow
