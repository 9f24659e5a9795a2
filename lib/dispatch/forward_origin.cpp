#include "lib/dispatch/forward_origin.hpp"

#include "lib/dispatch/value_check.hpp"

namespace tapeflow {

OriginPointer forward_origin(const Tensor& output) {
  // The node comes first, because a backward pass records one with the outputs that it saved, which a trace is fed.
  if (const Origin* node = OriginScope::running_node()) return node->shared_from_this();
  if (const Symbol* symbol = symbol_of(output)) return symbol->graph->origin_of(output);
  return values_are_checked() ? std::make_shared<Origin>(origin_of_op()) : nullptr;
}

}  // namespace tapeflow
