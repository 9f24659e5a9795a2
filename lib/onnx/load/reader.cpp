#include "lib/onnx/load/reader.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "lib/io/support/files.hpp"
#include "lib/onnx/format.hpp"
#include "lib/onnx/schema.pb.h"

namespace tapeflow::onnx {
namespace {

constexpr int kOldestOpset = 7;  // Older ones broadcast by other rules.
constexpr int kNewestOpset = 27;

// A function may call others many times, so a small file could otherwise grow without end as they are inlined.
constexpr int64_t kMostNodes = 1'000'000;
constexpr int64_t kMostValues = 4'000'000;
constexpr uint64_t kMostInlinedBytes = uint64_t{256} << 20;
constexpr int kMostNesting = 64;

bool is_own_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

template <class Opsets>
int opset_among(const Opsets& opsets, int otherwise) {
  for (const schema::Opset& opset : opsets) {
    if (!is_own_domain(opset.domain())) continue;
    if (opset.version() < kOldestOpset || opset.version() > kNewestOpset) {
      fail("it has opset {}, and tapeflow reads {} to {}; onnx.version_converter can change a model's opset",
           opset.version(), kOldestOpset, kNewestOpset);
    }
    return static_cast<int>(opset.version());
  }
  return otherwise;
}

// Throws for a type that tapeflow lacks.
io::OnnxPort read_port(const schema::Declaration& declaration) {
  io::OnnxPort port{.name = declaration.name()};
  if (!declaration.type().has_tensor()) fail("a type that is no tensor");
  const schema::Type::OfTensor& type = declaration.type().tensor();
  port.dtype = computed_dtype(type.element_type());
  if (!type.has_shape()) return port;

  port.shape.emplace();
  for (const schema::Shape::Axis& axis : type.shape().axes()) {
    port.shape->push_back(axis.has_extent() && axis.extent() >= 0 ? axis.extent() : Shape::kUnknown);
    port.symbols.push_back(axis.symbol());
  }
  return port;
}

// A port with only its name if its type is absent, or is one that tapeflow lacks. `problem` then says which.
io::OnnxPort read_port(const schema::Declaration& declaration, std::string& problem) {
  try {
    return read_port(declaration);
  } catch (const Error& error) {
    problem = error.message();
    return {.name = declaration.name()};
  }
}

io::OnnxPort read_output_port(const schema::Declaration& declaration) {
  std::string problem;  // The node that computes the output reports it.
  return read_port(declaration, problem);
}

struct Scope;

// An attribute, and the scope in which a graph in it finds its names.
struct BoundAttribute {
  const schema::Attribute* stored;
  const Scope* scope;
};

// The names of one graph or of one call of a function.
struct Scope {
  const Scope* outer = nullptr;  // Null for the model and for a function, which sees only its arguments.
  int opset = 0;
  const std::map<std::string, BoundAttribute>* arguments = nullptr;  // The attributes of the function that it is in.
  std::unordered_map<std::string, Slot> slots = {};

  Scope nested() const { return {.outer = this, .opset = opset, .arguments = arguments}; }

  Slot find(const std::string& name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->slots.find(name); found != scope->slots.end()) return found->second;
    }
    fail("nothing before it gives the value {}", io::quote(name));
  }

  void bind(const std::string& name, Slot slot) {
    if (!name.empty() && !slots.emplace(name, slot).second) fail("two values have the name {}", io::quote(name));
  }

  // Follows a reference to an attribute of the function's caller, who may have left it out.
  std::optional<BoundAttribute> resolve(const schema::Attribute& attribute) const {
    if (attribute.reference().empty()) return BoundAttribute{&attribute, this};
    if (arguments == nullptr) {
      fail("the attribute {} refers to a function, but is in none", io::quote(attribute.name()));
    }
    const auto found = arguments->find(attribute.reference());
    return found == arguments->end() ? std::nullopt : std::optional(found->second);
  }
};

class Reader {
 public:
  Reader(const schema::Model& stored, TensorReader& tensors) : stored_(stored), tensors_(tensors) {
    for (const schema::Function& function : stored.functions()) {
      functions_[{function.domain(), function.name(), function.overload()}] = &function;
    }
  }

