#include "lib/dispatch/forward_origin.hpp"

#include "lib/dispatch/value_check.hpp"

namespace tapeflow {

OriginPointer forward_origin(const Tensor& output) {
  if (const Symbol* symbol = symbol_of(output)) return symbol->graph->origin_of(output);
  if (const Origin* node = OriginScope::running_node()) return node->shared_from_this();
  return values_are_checked() ? std::make_shared<Origin>(origin_of_op()) : nullptr;
}

}  // namespace tapeflow
