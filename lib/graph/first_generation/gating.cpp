#include "lib/graph/first_generation/gating.hpp"

#include <algorithm>

#include "lib/ops/support/gradient_sum.hpp"
#include "tapeflow/graph/graph.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow {

Gradients gated(Gradients gradients) {
  Tensors values;
  for (const Gradient& gradient : gradients) {
    if (gradient.connected()) values.push_back(values_of(gradient));
  }

  const ScopeGuard scope = name_scope("tuple");
  const ScopeGuard after_all = control_dependencies({group(values)});
  const auto waiting_copy = [](const Tensor& value) { return identity(value, {.name = "control_dependency"}); };
  return map_values(std::move(gradients), waiting_copy);
}

void gate_results_of_rule(std::span<Gradient> results) {
  const auto is_connected = [](const Gradient& result) { return result.connected(); };
  if (std::count_if(results.begin(), results.end(), is_connected) < 2) return;

  Gradients waiting = gated(Gradients(results.begin(), results.end()));
  std::move(waiting.begin(), waiting.end(), results.begin());
}

}  // namespace tapeflow
