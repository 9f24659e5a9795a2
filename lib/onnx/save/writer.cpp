#include "lib/onnx/save/writer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "lib/core/errors/fail.hpp"
#include "lib/onnx/format.hpp"
#include "lib/onnx/schema.pb.h"
#include "tapeflow/array.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/identity.hpp"

namespace tapeflow::onnx::save {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores elements with the lowest byte first");

// A constant of at most this many elements is written in each graph that uses it, where shape inference can read it.
constexpr int64_t kSmallConstant = 64;

void write_header(schema::Tensor& place, const Tensor& elements) {
  place.set_element_type(element_type_of(elements.dtype()));
  for (const int64_t extent : elements.shape().to_vector()) place.add_extents(extent);
}

schema::Attribute& add_attribute(schema::Node& node, std::string_view name, AttributeKind kind) {
  schema::Attribute& attribute = *node.add_attributes();
  attribute.set_name(std::string(name));
  attribute.set_kind(static_cast<int>(kind));
  return attribute;
}

void add_attribute(schema::Node& node, std::string_view name, const Attr& value) {
  switch (value.kind()) {
    case AttrKind::boolean:
      return add_attribute(node, name, AttributeKind::integer).set_integer(value.get<bool>() ? 1 : 0);
    case AttrKind::integer:
      return add_attribute(node, name, AttributeKind::integer).set_integer(value.get<int64_t>());
    case AttrKind::type:
      return add_attribute(node, name, AttributeKind::integer).set_integer(element_type_of(value.get<DType>()));
    case AttrKind::floating:
      return add_attribute(node, name, AttributeKind::real).set_real(static_cast<float>(value.get<double>()));
    case AttrKind::string:
      return add_attribute(node, name, AttributeKind::text).set_text(value.get<std::string>());
    case AttrKind::tensor: {
      schema::Tensor& place = *add_attribute(node, name, AttributeKind::tensor).mutable_tensor();
      write_header(place, value.get<Tensor>());
      return place.set_content(std::string(bytes_of(value.get<Tensor>())));
    }
    default: {
      const auto numbers = value.get<Ints>();
      return add_attribute(node, name, AttributeKind::integers).mutable_integers()->Add(numbers.begin(), numbers.end());
    }
  }
}

void write_declaration(schema::Declaration& place, const std::string& name, const Value& value, const Names& symbols) {
  place.set_name(name);
  schema::Type::OfTensor& type = *place.mutable_type()->mutable_tensor();
  type.set_element_type(element_type_of(value.dtype));
  schema::Shape& shape = *type.mutable_shape();
  for (int i = 0; i < value.rank(); ++i) {
    schema::Shape::Axis& axis = *shape.add_axes();
    if (value.shape.dim(i) != Shape::kUnknown) {
      axis.set_extent(value.shape.dim(i));
    } else if (!symbols.empty()) {
      axis.set_symbol(symbols[i]);
    }
  }
}

Names outputs_of(const schema::Node& node) { return {node.outputs().begin(), node.outputs().end()}; }

/// For each axis of the wanted layout, the stored axis that it is, or kNoAxis.
Layout sources_of(const Value& value, const Layout& wanted) {
  Layout sources;
  for (const int axis : wanted) sources.push_back(position_in(value.layout, axis));
  return sources;
}

/// How to get from a tensor to one whose axes are the `sources`: by Squeeze, then Transpose, then Unsqueeze.
struct Rearrangement {
  Rearrangement(int rank, const Layout& sources) {
    Layout kept;
    for (int axis = 0; axis < rank; ++axis) {
      if (position_in(sources, axis) == kNoAxis) {
        dropped.push_back(axis);
      } else {
        kept.push_back(axis);
      }
    }
    for (int axis = 0; axis < std::ssize(sources); ++axis) {
      if (sources[axis] == kNoAxis) {
        added.push_back(axis);
      } else {
        permutation.push_back(position_in(kept, sources[axis]));
      }
    }
  }

