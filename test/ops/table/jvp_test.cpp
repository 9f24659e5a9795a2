// Forward mode for every row of the table of ops that has a gradient.
// To run the rows of one op: test_ops "[jvp]" -c MatMul
#include <algorithm>
#include <functional>
#include <set>
#include <string>

#include "tapeflow/arithmetic.hpp"
#include "tapeflow/autodiff/derivatives.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/graph/function.hpp"
#include "tapeflow/graph/graph.hpp"
#include "test/ops/table/rows.hpp"
#include "test/support/expect.hpp"

namespace {

using tf::Tensor;
using tf::Tensors;
using Code = std::function<Tensors(const Tensors&)>;

Tensors floats_of(Tensors tensors) {
  std::erase_if(tensors, [](const Tensor& x) { return !is_differentiable(x.dtype()); });
  return tensors;
}

/// The row's floating results as a function of its floating inputs.
Code function_of_floats(const Row& row) {
  return [&row](const Tensors& floats) {
    Tensors inputs = row.inputs;
    auto next = floats.begin();
    for (Tensor& input : inputs) {
      if (is_differentiable(input.dtype())) input = *next++;
    }
    return floats_of(row.run(inputs));
  };
}

bool has_tangents(const Row& row) {
  if (!tf::find_op(row.op).has_gradient()) return false;
  return !floats_of(row.inputs).empty() && !floats_of(row.run(row.inputs)).empty();
}

Tensors directions_at(const Tensors& point) {
  Tensors directions;
  for (const Tensor& x : point) directions.push_back(values(x.shape(), -1, 1, x.dtype()));
  return directions;
}

bool has_float32(const Tensors& tensors) {
  return std::any_of(tensors.begin(), tensors.end(), [](const Tensor& x) { return x.dtype() == tf::float32; });
}

void check_tangents(const Row& row) {
  const Code code = function_of_floats(row);
  const Tensors point = floats_of(row.inputs);
  const Tensors directions = directions_at(point);
  const auto results_at = [&](double offset) {
    Tensors moved;
    for (size_t i = 0; i < point.size(); ++i) moved.push_back(point[i] + directions[i] * offset);
    return code(moved);
  };

  const bool coarse = has_float32(point) || has_float32(code(point));
  const double step = coarse ? 4e-3 : 1e-6;
  const Tensors ahead = results_at(step);
  const Tensors behind = results_at(-step);
  const Tensors tangents = tf::jvp(code, point, directions).second;
  REQUIRE(tangents.size() == ahead.size());
  for (size_t i = 0; i < tangents.size(); ++i) {
    INFO("result " << i);
    expect_close(tangents[i], (ahead[i] - behind[i]) / (2 * step), coarse ? 1e-2 : 1e-6);
  }
}

/// The ops of the nodes whose values go into some symbolic tensors. A plan knows the shapes without running anything.
std::set<std::string> ops_behind(Tensors pending) {
  std::set<std::string> ops;
  std::set<std::string> visited;
  while (!pending.empty()) {
    const Tensor tensor = pending.back();
    pending.pop_back();
    if (!tensor.is_symbolic() || !visited.insert(tensor.op().name()).second) continue;
    const std::string op = tensor.op().type();
    ops.insert(op);
    if (op == "ZerosLike" || op == "OnesLike" || op == "Shape" || op == "Size") continue;
    // A plan reads only the last input of this op.
    const Tensors inputs = tensor.op().inputs();
    pending.insert(pending.end(), op == "MarkLostDerivative" ? inputs.end() - 1 : inputs.begin(), inputs.end());
  }
  return ops;
}

/// Whether the op's gradient needs the values of the upstream gradient on purpose.
bool inspects_upstream(const std::string& op) {
  static const std::set<std::string> exceptions = {
      // At repeated values the gradient exists only if the upstream has a symmetry. CoreMatrix's row calls Svd.
      "CoreMatrix", "SelfAdjointEigV2", "Svd",
      // They look for the NaN that marks a second derivative at a norm of zero.
      "Norm", "GlobalNorm", "GuardNormGradient",
      // It takes a finite difference along the upstream, with a step that is scaled to it.
      "MatrixCofactors",
      // They keep a NaN in the upstream away from the positions that the mask hides.
      "AttentionGrad", "AttentionGradV2",
      // The backward pass of a branch or a loop is one node, with the upstream among its inputs.
      "Call"};
  return exceptions.contains(op);
}

/// Whether the tangents of a traced `jvp` depend on its seeds. Those are made with FloorMod, which no rule uses.
bool tangents_need_seeds(const Code& code, const Tensors& point) {
  const Tensors directions = directions_at(point);
  std::set<std::string> ops;
  const Code tangents_at = [&](const Tensors& inputs) {
    Tensors tangents = tf::jvp(code, inputs, directions).second;
    ops = ops_behind(tangents);
    return tangents;
  };
  tf::function(tangents_at)(point);
  return ops.contains("FloorMod");
}

}  // namespace

TEST_CASE("jvp matches central differences", "[table][jvp]") {
  for_each_row([](const Row& row) {
    if (has_tangents(row)) check_tangents(row);
  });
}

// `jvp` differentiates a backward pass that starts from dummy seeds. If each rule is linear in its upstream gradient,
// the tangents do not depend on that pass, and a trace drops it.
TEST_CASE("a traced jvp does not depend on its seeds", "[table][jvp]") {
  for_each_row([](const Row& row) {
    if (!has_tangents(row) || inspects_upstream(row.op)) return;
    CHECK_FALSE(tangents_need_seeds(function_of_floats(row), floats_of(row.inputs)));
  });
}

TEST_CASE("the search for seeds finds those of a rule that inspects its upstream gradient", "[table][jvp]") {
  const Row norm = {"Norm", {values({3}), integer(0)}};
  CHECK(tangents_need_seeds(function_of_floats(norm), floats_of(norm.inputs)));
}
