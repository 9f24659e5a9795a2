#include "lib/graphdef/selection.hpp"

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>

#include "lib/io/support/files.hpp"

namespace tapeflow::graphdef {
namespace {

using io::quote;

// The positions of nodes by their names. It refers to the nodes, and keeps no copy.
class NodeIndex {
 public:
  explicit NodeIndex(const Nodes& nodes) : nodes_(nodes) {
    for (const schema::Node& node : nodes) {
      const bool is_new = positions_.emplace(node.name(), positions_.size()).second;
      if (!is_new) fail("two nodes are called {}", quote(node.name()));
    }
  }

  std::optional<int> find(std::string_view edge) const {
    const auto found = positions_.find(Edge(edge).node);
    return found == positions_.end() ? std::nullopt : std::optional(found->second);
  }

  int named_by(std::string_view option, std::string_view edge) const {
    if (const auto position = find(edge)) return *position;
    fail("it has no node {}, which {} names", quote(edge), option);
  }

  // For each node, whether it is among the roots or one of them needs it. Inputs that do not exist are passed over.
  std::vector<bool> needed_by(std::vector<int> roots) const {
    std::vector<bool> is_needed(nodes_.size());
    while (!roots.empty()) {
      const int position = roots.back();
      roots.pop_back();
      if (is_needed[position]) continue;
      is_needed[position] = true;
      for (const std::string& input : nodes_[position].inputs()) {
        if (const auto source = find(input)) roots.push_back(*source);
      }
    }
    return is_needed;
  }

 private:
  const Nodes& nodes_;
  std::map<std::string_view, int> positions_;
};

std::vector<int> roots_of(const NodeIndex& index, const std::vector<int>& fed, const io::ImportOptions& options) {
  std::vector<int> roots = fed;
  for (const std::string& name : options.outputs) roots.push_back(index.named_by(".outputs", name));
  for (const auto& [name, shape] : options.input_shapes) roots.push_back(index.named_by(".input_shapes", name));
  if (!options.outputs.empty()) return roots;

  const std::vector<bool> leads_to_input = index.needed_by(fed);
  for (int position = 0; position < std::ssize(leads_to_input); ++position) {
    if (!leads_to_input[position]) roots.push_back(position);
  }
  return roots;
}

}  // namespace

Edge::Edge(std::string_view text) : node(text), is_control(text.starts_with('^')) {
  if (is_control) node.remove_prefix(1);
  const size_t colon = node.rfind(':');
  if (colon == std::string_view::npos) return;
  const char* end = node.data() + node.size();
  const auto parsed = std::from_chars(node.data() + colon + 1, end, output);
  if (parsed.ec == std::errc() && parsed.ptr == end) node = node.substr(0, colon);
}

Nodes select_nodes(schema::Graph& stored, const io::ImportOptions& options) {
  Nodes nodes;
  for (schema::Node& node : *stored.mutable_nodes()) nodes.push_back(std::move(node));
  const NodeIndex index(nodes);

  std::vector<int> fed;
  fed.reserve(options.inputs.size());
  for (const auto& [name, spec] : options.inputs) fed.push_back(index.named_by(".inputs", name));
  const std::vector<int> roots = roots_of(index, fed, options);
  for (const int position : fed) {
    nodes[position].set_op("Placeholder");
    nodes[position].clear_inputs();
    nodes[position].clear_attrs();
  }

  const std::vector<bool> is_needed = index.needed_by(roots);
  Nodes selected;
  for (size_t position = 0; position < nodes.size(); ++position) {
    if (is_needed[position]) selected.push_back(std::move(nodes[position]));
  }
  return selected;
}

std::vector<const schema::Node*> in_dependency_order(const Nodes& nodes) {
  const NodeIndex index(nodes);
  std::vector<std::vector<int>> users(nodes.size());
  std::vector<int> waiting_for(nodes.size());  // How many of its inputs are not in the order yet.
  std::set<int> ready;
  for (int position = 0; position < std::ssize(nodes); ++position) {
    const schema::Node& node = nodes[position];
    for (const std::string& input : node.inputs()) {
      const std::optional<int> source = index.find(input);
      if (!source) fail("the input {} of the node {} does not exist", quote(input), quote(node.name()));
      users[*source].push_back(position);
    }
    waiting_for[position] = node.inputs_size();
    if (node.inputs().empty()) ready.insert(position);
  }

  std::vector<const schema::Node*> order;
  while (!ready.empty()) {
    const int position = *ready.begin();
    ready.erase(ready.begin());
    order.push_back(&nodes[position]);
    for (const int user : users[position]) {
      --waiting_for[user];
      if (waiting_for[user] == 0) ready.insert(user);
    }
  }
  for (size_t position = 0; position < nodes.size(); ++position) {
    if (waiting_for[position] > 0) fail("the node {} depends on a cycle", quote(nodes[position].name()));
  }
  return order;
}

ReservedNames::ReservedNames(const Nodes& nodes) {
  for (const schema::Node& node : nodes) add(node.name());
}

void ReservedNames::add(const std::string& name) { names_.insert(io::lower_case(name)); }

std::string ReservedNames::free_scope(std::string scope) const {
  while (true) {
    const std::string prefix = io::lower_case(scope);
    const auto next = names_.lower_bound(prefix);
    if (next == names_.end() || !next->starts_with(prefix)) return scope;
    scope.append(std::max<size_t>(1, next->size() - prefix.size()), '_');
  }
}

}  // namespace tapeflow::graphdef
