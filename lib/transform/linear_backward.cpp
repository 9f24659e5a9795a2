#include "lib/transform/linear_backward.hpp"

#include <algorithm>
#include <set>
#include <string_view>

#include "lib/dispatch/tracer.hpp"
#include "lib/ops/support/patterns.hpp"
#include "lib/trace/custom_gradient/custom_gradient_op.hpp"
#include "tapeflow/error.hpp"

namespace tapeflow {
namespace {

// The linear ops, apart from those whose traits show it. The first kind is linear in its first input, and the second in
// its second. A product is linear in any one input, and a sum in all its floating inputs together.
constexpr std::string_view kLinearInFirst[] = {
    "Cumsum", "DivNoNan", "Ensure",    "GatherGrad", "MatrixBandPart", "MatrixDiag", "MatrixDiagPart",    "Mean",
    "Neg",    "RealDiv",  "ReverseV2", "Sum",        "Transpose",      "Unpack",     "UnsortedSegmentSum"};
constexpr std::string_view kLinearInSecond[] = {"MatrixLstsq", "MatrixSolve", "MatrixTriangularSolve", "ScatterNd",
                                                "SigmoidGrad", "TanhGrad",    "TridiagonalSolve"};
constexpr std::string_view kProducts[] = {"BatchMatMulV2", "Einsum", "MatMul", "Mul"};
constexpr std::string_view kSums[] = {"AddN", "AddV2", "ConcatV2", "Pack", "SelectV2", "Sub"};

constexpr int kFillValueInput = 1;

bool is_among(const OpDef& op, std::span<const std::string_view> names) {
  return std::ranges::find(names, op.name()) != names.end();
}

/// Follows the values that a traced backward function computes from its upstream gradients, which are its parameters.
class LinearValues {
 public:
  LinearValues(const TraceResult& backward, size_t num_parameters)
      : backward_(backward),
        graph_(backward.function->graph()),
        cut_(backward.function->cut()),
        num_parameters_(num_parameters) {
    linear_.insert(cut_.feeds.begin(), cut_.feeds.begin() + static_cast<int>(num_parameters));
  }

  bool include_all_results() {
    for (const int index : needed_nodes(graph_, cut_)) {
      const Node& node = graph_.node(index);
      if (node.op->has(Trait::shape_only) || num_linear_inputs(node) == 0) continue;
      if (!keeps_linearity(node)) return false;
      for (int output = 0; output < std::ssize(node.outputs); ++output) linear_.insert({index, output});
    }
    return add_no_constant(cut_.fetches);
  }

 private:
  int64_t num_linear_inputs(const Node& node) const {
    return std::ranges::count_if(node.inputs, [&](Endpoint at) { return linear_.contains(at); });
  }

  bool keeps_linearity(const Node& node) const {
    const OpDef& op = *node.op;
    if (node.hidden || op.has(Trait::no_derivative)) return false;
    if (is_among(op, kSums)) return add_no_constant(node.inputs);
    if (num_linear_inputs(node) > 1) return false;
    if (is_among(op, kProducts)) return true;
    if (is_among(op, kLinearInSecond)) return linear_.contains(node.inputs[1]);
    if (is_among(op, kLinearInFirst)) return linear_.contains(node.inputs[0]);

    // An op that moves elements may also pad with a constant, or cast to integers.
    const bool moves_elements = op.has(Trait::aliases_input) || op.has(Trait::selects);
    return moves_elements && add_no_constant(node.inputs) && is_floating(node.outputs[0].spec.dtype);
  }

  bool add_no_constant(const std::vector<Endpoint>& terms) const {
    return std::ranges::all_of(terms, [&](Endpoint at) {
      return linear_.contains(at) || !is_floating(graph_.output(at).spec.dtype) || is_zero(at);
    });
  }

  /// Recognises a literal 0, `zeros` and `zeros_like`.
  bool is_zero(Endpoint at) const {
    const Node& node = graph_.node(at.node);
    if (node.op->name() == "ZerosLike") return true;
    if (node.op == &patterns::fill) return is_zero(node.inputs[kFillValueInput]);

    const std::optional<int> position = position_of_feed(cut_.feeds, at);
    if (!position || graph_.output(at).role != Role::value) return false;
    const Tensor* value = known_value(backward_.captures[*position - num_parameters_]);
    return value != nullptr && value->rank() == 0 && value->item<double>() == 0;
  }

  const TraceResult& backward_;
  const GraphImpl& graph_;
  const GraphCut& cut_;
  size_t num_parameters_;
  std::set<Endpoint> linear_;
};

}  // namespace

bool has_linear_backward(const OpAttributes& call, const Tensors& inputs) {
  const CustomGradientInputs groups(call, static_cast<int>(inputs.size()));
  const Tensors results(inputs.begin() + groups.first_result, inputs.end());
  const Tensors captures(inputs.begin() + groups.first_capture(), inputs.begin() + groups.first_result);
  const auto backward = [&](const Tensors& upstream) {
    return call.attr<CallablePointer>("backward")->call(joined(joined(upstream, results), captures));
  };

  TraceResult traced;
  try {
    traced = trace_body(specs_of(results), backward);
  } catch (const Error&) {
    return false;  // One that was given in eager mode may read values.
  }
  return !traced.function->changes_state() && LinearValues(traced, results.size()).include_all_results();
}

}  // namespace tapeflow