  ReadModel read(const Texts& outputs) && {
    Scope scope{.opset = opset_among(stored_.opsets(), 0)};
    Model& model = result_.model;
    result_.origins = read_origins(stored_.graph());
    for (const schema::Declaration* input : read_graph(stored_.graph(), scope, model.graph)) {
      model.declared_inputs.push_back(read_port(*input, result_.input_problems.emplace_back()));
    }
    if (!outputs.empty()) choose_outputs(outputs, scope);
    if (model.graph.outputs.empty()) fail("it has no outputs");
    return std::move(result_);
  }

 private:
  Slot new_slot() {
    Values& constants = result_.model.constants;
    if (std::ssize(constants) == kMostValues) fail("it has over {} values, which is the limit", kMostValues);
    constants.emplace_back();
    return static_cast<Slot>(constants.size() - 1);
  }

  // Returns the declarations of the inputs that are not initializers.
  std::vector<const schema::Declaration*> read_graph(const schema::Graph& stored, Scope& scope, Graph& graph) {
    if (!stored.sparse_initializers().empty()) fail("it has sparse initializers, which tapeflow does not read");
    for (const schema::Tensor& tensor : stored.initializers()) {
      result_.initializers.push_back({new_slot(), &tensor, tensor.name()});
      scope.bind(tensor.name(), result_.initializers.back().slot);
    }
    const Slot first_input = static_cast<Slot>(result_.model.constants.size());
    std::vector<const schema::Declaration*> inputs;
    for (const schema::Declaration& input : stored.inputs()) {
      const auto earlier = scope.slots.find(input.name());
      if (earlier != scope.slots.end() && earlier->second < first_input) continue;
      inputs.push_back(&input);
      graph.inputs.push_back(new_slot());
      scope.bind(input.name(), graph.inputs.back());
    }

    for (const schema::Node& node : stored.nodes()) read_node(node, scope, graph);
    for (const schema::Declaration& output : stored.outputs()) {
      graph.outputs.push_back(find_output(output.name(), scope));
      graph.declared_outputs.push_back(read_output_port(output));
    }
    return inputs;
  }

  static Slot find_output(const std::string& name, const Scope& scope) {
    const Slot slot = io::with_context("among the outputs", [&] { return scope.find(name); });
    if (slot == kNoSlot) fail("the output {} is an optional value that was left out", io::quote(name));
    return slot;
  }

  void choose_outputs(const Texts& names, const Scope& scope) {
    Graph& graph = result_.model.graph;
    graph.outputs.clear();
    graph.declared_outputs.clear();
    for (const std::string& name : names) {
      if (!scope.slots.contains(name)) fail("it has no value {} to give as an output", io::quote(name));
      graph.outputs.push_back(find_output(name, scope));
      io::OnnxPort& port = graph.declared_outputs.emplace_back(io::OnnxPort{.name = name});
      for (const auto* declarations : {&stored_.graph().others(), &stored_.graph().outputs()}) {
        for (const schema::Declaration& declaration : *declarations) {
          if (declaration.name() == name) port = read_output_port(declaration);
        }
      }
    }
  }

  void read_node(const schema::Node& stored, Scope& scope, Graph& graph) {
    if (++num_nodes_ > kMostNodes) fail("it has over {} nodes, which is the limit", kMostNodes);
    const bool is_own = is_own_domain(stored.domain());
    Node node{.op = is_own ? stored.op() : stored.domain() + "." + stored.op(),
              .name = stored.name().empty() && !stored.outputs().empty() ? stored.outputs(0) : stored.name()};
    for (const std::string& input : stored.inputs()) {
      const auto find = [&] { return input.empty() ? kNoSlot : scope.find(input); };
      node.inputs.push_back(io::with_context("the node " + io::quote(node.name), find));
    }

    const auto function = functions_.find({stored.domain(), stored.op(), stored.overload()});
    if (function != functions_.end()) {
      inline_function(*function->second, stored, node.inputs, scope, graph);
    } else if (is_own && is_plain_identity(stored)) {
      // An Identity only adds a name for its input. So a weight is found by the layer that uses it, under any of its
      // names.
      const std::string& name = stored.outputs(0);
      scope.bind(name, names_merged_parameter(stored, graph) ? own_copy(node.inputs[0], name) : node.inputs[0]);
    } else {
      if (is_own && scope.opset == 0) fail("it does not say which opset its ops follow");
      read_attributes(stored, scope, node);
      const std::string module = module_of(stored);
      for (Slot& input : node.inputs) input = parameter_of(module, input, scope);
      if (node.op == "BatchNormalization") separate_statistics(node, module.empty() ? node.name : module);
      for (const std::string& output : stored.outputs()) {
        node.outputs.push_back(output.empty() ? kNoSlot : new_slot());
        scope.bind(output, node.outputs.back());
      }
      graph.nodes.push_back(std::move(node));
    }
  }

