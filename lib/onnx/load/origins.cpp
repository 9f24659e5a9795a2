#include "lib/onnx/load/origins.hpp"

#include <algorithm>
#include <sstream>
#include <vector>

#include "lib/onnx/schema.pb.h"

namespace tapeflow::onnx {
namespace {

// In the graph's metadata. It has a line for each input, as in "p_fc_bias: PARAMETER target='fc.bias'".
constexpr std::string_view kSignatureKey = "pkg.torch.export.ExportedProgram.graph_signature";

// In a value's metadata. It lists all that the value was computed from, as in "['fc.weight', 'val_4']".
constexpr std::string_view kSourcesKey = "pkg.onnxscript.optimizer.folded_from";

// In a node's metadata. It lists the modules around the node, and then its own name, as in "['', 'fc', 'linear']".
constexpr std::string_view kScopesKey = "pkg.torch.onnx.name_scopes";

std::vector<std::string> quoted_names(const std::string& text) {
  std::vector<std::string> names;
  std::istringstream pieces(text);
  for (std::string between, name; std::getline(pieces, between, '\'') && std::getline(pieces, name, '\'');) {
    names.push_back(name);
  }
  return names;
}

Origins read_signature(const std::string& signature) {
  Origins origins;
  std::istringstream lines(signature);
  for (std::string line; std::getline(lines, line);) {
    const bool is_parameter = line.find(": PARAMETER ") != std::string::npos;
    for (const std::string& target : quoted_names(line)) {
      origins.emplace(target, is_parameter ? Origin::learned : Origin::fixed);
    }
  }
  return origins;
}

}  // namespace

Origins read_origins(const schema::Graph& graph) {
  const auto signature = std::ranges::find(graph.metadata(), kSignatureKey, &schema::Entry::key);
  if (signature == graph.metadata().end()) return {};
  Origins origins = read_signature(signature->value());

  const auto is_learned = [&](const std::string& name) {
    return origins.contains(name) && origins.at(name) == Origin::learned;
  };
  for (const auto* declarations : {&graph.inputs(), &graph.others()}) {
    for (const schema::Declaration& value : *declarations) {
      const auto sources = std::ranges::find(value.metadata(), kSourcesKey, &schema::Entry::key);
      if (sources == value.metadata().end()) continue;
      const bool has_learned_source = std::ranges::any_of(quoted_names(sources->value()), is_learned);
      origins.emplace(value.name(), has_learned_source ? Origin::learned : Origin::fixed);
    }
  }
  return origins;
}

std::string module_of(const schema::Node& node) {
  const auto scopes = std::ranges::find(node.metadata(), kScopesKey, &schema::Entry::key);
  if (scopes == node.metadata().end()) return "";
  const std::vector<std::string> names = quoted_names(scopes->value());
  return names.size() < 2 ? "" : names[names.size() - 2];
}

}  // namespace tapeflow::onnx
