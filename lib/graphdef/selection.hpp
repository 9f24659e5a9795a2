// Choosing the nodes of a file to import, and putting them in order.
#pragma once

#include <deque>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "lib/graphdef/schema.pb.h"
#include "tapeflow/graph_def.hpp"

namespace tapeflow::graphdef {

/// One entry of a node's inputs: "node", "node:output", or "^node" for a control input.
struct Edge {
  explicit Edge(std::string_view text);

  std::string_view node;
  bool is_control;
  int output = 0;
};

using Nodes = std::deque<schema::Node>;

/// Takes the nodes that the options ask for out of a file. A node that `.inputs` names becomes a Placeholder with no
/// inputs and no attributes.
Nodes select_nodes(schema::Graph& stored, const io::ImportOptions& options);

/// The nodes of a file may come in any order. This sorts them topologically, and otherwise keeps the file's order.
std::vector<const schema::Node*> in_dependency_order(const Nodes& nodes);

/// The names of a file's nodes, which the nodes that an import adds must keep clear of.
class ReservedNames {
 public:
  explicit ReservedNames(const Nodes& nodes);
  void add(const std::string& name);

  /// `scope`, with as many underscores added as it takes for no reserved name to start with it.
  std::string free_scope(std::string scope) const;

 private:
  std::set<std::string> names_;  // In lower case, since names that differ only in case count as one.
};

}  // namespace tapeflow::graphdef