  static bool is_plain_identity(const schema::Node& node) {
    return node.op() == "Identity" && node.inputs_size() == 1 && node.outputs_size() == 1 && node.attributes().empty();
  }

  // Null if the value is no initializer, or has more than one axis.
  const Initializer* find_vector(Slot slot) const {
    const auto found = std::ranges::lower_bound(result_.initializers, slot, {}, &Initializer::slot);
    const bool is_initializer = found != result_.initializers.end() && found->slot == slot;
    return is_initializer && found->stored->extents_size() <= 1 ? &*found : nullptr;
  }

  // PyTorch's exporters store equal tensors once, such as the scales and biases of layers that are not trained yet.
  // They must not be trained as one, so each gets an initializer of its own. Equal matrices are more likely to be one
  // weight that layers share. For those, and for a value that is no initializer, this gives `slot` itself.
  Slot own_copy(Slot slot, const std::string& name) {
    const Initializer* original = find_vector(slot);
    if (original == nullptr) return slot;
    const auto [copy, is_new] = copies_.try_emplace({original->stored, name});
    if (is_new) {
      count_inlined(original->stored->ByteSizeLong() + name.size());
      copy->second = new_slot();
      result_.initializers.push_back({copy->second, original->stored, name});
    }
    return copy->second;
  }

  // PyTorch's older exporter starts a graph with an Identity for each parameter that it merged, whose output has the
  // parameter's path as its name. A name such as "onnx::Conv_12" is different: it belongs to a tensor that the exporter
  // computed, once for each call of what may be a single layer.
  bool names_merged_parameter(const schema::Node& identity, const Graph& graph) const {
    const bool is_at_start = nesting_ == 0 && graph.nodes.empty();
    return stored_.producer() == "pytorch" && is_at_start && identity.name().starts_with("Identity_") &&
           identity.outputs(0).find('.') != std::string::npos;
  }

  // The newer exporter names each node's module. If module "b" reads "a.bias", and has a "b.bias" that the file does
  // not store, the two were merged.
  Slot parameter_of(const std::string& module, Slot input, const Scope& scope) {
    constexpr size_t kLongestPath = 1024;  // This runs for each input, so longer names could take quadratic time.
    const Initializer* vector = find_vector(input);
    if (vector == nullptr || module.empty() || module.size() + vector->name.size() > kLongestPath) return input;
    const std::string own_name = module + "." + vector->name.substr(vector->name.rfind('.') + 1);
    const bool was_merged = result_.origins.contains(own_name) && !scope.slots.contains(own_name);
    return was_merged && own_name != vector->name ? own_copy(input, own_name) : input;
  }

  // An exporter may store equal tensors once, but a batch norm's offset and mean, or its scale and variance, must be
  // separate variables.
  void separate_statistics(Node& batch_norm, const std::string& path) {
    constexpr const char* kSuffixes[] = {".weight", ".bias", ".running_mean", ".running_var"};
    Slots& inputs = batch_norm.inputs;
    if (inputs.size() != 5 || (inputs[2] != inputs[3] && inputs[1] != inputs[4])) return;
    for (size_t i = 1; i < inputs.size(); ++i) inputs[i] = own_copy(inputs[i], path + kSuffixes[i - 1]);
  }

  void read_attributes(const schema::Node& stored, const Scope& scope, Node& node) {
    node.attributes = Attributes(scope.opset);
    for (const schema::Attribute& attribute : stored.attributes()) {
      const std::optional<BoundAttribute> bound = scope.resolve(attribute);
      if (!bound) continue;
      if (bound->stored != &attribute) count_inlined(bound->stored->ByteSizeLong());
      if (bound->stored->kind() == static_cast<int>(AttributeKind::graph)) {
        node.bodies.push_back(read_body(*bound));
        node.attributes.add(attribute.name(), node.bodies.back());
        continue;
      }
      try {
        node.attributes.add(attribute.name(), read_attribute(*bound->stored));
      } catch (const Error& error) {
        node.problem = error.message();
      }
    }
  }