  Tensor applied_to(Tensor x) const {
    if (!dropped.empty()) x = squeeze(x, dropped);
    if (!std::ranges::is_sorted(permutation)) x = transpose(x, permutation);
    for (const int64_t axis : added) x = expand_dims(x, axis);
    return x;
  }

  Ints dropped;
  Ints permutation;
  Ints added;
};

Value value_of(const Stored& stored) {
  return {.dtype = stored.elements.dtype(),
          .shape = stored.elements.shape(),
          .layout = plain_layout(stored.elements.rank()),
          .stored = std::make_shared<Stored>(stored)};
}

bool is_small_constant(const Stored& stored) {
  return !stored.is_variable && stored.elements.defined() && stored.elements.size() <= kSmallConstant;
}

}  // namespace

std::string_view bytes_of(const Tensor& tensor) {
  return visit_dtype(tensor.dtype(), [&]<class T>() {
    return std::string_view(reinterpret_cast<const char*>(tensor.values<T>().data()), tensor.size() * sizeof(T));
  });
}

Writer::Writer(schema::Graph& main) : scopes_{{.graph = &main}} { main.set_name("main"); }

std::string Writer::claim(const std::string& wanted) {
  std::string name = wanted;
  while (next_suffix_.contains(name)) name = fmt::format("{}_{}", wanted, next_suffix_[wanted]++);
  next_suffix_[name] = 1;
  return name;
}

const std::string& Writer::graph_name() const { return scopes_.back().graph->name(); }

Writer::Scope& Writer::scope_of(const schema::Graph* graph) {
  return *std::ranges::find(scopes_, graph, &Scope::graph);
}

schema::Node& Writer::add_node(Scope& scope, std::string_view op, const Names& inputs, size_t num_outputs,
                               const Attrs& attrs) {
  schema::Node& node = *scope.graph->add_nodes();
  node.set_op(std::string(op));
  for (const std::string& input : inputs) node.add_inputs(input);
  for (const auto& [name, value] : attrs) add_attribute(node, name, value);
  for (size_t i = 0; i < num_outputs; ++i) {
    node.add_outputs(claim(node.op()));
    if (op != "Constant") computed_in_[*node.outputs().rbegin()] = scope.graph;
  }
  node.set_name(node.outputs(0));
  return node;
}

std::string Writer::add(std::string_view op, const Names& inputs, const Attrs& attrs) {
  return add_node(scopes_.back(), op, inputs, 1, attrs).outputs(0);
}

Names Writer::add_with_outputs(std::string_view op, const Names& inputs, size_t num_outputs, const Attrs& attrs) {
  return outputs_of(add_node(scopes_.back(), op, inputs, num_outputs, attrs));
}

Names Writer::add_with_graphs(std::string_view op, const Names& inputs, size_t num_outputs,
                              const std::vector<InnerGraph>& graphs) {
  // The node comes last, since writing its graphs may add copies of what they use to the graphs around them.
  std::vector<schema::Graph> written(graphs.size());
  for (size_t i = 0; i < graphs.size(); ++i) {
    written[i].set_name(claim(std::string(graphs[i].attribute)));
    scopes_.push_back({.graph = &written[i]});
    graphs[i].write();
    scopes_.pop_back();
  }
  if (num_outputs == 0) return {};
  schema::Node& node = add_node(scopes_.back(), op, inputs, num_outputs, {});
  for (size_t i = 0; i < graphs.size(); ++i) {
    add_attribute(node, graphs[i].attribute, AttributeKind::graph).mutable_graph()->Swap(&written[i]);
  }
  return outputs_of(node);
}

std::string Writer::constant_in(Scope& scope, const Tensor& elements) {
  std::string& name = scope.constants[describe(elements).append(bytes_of(elements))];
  if (name.empty()) name = add_node(scope, "Constant", {}, 1, {{"value", elements}}).outputs(0);
  return name;
}

std::string Writer::constant(const Tensor& elements) { return constant_in(scopes_.back(), elements); }

