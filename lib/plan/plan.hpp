// The name under which Sessions and traced functions know a GraphPlan.
#pragma once

#include "lib/plan/graph_plan.hpp"

namespace tapeflow {

using Plan = GraphPlan;

}  // namespace tapeflow
