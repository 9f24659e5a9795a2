// The elements are found on demand, by running the ops that lead to a tensor twice: on their values, with a stand-in
// for each unknown element, and on flags that say which elements are known.
#include "lib/graph/partly_known.hpp"

#include <algorithm>
#include <map>
#include <string_view>
#include <vector>

#include "lib/dispatch/checked_call.hpp"
#include "lib/dispatch/computed_shape.hpp"
#include "lib/dispatch/signature.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"

namespace tapeflow {
namespace {

// Given the flags of its inputs, each of these ops computes the flags of its outputs. Prod does so because the product
// of flags is 1 only if all are. The others only move elements.
constexpr std::string_view kMovingOps[] = {"ConcatV2", "EnsureShape",  "ExpandDims",   "GatherV2", "Identity", "Pack",
                                           "Prod",     "Reshape",      "ReverseV2",    "Slice",    "Split",    "SplitV",
                                           "Squeeze",  "StopGradient", "StridedSlice", "Unpack"};

// It bounds the time for each question, and the depth of the recursion.
constexpr int kMostNodesToVisit = 128;

// It is a valid divisor.
constexpr int64_t kStandIn = 1;

/// Both are empty handles if no element is known.
struct Elements {
  Tensor values;
  Tensor flags;  // int64, with 1 where the value is known and 0 elsewhere.

  bool any_known() const { return flags.defined() && std::ranges::count(flags.to_vector<int64_t>(), 1) > 0; }
  bool all_known() const { return flags.defined() && std::ranges::count(flags.to_vector<int64_t>(), 0) == 0; }
};

bool can_be_partly_known(const NodeOutput& output) {
  const auto& [dtype, shape] = output.spec;
  return output.role == Role::value && !is_floating(dtype) && shape.is_fully_defined() &&
         shape.num_elements() <= kMostKnownElements;
}

bool moves_elements(const Node& node) { return std::ranges::count(kMovingOps, node.op->name()) > 0; }

bool computes_each_element(const Node& node) { return is_elementwise(*node.op) || node.op == &patterns::cast; }

/// Whether the input is an axis, an index or the like, rather than elements that the op moves.
bool is_setting(const Node& node, int input) {
  const Signature& signature = node.op->signature();
  return InputLayout(signature, node.inputs.size()).arg_at(input).type_attr != signature.outputs[0].type_attr;
}

Tensor filled(const Shape& shape, int64_t number) {
  const std::vector<int64_t> numbers(shape.num_elements(), number);
  return copy_tensor(int64, shape, numbers.data());
}

Elements elements_of_shape(const Shape& shape, DType dtype) {
  std::vector<int64_t> values;
  std::vector<int64_t> flags;
  for (const int64_t extent : shape) {
    const bool is_known = extent != Shape::kUnknown && (dtype == int64 || extent <= INT32_MAX);
    values.push_back(is_known ? extent : kStandIn);
    flags.push_back(is_known ? 1 : 0);
  }
  return {.values = convert_tensor(copy_tensor(int64, {shape.rank()}, values.data()), dtype),
          .flags = copy_tensor(int64, {shape.rank()}, flags.data())};
}

Tensors run_op(const OpDef& op, const Tensors& inputs, ListOf<Attr> attrs) {
  const std::vector<Input> views(inputs.begin(), inputs.end());
  const CheckedCall checked(op, views, attrs);
  Tensors outputs(checked.outputs.size());
  checked.run(outputs);
  return outputs;
}

/// The flags of an elementwise op's result, from those of its operands.
Tensor broadcast_product(const Tensors& flags) {
  Tensor product = filled({}, 1);
  for (const Tensor& factor : flags) product = run_op(patterns::multiply, {product, factor}, {})[0];
  return product;
}

class PartialEvaluator {
 public:
  explicit PartialEvaluator(const GraphImpl& graph) : graph_(graph) {}