std::string Writer::scalar(double number, DType dtype) { return constant(cast(tapeflow::constant(number), dtype)); }

std::string Writer::ints(const Ints& numbers) { return constant(tapeflow::constant(numbers)); }

Value Writer::named(const std::string& name, DType dtype, const Shape& shape, const Layout& layout) const {
  const Stored stored{.name = name, .graph = scopes_.back().graph, .order = plain_layout(std::ssize(layout))};
  return {.dtype = dtype, .shape = shape, .layout = layout, .stored = std::make_shared<Stored>(stored)};
}

// A formula gets its constants as tensors, so a large one may come here several times.
Value Writer::constant_value(const Tensor& elements) {
  if (elements.size() <= kSmallConstant) return value_of({.elements = elements});
  const std::string key = fmt::format("{} at {}", describe(elements), fmt::ptr(bytes_of(elements).data()));
  return large_constants_.try_emplace(key, value_of({.elements = elements})).first->second;
}

Value Writer::variable(const std::string& name, const Tensor& elements, bool is_state) const {
  return value_of({.name = name, .elements = elements, .is_variable = true, .is_state = is_state});
}

// Adds a variable or a large constant to the main graph, with its axes in that order.
void Writer::store(Stored& stored, const Layout& order) {
  const Tensor elements = Rearrangement(stored.elements.rank(), order).applied_to(stored.elements);
  stored.graph = scopes_.front().graph;
  stored.order = order;
  if (stored.is_variable) {
    schema::Tensor& place = *stored.graph->add_initializers();
    place.set_name(stored.name);
    if (stored.is_state) place.add_metadata()->set_key(std::string(kStateKey));
    write_header(place, elements);
  } else {
    schema::Node& node = add_node(scopes_.front(), "Constant", {}, 1, {});
    write_header(*add_attribute(node, "value", AttributeKind::tensor).mutable_tensor(), elements);
    stored.name = node.outputs(0);
  }
  unstored_[stored.name] = elements;
}

// The copy goes into the graph of the original, so that a loop does not make it in each iteration.
std::string Writer::write_copy(const Stored& stored, const Layout& sources) {
  Layout in_file;
  for (const int source : sources) in_file.push_back(position_in(stored.order, source));
  const Rearrangement steps(static_cast<int>(stored.order.size()), in_file);

  Scope& scope = scope_of(stored.graph);
  std::string name = stored.name;
  const auto add_with_axes = [&](std::string_view op, const Ints& axes) {
    if (!axes.empty()) {
      name = add_node(scope, op, {name, constant_in(scope, tapeflow::constant(axes))}, 1, {}).outputs(0);
    }
  };
  add_with_axes("Squeeze", steps.dropped);
  if (!std::ranges::is_sorted(steps.permutation)) {
    name = add_node(scope, "Transpose", {name}, 1, {{"perm", steps.permutation}}).outputs(0);
  }
  add_with_axes("Unsqueeze", steps.added);
  return name;
}

std::string Writer::arranged(const Value& value, const Layout& layout) {
  Stored& stored = *value.stored;
  const Layout sources = sources_of(value, layout);
  if (is_small_constant(stored)) {
    return constant(Rearrangement(stored.elements.rank(), sources).applied_to(stored.elements));
  }
  if (stored.graph == nullptr) store(stored, plain_layout(stored.elements.rank()));
  std::string& name = stored.copies[sources];
  if (name.empty()) name = write_copy(stored, sources);
  return name;
}

std::string Writer::arranged_as_filter(Value value, const Layout& layout) {
  // If a reshape has dropped one axis of extent 1 and added another, the stored axis can serve as the new one.
  for (const int axis : layout) {
    const int spare = position_in(value.layout, kNoAxis);
    if (!value.stores(axis) && spare != kNoAxis) value.layout[spare] = axis;
  }
  Stored& stored = *value.stored;
  Layout order = sources_of(value, layout);
  std::erase(order, kNoAxis);
  const bool is_unwritten = stored.graph == nullptr && !is_small_constant(stored);
  if (is_unwritten && std::ssize(order) == stored.elements.rank()) store(stored, order);
  return arranged(value, layout);
}

