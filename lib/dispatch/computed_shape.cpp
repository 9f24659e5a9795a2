#include "lib/dispatch/computed_shape.hpp"

#include <vector>

#include "lib/dispatch/checked_call.hpp"

namespace tapeflow {

Shape known_extents(const OpCall& call, int input, int64_t length) {
  const auto* computed = dynamic_cast<const ComputedShape*>(symbol_of(CheckedCall::input_of(call, input)));
  if (computed != nullptr) return computed->known_extents();
  return std::vector<int64_t>(length, Shape::kUnknown);
}

}  // namespace tapeflow
