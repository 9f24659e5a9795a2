// A fixture for tests that build a graph.
#pragma once

#include "tapeflow/graph/session.hpp"
#include "test/support/expect.hpp"

struct InGraph {
  tf::Graph graph;
  tf::Session session{graph};
  tf::ScopeGuard building = graph.as_default();
};
