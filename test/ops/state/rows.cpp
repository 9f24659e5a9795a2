// Rows for the ops of lib/ops/state/: variables, random draws, printing and numerical checks. Also those of the few ops
// that graphs and control flow define.
#include "test/ops/table/rows.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/assign_slice.hpp"
#include "tapeflow/autodiff/custom_gradient.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/extend/attach_gradient.hpp"
#include "tapeflow/extend/registry.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"
#include "tapeflow/transform/scan.hpp"

namespace {

using tf::Tensor;
using tf::Tensors;
using Assignment = Tensor (tf::Variable::*)(tf::Operand) const;

tf::Variable outside_any_trace(const Tensor& initial) {
  const auto eager = tf::init_scope();
  return tf::Variable(initial);
}

// Assigns its input to a new variable.
Row variable_row(const std::string& op, Assignment assignment) {
  const Tensor input = values({2, 3});
  const Tensor initial = values({2, 3});
  const auto assign = [=](const Tensors& in) { return Tensors{(outside_any_trace(initial).*assignment)(in[0])}; };
  return {.op = op, .inputs = {input}, .call = assign};
}

Row slice_row() {
  const auto assign = [initial = values({2, 4})](const Tensors& in) {
    return Tensors{tf::assign_slice(outside_any_trace(initial), in[0], in[1], /*axis=*/1)};
  };
  return {.op = "AssignSlice", .inputs = {values({2, 2}), integer(1)}, .call = assign};
}

// For an op that exists only in a Graph: it runs in a Session of its own, whatever the mode.
Row graph_row(const std::string& op, const std::function<Tensor(const Tensor& fed)>& build) {
  const auto run_in_session = [build, value = values({2, 3})](const Tensors&) {
    const tf::Graph graph;
    const auto building = graph.as_default();
    const Tensor fed = tf::placeholder(tf::float64, {-1, 3});
    return Tensors{tf::Session(graph).run(build(fed), {{fed, value}})};
  };
  return {.op = op, .inputs = {}, .call = run_in_session};
}

// Assigns to a new RefVariable.
Row reference_row(const std::string& op, Assignment assignment) {
  const Tensor initial = values({2, 3});
  return graph_row(op, [=](const Tensor& fed) { return (tf::RefVariable(initial).*assignment)(fed); });
}

Tensors branch(const Tensors& in) {
  return {tf::cond(
      tf::reduce_sum(in[0]) > 0, [&] { return in[0] * in[1]; }, [&] { return tf::sin(in[1]); })};
}

Tensors loop(const Tensors& in) {
  const auto goes_on = [](const Tensors& state) { return state[0] < 3; };
  const auto body = [&](const Tensors& state) { return Tensors{state[0] + 1, tf::tanh(state[1] * in[1])}; };
  return tf::while_loop(goes_on, body, {integer(0), in[0]});
}

Tensors running_product(const Tensors& in) {
  const auto body = [](const Tensor& product, const Tensor& x) { return std::pair(tf::sin(product * x), product); };
  const auto [last, products] = tf::scan(body, in[1], in[0]);
  return {last, products};
}

Tensors recomputed(const Tensors& in) {
  return {tf::recompute_grad([](const Tensor& a, const Tensor& b) { return tf::sin(a * b); })(in[0], in[1])};
}

Tensors attached_exponential(const Tensors& in) {
  const auto rule = [](const tf::GradientRequest& request) { return Tensors{request.upstream * request.result}; };
  return {tf::attach_gradient(tf::exp(in[0]), in, rule)};
}

const RowFamily kVariables([] {
  const auto read = [variable = tf::Variable(values({2}))](const Tensors& in) { return Tensors{in[0] * variable}; };
  return std::vector<Row>{
      {.op = "ReadVariableOp", .inputs = {values({2})}, .call = read},
      variable_row("AssignVariableOp", &tf::Variable::assign),
      variable_row("AssignAddVariableOp", &tf::Variable::assign_add),
      variable_row("AssignSubVariableOp", &tf::Variable::assign_sub),
      slice_row(),
      reference_row("Assign", &tf::Variable::assign),
      reference_row("AssignAdd", &tf::Variable::assign_add),
      reference_row("AssignSub", &tf::Variable::assign_sub),
  };
});

// Runs a draw on floating parameters that the table does not see, since finite differences do not apply to a draw.
Row with_fixed_parameters(const std::string& op, const Tensor& parameters, const Tensor& keys) {
  const auto call = [=](const Tensors& inputs) { return tf::execute_op(op, {parameters, inputs[0]}); };
  return {.op = op, .inputs = {keys}, .call = call};
}

// It refuses to be differentiated, so its row has integer inputs.
Tensors slopes_of_gamma_draws(const Tensors& inputs) {
  return tf::execute_op("RandomGammaGrad", {tf::cast(inputs[0], tf::float64), tf::cast(inputs[1], tf::float64)});
}

const RowFamily kDraws([] {
  const Tensor keys = tf::constant({{7, 3}, {7, 4}}, tf::int64);
  return std::vector<Row>{
      {"NextRandomKey", {}},
      {"ReserveRandomKeys", {tf::constant(5, tf::int64)}},
      {"DrawUniform", {ints({2, 3}), random_key()}},
      {"DrawNormal", {ints({5}), random_key()}, {{"truncated", true}, {"dtype", tf::float64}}},
      {"DrawIntegers", {ints({4}), random_key()}, {{"minval", -3}, {"maxval", 9}}},
      {"DrawPermutation", {ints({6}), random_key()}},
      {"DrawCategorical", {values({2, 3}), random_key()}, {{"num_samples", 4}}},
      {"DrawUniform", {ints({}), keys}, {{"dtype", tf::float64}}},
      {"DrawPermutation", {ints({5}), keys}, {{"dtype", tf::int64}}},
      {"DrawCategorical", {values({2, 3}), keys}, {{"num_samples", 4}, {"dtype", tf::int32}}},
      with_fixed_parameters("DrawGamma", values({2, 3}, 0.1, 3), keys),
      with_fixed_parameters("DrawPoisson", values({4}, 0, 30), random_key()),
      {.op = "RandomGammaGrad", .inputs = {ints({1, 2, 9}), ints({3, 1, 7})}, .call = slopes_of_gamma_draws},
      {"CheckGammaRate", {values({3}, 0.5, 2)}},
  };
});

const RowFamily kDiagnostics([] {
  return std::vector<Row>{
      {"PrintLine", {values({2})}, {{"texts", std::vector<std::string>{"PrintLine's row prints ", ""}}}},
      {"CheckNumerics", {values({3})}, {{"message", "x"}}},
      {"Ensure", {values({3}), tf::constant(true), values({1})}, {{"message", "{}"}}},
      {"CheckResults", {values({3}), values({2})}, {{"op", "Slice"}, {"num_inputs", 1}}},
  };
});

const RowFamily kGraphsAndControlFlow([] {
  const auto exponential = tf::custom_gradient([](const Tensors& x) {
    const Tensor y = tf::exp(x[0]);
    return std::pair(Tensors{y}, [y](const Tensors& dy) { return dy[0] * y; });
  });
  return std::vector<Row>{
      graph_row("Placeholder", [](const Tensor& fed) { return fed; }),
      {"NoOp", {}},
      {.op = "Call", .inputs = {values({3}), values({3})}, .call = recomputed},
      // The ops Branch and Loop cannot be run by name, so their rows stand here.
      {.op = "Call", .inputs = {values({3, 2}), values({2})}, .call = running_product},
      {.op = "Call", .inputs = {values({3}, 0.5, 2), values({3})}, .call = branch},
      {.op = "Call", .inputs = {values({3}, -2, -0.5), values({3})}, .call = branch},
      {.op = "Call", .inputs = {values({3}), values({3})}, .call = loop},
      {.op = "CustomGradient", .inputs = {values({3})}, .call = exponential},
      {.op = "AttachGradient", .inputs = {values({3})}, .call = attached_exponential},
  };
});

}  // namespace