  std::shared_ptr<Graph> read_body(const BoundAttribute& attribute) {
    auto body = std::make_shared<Graph>();
    Scope inner = attribute.scope->nested();
    nest([&] { read_graph(attribute.stored->graph(), inner, *body); });
    return body;
  }

  Attributes::Attribute read_attribute(const schema::Attribute& stored) {
    if (std::in_range<uint8_t>(stored.kind())) {
      switch (static_cast<AttributeKind>(stored.kind())) {
        case AttributeKind::real:
          return double{stored.real()};
        case AttributeKind::integer:
          return stored.integer();
        case AttributeKind::text:
          return stored.text();
        case AttributeKind::tensor:
          return tensors_.read(stored.tensor());
        case AttributeKind::reals:
          return Reals(stored.reals().begin(), stored.reals().end());
        case AttributeKind::integers:
          return Integers(stored.integers().begin(), stored.integers().end());
        case AttributeKind::texts:
          return Texts(stored.texts().begin(), stored.texts().end());
        case AttributeKind::graph:
          break;
      }
    }
    fail("the attribute {}, of kind {}", io::quote(stored.name()), stored.kind());
  }

  void inline_function(const schema::Function& function, const schema::Node& call, const Slots& inputs, Scope& scope,
                       Graph& graph) {
    const std::string name = io::quote(function.name());
    if (std::ssize(inputs) > function.inputs_size() || call.outputs_size() > function.outputs_size()) {
      fail("a call of the function {} has more inputs or outputs than the function", name);
    }
    count_inlined(function.ByteSizeLong());

    std::map<std::string, BoundAttribute> arguments;
    Scope inner{.opset = opset_among(function.opsets(), scope.opset), .arguments = &arguments};
    for (const schema::Attribute& attribute : function.default_attributes()) {
      arguments[attribute.name()] = {&attribute, &inner};
    }
    const std::set<std::string> without_default(function.attributes_without_default().begin(),
                                                function.attributes_without_default().end());
    for (const schema::Attribute& attribute : call.attributes()) {
      if (!arguments.contains(attribute.name()) && !without_default.contains(attribute.name())) {
        fail("the function {} has no attribute {}", name, io::quote(attribute.name()));
      }
      if (const auto bound = scope.resolve(attribute)) arguments[attribute.name()] = *bound;
    }

    for (int i = 0; i < function.inputs_size(); ++i) {
      inner.bind(function.inputs(i), i < std::ssize(inputs) ? inputs[i] : kNoSlot);
    }
    nest([&] {
      for (const schema::Node& node : function.nodes()) read_node(node, inner, graph);
    });
    for (int i = 0; i < call.outputs_size(); ++i) scope.bind(call.outputs(i), inner.find(function.outputs(i)));
  }

  template <class Action>
  void nest(const Action& action) {
    if (++nesting_ > kMostNesting) fail("its functions and graphs are nested over {} deep", kMostNesting);
    action();
    --nesting_;
  }

  void count_inlined(uint64_t bytes) {
    inlined_bytes_ += bytes;
    if (inlined_bytes_ > kMostInlinedBytes) {
      fail("its functions and merged vectors take over {} bytes once inlined", kMostInlinedBytes);
    }
  }

  const schema::Model& stored_;
  TensorReader& tensors_;
  // By domain, name and overload.
  std::map<std::tuple<std::string, std::string, std::string>, const schema::Function*> functions_;
  ReadModel result_;
  std::map<std::pair<const schema::Tensor*, std::string>, Slot> copies_;  // By what is stored, and the copy's name.
  int64_t num_nodes_ = 0;
  uint64_t inlined_bytes_ = 0;
  int nesting_ = 0;
};

}  // namespace

ReadModel read_model(const schema::Model& stored, TensorReader& tensors, const Texts& outputs) {
  return Reader(stored, tensors).read(outputs);
}

}  // namespace tapeflow::onnx
