// Running an imported graph of one input.
#pragma once

#include "tapeflow/graph/session.hpp"

inline tapeflow::Tensor run(const tapeflow::Graph& graph, const tapeflow::Tensor& x, const char* fetch = "Identity:0") {
  return tapeflow::Session(graph).run(graph.get_tensor(fetch), {{graph.get_tensor("x:0"), x}});
}
