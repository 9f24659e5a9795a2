#include "lib/graphdef/partial_shapes.hpp"

#include <algorithm>
#include <cmath>

#include "lib/graph/known_values.hpp"
#include "lib/graphdef/tensorflow_ops.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/constant.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/graph/graph.hpp"

namespace tapeflow::graphdef {
namespace {

// The ops that shapes are computed with.
constexpr std::string_view kShapeOps[] = {"AddV2",    "ConcatV2",     "ExpandDims", "FloorDiv", "GatherV2",
                                          "Identity", "Mul",          "Pack",       "Prod",     "Reshape",
                                          "Slice",    "StridedSlice", "Sub",        "Unpack"};

// Computes small integer tensors eagerly in float64, with NaN for what is unknown, which then spreads by itself.
class PartialEvaluator {
 public:
  // Gives an empty handle if not even the shape of `x` is known, or if it is large.
  Tensor evaluate(const Tensor& x) {
    const Shape shape = x.shape();
    if (!shape.is_fully_defined() || shape.num_elements() > 2 * int64_t{Shape::kMaxRank}) return {};
    const Tensor value = --steps_left_ >= 0 ? compute(x) : Tensor();
    return value.defined() ? value : fill(shape, static_cast<double>(NAN));
  }

 private:
  Tensor compute(const Tensor& x) {
    const Operation node = x.op();
    if (const Tensor known = values_if_known(x); known.defined()) return cast(known, float64);
    if (node.type() == "Shape") {
      const Tensor extents = cast(IntList(node.input(0).shape()).tensor(), float64);
      return where(extents < 0, NAN, extents);
    }
    if (std::ranges::find(kShapeOps, node.type()) == std::end(kShapeOps)) return {};

    Tensors inputs;
    for (const Tensor& input : node.inputs()) {
      inputs.push_back(is_index(node, inputs.size()) ? values_if_known(input) : evaluate(input));
      if (!inputs.back().defined()) return {};
    }
    const Tensors outputs = node.outputs();
    const auto position = std::ranges::find(outputs, x.name(), &Tensor::name) - outputs.begin();
    return run_like(node, inputs)[position];
  }

  static bool is_index(const Operation& node, size_t input) {
    if (node.type() == "ConcatV2") return input + 1 == node.inputs().size();
    if (node.type() == "Pack") return false;
    const Signature& signature = find_op(node.type()).signature();
    return signature.inputs[static_cast<int>(input)].type_attr != signature.inputs[0].type_attr;
  }

  int steps_left_ = 128;  // It bounds the time for each shape, and the depth of the recursion.
};

}  // namespace

Shape with_known_entries(Shape shape, const Tensor& extents) {
  if (shape.is_fully_defined() || extents.shape() != Shape{shape.rank()}) return shape;
  const ScopeGuard eagerly = init_scope();
  const std::vector<double> entries = PartialEvaluator().evaluate(extents).to_vector<double>();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const bool is_known = entries[axis] >= 0 && entries[axis] <= INT32_MAX;
    if (is_known) shape.set(axis, static_cast<int64_t>(entries[axis]));
  }
  return shape;
}

}  // namespace tapeflow::graphdef
