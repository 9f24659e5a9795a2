// Checks of the inputs of ops whose translations would otherwise broadcast a wrong shape.
#pragma once

#include "lib/onnx/load/translation.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/ensure.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::onnx {

inline void require_rank(const Value& value, int rank, std::string_view name) {
  if (value.rank() != rank) fail("{} must have {} axes, but has the shape {}", name, rank, value.shape());
}

/// Returns `value`, and throws unless it has these extents: at once if they are known, and otherwise when the trace
/// runs.
inline Value with_extents(const Value& value, const Extents& extents, std::string_view name) {
  const Shape wanted = known_shape(extents);
  if (!value.shape().is_compatible_with(wanted)) fail("{} must have the shape {}, not {}", name, wanted, value.shape());

  Tensor stored = value.stored();
  Extents stored_extents;
  for (const int64_t axis : value.order()) {
    const Extent& extent = stored_extents.emplace_back(extents[axis]);
    if (extent.is_known()) continue;
    const Tensor own = value.extent(axis).tensor();
    const std::string message = fmt::format("the axis {} of {} must have the extent {{}}, not {{}}", axis, name);
    stored = ensure(stored, own == extent.tensor(), message, {extent.tensor(), own});
  }
  return value.with_stored(with_shape(stored, known_shape(stored_extents)));
}

}  // namespace tapeflow::onnx
