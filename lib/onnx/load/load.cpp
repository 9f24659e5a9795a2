// The stages of loading a model.
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "lib/io/support/files.hpp"
#include "lib/onnx/format.hpp"
#include "lib/onnx/load/fusion/fusion.hpp"
#include "lib/onnx/load/liveness.hpp"
#include "lib/onnx/load/ops/shape.hpp"
#include "lib/onnx/load/weights.hpp"
#include "lib/onnx/schema.pb.h"
#include "tapeflow/context.hpp"

namespace tapeflow::onnx {
namespace {

schema::Model parse(const std::string& path) {
  const std::string bytes = io::read_file(path, kMaxFileBytes);
  schema::Model stored;
  if (stored.ParseFromString(bytes) && stored.has_graph() && stored.has_ir_version()) return stored;
  if (bytes.starts_with("version https://git-lfs")) {
    fail("it is a Git LFS pointer, and not the model; fetch the model with `git lfs pull`");
  }
  fail("it is no ONNX model, or it is truncated or damaged");
}

// Collects the unsupported ops and attributes, so that one error can list them all.
class Unsupported {
 public:
  void add(std::string what, const std::string& user) { first_users_.emplace(std::move(what), io::quote(user)); }

  void require_none() const {
    if (first_users_.empty()) return;
    Texts items;
    for (const auto& [what, user] : first_users_) items.push_back(fmt::format("{} (in {})", what, user));
    throw Error(fmt::format("it uses what tapeflow does not support: {}", fmt::join(items, ", ")));
  }

 private:
  std::map<std::string, std::string> first_users_;
};

void check_arity(const Node& node, const Row& row) {
  const size_t count = node.inputs.size();
  if (count < row.inputs.least || count > row.inputs.most) fail("{} inputs", count);
  for (size_t i = 0; i < row.inputs.least; ++i) {
    if (node.inputs[i] == kNoSlot) fail("its input {} left out", i);
  }
  for (size_t i = row.most_outputs; i < node.outputs.size(); ++i) {
    if (node.outputs[i] != kNoSlot) fail("its output {}", i);
  }
}

void prepare(Node& node, Unsupported& unsupported) {
  const Row* row = find_row(node.op);
  if (row == nullptr) return unsupported.add("the op " + io::quote(node.op), node.name);
  if (!node.problem.empty()) return unsupported.add(node.op + " with " + node.problem, node.name);
  try {
    check_arity(node, *row);
    node.kind = row->kind;
    node.translation = row->prepare(node.attributes);
  } catch (const Error& error) {
    return unsupported.add(node.op + " with " + error.message(), node.name);
  }
  for (const std::string& name : node.attributes.unread()) {
    unsupported.add(node.op + " with the attribute " + io::quote(name), node.name);
  }
}

// Gives each node its translation, or throws one error for all that have none.
void prepare_nodes(ReadModel& read) {
  Unsupported unsupported;
  for (size_t i = 0; i < read.input_problems.size(); ++i) {
    const std::string& problem = read.input_problems[i];
    if (!problem.empty()) unsupported.add("an input with " + problem, read.model.declared_inputs[i].name);
  }
  for_each_graph(read.model.graph, [&](Graph& graph) {
    for (Node& node : graph.nodes) prepare(node, unsupported);
  });
  unsupported.require_none();
}

void drop_unused_inputs(ReadModel& read, const std::set<Slot>& used) {
  Model& model = read.model;
  for (auto i = std::ssize(model.graph.inputs) - 1; i >= 0; --i) {
    if (used.contains(model.graph.inputs[i])) continue;
    model.graph.inputs.erase(model.graph.inputs.begin() + i);
    model.declared_inputs.erase(model.declared_inputs.begin() + i);
    read.input_problems.erase(read.input_problems.begin() + i);
  }
}

// The values of Constant nodes join the constants among the initializers, where fusion looks for them.
void hoist_constants(Model& model) {
  for_each_graph(model.graph, [&](Graph& graph) {
    std::erase_if(graph.nodes, [&](Node& node) {
      if (node.op != "Constant") return false;
      model.constants[node.outputs[0]] = Value(constant_of(node.attributes)).as_constant();
      return true;
    });
  });
}

}  // namespace
}  // namespace tapeflow::onnx

namespace tapeflow::io {

OnnxModel load_onnx(const std::string& path, const OnnxLoadOptions& options) {
  return with_context(path, [&] {
    const ScopeGuard at_once = init_scope();
    const onnx::schema::Model stored = onnx::parse(path);
    onnx::TensorReader tensors(path);
    onnx::ReadModel read = onnx::read_model(stored, tensors, options.outputs);

    const std::set<onnx::Slot> used = onnx::keep_needed_nodes(read.model.graph);
    if (!options.outputs.empty()) onnx::drop_unused_inputs(read, used);
    onnx::prepare_nodes(read);
    const onnx::WeightRules rules{stored.producer() == onnx::kProducer, options.weights};
    const Tensors weights = onnx::read_initializers(read, used, tensors, rules);

    onnx::hoist_constants(read.model);
    onnx::fuse_layers(read.model);
    onnx::keep_needed_nodes(read.model.graph);
    return OnnxModel(std::make_shared<onnx::Model>(std::move(read.model)), weights);
  });
}

}  // namespace tapeflow::io
