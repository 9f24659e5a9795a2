#include "lib/transform/unit_vectors.hpp"

#include <algorithm>
#include <set>

#include "lib/dispatch/context.hpp"
#include "lib/graph/liveness.hpp"
#include "lib/ops/support/op.hpp"
#include "lib/ops/support/patterns.hpp"
#include "tapeflow/array.hpp"

namespace tapeflow {
namespace {

// Pieces of the unit vector up to this size are computed at once, to see which of them are zero.
constexpr int64_t kMostElementsToEvaluate = 256;

/// Whether the node gives its first input's elements in the same order.
bool keeps_elements(const Node& node) {
  const OpDef* op = node.op;
  return op == &patterns::reshape || op == &patterns::expand_dims || op == &patterns::squeeze ||
         op == &patterns::identity;
}

/// The product of two matrices, of which the one at `unit_input` is a unit vector. Returns an empty handle unless the
/// product sums along that vector.
Tensor select_from_product(const NodeReplay& product, int unit_input, const Tensor& position) {
  const Tensor& vector = product.inputs[unit_input];
  const Tensor& matrix = product.inputs[1 - unit_input];
  if (vector.rank() != 2 || matrix.rank() != 2) return {};

  // The summed axis is the second of the left operand and the first of the right one, unless that is transposed.
  const auto summed_axis = [&](int input) { return product.node.attrs[input].get<bool>() ? input : 1 - input; };
  if (vector.shape().dim(1 - summed_axis(unit_input)) != 1) return {};
  const Tensor rows = summed_axis(1 - unit_input) == 0 ? matrix : transpose(matrix);
  return expand_dims(gather(rows, position), unit_input);
}

bool is_all_zeros(const Tensor& concrete) {
  return std::ranges::all_of(concrete.to_vector<double>(), [](double element) { return element == 0; });
}

/// Follows which values are zero, and which are small constants made from the unit vector alone.
class ZeroTracker {
 public:
  explicit ZeroTracker(const GraphFunction& map) : constants_{map.cut().feeds[0]} {
    Flags is_vector{true};
    is_vector.resize(map.num_inputs(), false);
    dependent_ = differentiable_from(map.graph(), map.cut(), is_vector);
  }

  Tensors run_node(const NodeReplay& replay) {
    const Node& node = replay.node;
    if (can_evaluate(replay)) return evaluate(replay);
    if (!is_plain(node)) return replay.run_op();

    const TensorSpec& spec = node.outputs[0].spec;
    if (gives_zeros(replay)) {
      zeros_.insert({replay.index, 0});
      return {zeros(spec.shape, spec.dtype)};
    }
    if (node.op == &patterns::add || node.op == &patterns::subtract) {
      if (zeros_.contains(node.inputs[1])) return {broadcast_to(replay.inputs[0], spec.shape)};
      if (zeros_.contains(node.inputs[0])) {
        return {broadcast_to(node.op == &patterns::add ? replay.inputs[1] : -replay.inputs[1], spec.shape)};
      }
    }
    return replay.run_op();
  }

 private:
  /// Whether it computes one floating result of a known shape from its inputs alone.
  static bool is_plain(const Node& node) {
    if (node.has_effects || node.outputs.size() != 1 || behaviour(*node.op).evaluate != nullptr) return false;
    return is_floating(node.outputs[0].spec.dtype) && node.outputs[0].spec.shape.is_fully_defined();
  }

  bool gives_zeros(const NodeReplay& replay) const {
    const Node& node = replay.node;
    const auto is_zero = [&](Endpoint at) { return zeros_.contains(at); };
    if (node.op->has(Trait::shape_only) || std::ranges::none_of(node.inputs, is_zero)) return false;
    if (node.op != &patterns::select) {
      return std::ranges::all_of(node.inputs, [&](Endpoint at) { return is_zero(at) || !dependent_.contains(at); });
    }

    // A rule may select another constant than zero, such as NaN where a derivative does not exist.
    const auto selects_zero = [&](int input) {
      const Tensor& value = replay.inputs[input];
      return is_zero(node.inputs[input]) || (!value.is_symbolic() && value.size() == 1 && is_all_zeros(value));
    };
    return selects_zero(1) && selects_zero(2);
  }

  bool can_evaluate(const NodeReplay& replay) const {
    const Node& node = replay.node;
    const auto is_small = [](const NodeOutput& output) {
      return output.spec.shape.is_fully_defined() && output.spec.shape.num_elements() <= kMostElementsToEvaluate;
    };
    if (node.has_effects || behaviour(*node.op).evaluate != nullptr || !std::ranges::all_of(node.outputs, is_small)) {
      return false;
    }

    // Any other floating tensor may be watched by a tape, which must see its uses.
    bool has_constant = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Tensor& input = replay.inputs[i];
      if (constants_.contains(node.inputs[i])) {
        has_constant = true;
      } else if (input.is_symbolic() || is_differentiable(input.dtype())) {
        return false;
      }
    }
    return has_constant;
  }

  Tensors evaluate(const NodeReplay& replay) {
    const IsolatedScope isolated;
    Tensors outputs = replay.run_op();
    for (int i = 0; i < std::ssize(outputs); ++i) {
      constants_.insert({replay.index, i});
      if (dependent_.contains({replay.index, i}) && is_all_zeros(outputs[i])) zeros_.insert({replay.index, i});
    }
    return outputs;
  }

  std::set<Endpoint> dependent_;  // On the unit vector.
  std::set<Endpoint> constants_;
  std::set<Endpoint> zeros_;
};

}  // namespace

Tensors replay_with_selections(const TraceResult& map, const Tensor& unit_vector, const Tensor& position) {
  const GraphFunction& function = *map.function;
  std::set<Endpoint> unit_vectors{function.cut().feeds[0]};
  const auto run_node = [&](const NodeReplay& replay) {
    const Node& node = replay.node;
    if (keeps_elements(node) && unit_vectors.contains(node.inputs[0])) unit_vectors.insert({replay.index, 0});
    if (node.op != &patterns::matmul && node.op != &patterns::batch_matmul) return replay.run_op();

    for (const int input : {0, 1}) {
      if (!unit_vectors.contains(node.inputs[input])) continue;
      const Tensor selection = select_from_product(replay, input, position);
      if (selection.defined()) return Tensors{selection};
    }
    return replay.run_op();
  };
  return replay(function.graph(), function.cut(), joined({unit_vector}, map.captures), run_node);
}

Tensors replay_without_zeros(const TraceResult& map, const Tensor& unit_vector) {
  const GraphFunction& function = *map.function;
  ZeroTracker tracker(function);
  const auto run_node = [&](const NodeReplay& node) { return tracker.run_node(node); };
  return replay(function.graph(), function.cut(), joined({unit_vector}, map.captures), run_node);
}

}  // namespace tapeflow