  Elements at(Endpoint endpoint) {
    const NodeOutput& output = graph_.output(endpoint);
    if (!can_be_partly_known(output)) return {};
    if (output.known.defined()) return {.values = output.known, .flags = filled(output.spec.shape, 1)};

    if (!found_.contains(endpoint.node)) {
      if (++visited_ > kMostNodesToVisit) return {};
      found_[endpoint.node] = outputs_of(graph_.node(endpoint.node));
    }
    const std::vector<Elements>& outputs = found_.at(endpoint.node);
    return outputs.empty() ? Elements() : outputs[endpoint.output];
  }

  /// Empty if nothing is known. The node need not be in the graph yet.
  std::vector<Elements> outputs_of(const Node& node) {
    if (node.op->name() == "Shape") {
      return {elements_of_shape(graph_.output(node.inputs[0]).spec.shape, node.outputs[0].spec.dtype)};
    }
    if (!moves_elements(node) && !computes_each_element(node)) return {};
    try {
      return run(node);
    } catch (const Error&) {
      return {};  // If a stand-in did not cause it, the error is reported when the node runs.
    }
  }

 private:
  std::vector<Elements> run(const Node& node) {
    const bool moves = moves_elements(node);
    Tensors values;
    Tensors flags;
    bool any_known = false;
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      const NodeOutput& source = graph_.output(node.inputs[input]);
      if (!can_be_partly_known(source)) return {};
      if (moves && is_setting(node, input)) {
        if (!source.known.defined()) return {};
        values.push_back(source.known);
        flags.push_back(source.known);
      } else if (const Elements elements = at(node.inputs[input]); elements.any_known()) {
        any_known = true;
        values.push_back(elements.values);
        flags.push_back(elements.flags);
      } else if (moves) {
        values.push_back(convert_tensor(filled(source.spec.shape, kStandIn), source.spec.dtype));
        flags.push_back(filled(source.spec.shape, 0));
      } else {
        return {};
      }
    }
    if (!any_known) return {};

    values = run_op(*node.op, values, node.attrs);
    flags = moves ? run_op(*node.op, flags, node.attrs) : Tensors{broadcast_product(flags)};
    std::vector<Elements> outputs;
    for (size_t i = 0; i < values.size(); ++i) outputs.push_back({.values = values[i], .flags = flags[i]});
    return outputs;
  }

  const GraphImpl& graph_;
  std::map<int, std::vector<Elements>> found_;  // By node.
  int visited_ = 0;
};

struct ShapeInGraph final : ComputedShape {
  using ComputedShape::ComputedShape;

  Shape known_extents() const override {
    const auto& owner = static_cast<const GraphImpl&>(*graph);
    const Elements elements = PartialEvaluator(owner).at({node, output});
    std::vector<int64_t> extents(owner.output({node, output}).spec.shape[0], Shape::kUnknown);
    if (!elements.any_known()) return extents;

    const auto values = elements.values.to_vector<int64_t>();
    const auto flags = elements.flags.to_vector<int64_t>();
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      if (flags[axis] == 1 && values[axis] >= 0) extents[axis] = values[axis];
    }
    return extents;
  }
};

}  // namespace

void fold_picked_elements(const GraphImpl& graph, Node& node) {
  if (!moves_elements(node)) return;
  const std::vector<Elements> outputs = PartialEvaluator(graph).outputs_of(node);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].all_known()) node.outputs[i].known = outputs[i].values;
  }
}

bool has_known_elements(const GraphImpl& graph, Endpoint at) {
  return graph.output(at).known.defined() || PartialEvaluator(graph).at(at).any_known();
}

std::unique_ptr<Symbol> make_symbol(GraphImpl& graph, Endpoint at) {
  const NodeOutput& output = graph.output(at);
  const Shape& shape = output.spec.shape;
  const bool can_be_shape = can_be_partly_known(output) && shape.rank() == 1 && shape[0] <= Shape::kMaxRank;
  if (can_be_shape && !output.known.defined()) {
    return std::make_unique<ShapeInGraph>(graph.shared_from_this(), at.node, at.output, Tensor());
  }
  return std::make_unique<Symbol>(graph.shared_from_this(), at.node, at.output, output.known);
}

}  // namespace tapeflow