void Writer::allow_bias(const Value& value) const {
  value.stored->lacks_bias = &*scopes_.back().graph->nodes().rbegin();
}

// This writes the node again, and `finish` drops the first one.
std::string Writer::with_bias(const Value& value, const Value& bias) {
  constexpr int kChannels = 1;  // In the results of both Conv and Gemm.
  const schema::Node* original = value.stored->lacks_bias;
  if (original == nullptr || value.is_shared || value.stored->graph != scopes_.back().graph) return {};
  const bool fits = bias.rank() == 1 && bias.shape.is_fully_defined() && bias.shape.dim(0) == value.shape.dim(-1);
  if (!fits || value.layout[kChannels] != value.rank() - 1) return {};

  const Names inputs = {original->inputs(0), original->inputs(1), plain(bias)};
  schema::Node& node = add_node(scopes_.back(), original->op(), inputs, 1, {});
  *node.mutable_attributes() = original->attributes();
  return node.outputs(0);
}

Value Writer::add_input(const std::string& name, DType dtype, const Shape& shape, const Names& symbols) {
  Value value = named(name, dtype, shape, plain_layout(shape.rank()));
  write_declaration(*scopes_.back().graph->add_inputs(), name, value, symbols);
  return value;
}

void Writer::add_output(const std::string& name, const Value& value, const Names& symbols) {
  // A graph's output must be that of one of its own nodes, and can have only one name.
  std::string source = plain(value);
  if (computed_in_[source] != scopes_.back().graph) source = add("Identity", {source});
  computed_in_.erase(source);
  new_names_[source] = name;
  write_declaration(*scopes_.back().graph->add_outputs(), name, value, symbols);
}

void Writer::declare(const Value& value) {
  write_declaration(*scopes_.back().graph->add_others(), value.stored->name, value, {});
}

void Writer::prune(schema::Graph& graph, std::set<std::string>& needed) const {
  const auto rename = [&](std::string& name) {
    if (const auto found = new_names_.find(name); found != new_names_.end()) name = found->second;
  };
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  for (const schema::Declaration& output : graph.outputs()) needed.insert(output.name());

  auto& nodes = *graph.mutable_nodes();
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    for (std::string& output : *node->mutable_outputs()) rename(output);
    if (std::ranges::none_of(node->outputs(), is_needed)) {
      node->Clear();
      continue;
    }
    for (std::string& input : *node->mutable_inputs()) {
      rename(input);
      needed.insert(input);
    }
    for (schema::Attribute& attribute : *node->mutable_attributes()) {
      if (attribute.has_graph()) prune(*attribute.mutable_graph(), needed);
    }
  }

  const auto erase_if = [](auto& list, const auto& is_dropped) {
    list.erase(std::remove_if(list.begin(), list.end(), is_dropped), list.end());
  };
  erase_if(nodes, [](const schema::Node& node) { return !node.has_op(); });
  erase_if(*graph.mutable_others(), [&](const schema::Declaration& other) { return !is_needed(other.name()); });
  erase_if(*graph.mutable_initializers(), [&](const schema::Tensor& tensor) { return !is_needed(tensor.name()); });
}

std::vector<Writer::Unstored> Writer::finish() {
  schema::Graph& main = *scopes_.front().graph;
  std::set<std::string> needed;
  prune(main, needed);

  std::vector<Unstored> tensors;
  for (schema::Tensor& place : *main.mutable_initializers()) tensors.push_back({&place, unstored_.at(place.name())});
  for (schema::Node& node : *main.mutable_nodes()) {
    const auto found = unstored_.find(node.outputs(0));
    if (found != unstored_.end()) tensors.push_back({node.mutable_attributes(0)->mutable_tensor(), found->second});
  }
  return tensors;
}

}  // namespace tapeflow::onnx::save
