// Rows for the ops of variables, graphs and control flow, and the others that have effects.
#include "test/ops/table/rows.hpp"
#include "tapeflow/arithmetic.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/graph/control_flow.hpp"
#include "tapeflow/graph/session.hpp"
#include "tapeflow/math.hpp"
#include "tapeflow/reduction.hpp"

namespace {

using tf::Tensor;
using tf::Tensors;
using Assignment = Tensor (tf::Variable::*)(tf::Operand) const;

tf::Variable outside_any_trace(const Tensor& initial) {
  const auto eager = tf::init_scope();
  return tf::Variable(initial);
}

Row variable_row(const std::string& op, Assignment assignment) {
  return {op, {values({2, 3})}, {}, [=, initial = values({2, 3})](const Tensors& inputs) {
            return Tensors{(outside_any_trace(initial).*assignment)(inputs[0])};
          }};
}

/// For an op that exists only in a Graph: it runs in a Session of its own, whatever the mode.
Row graph_row(const std::string& op, const std::function<Tensor(const Tensor& fed)>& build) {
  return {op, {}, {}, [=, value = values({2, 3})](const Tensors&) {
            const tf::Graph graph;
            const auto building = graph.as_default();
            const Tensor fed = tf::placeholder(tf::float64, {-1, 3});
            return Tensors{tf::Session(graph).run(build(fed), {{fed, value}})};
          }};
}

Row reference_row(const std::string& op, Assignment assignment) {
  return graph_row(
      op, [=, initial = values({2, 3})](const Tensor& fed) { return (tf::RefVariable(initial).*assignment)(fed); });
}

Tensors branch(const Tensors& in) {
  return {tf::cond(
      tf::reduce_sum(in[0]) > 0, [&] { return in[0] * in[1]; }, [&] { return tf::sin(in[1]); })};
}

Tensors loop(const Tensors& in) {
  return tf::while_loop([](const Tensors& now) { return now[0] < 3; },
                        [&](const Tensors& now) {
                          return Tensors{now[0] + 1, tf::tanh(now[1] * in[1])};
                        },
                        {integer(0), in[0]});
}

const RowFamily kFamily([] {
  return std::vector<Row>{
      {"ReadVariableOp",
       {values({2})},
       {},
       [variable = tf::Variable(values({2}))](const Tensors& in) { return Tensors{in[0] * variable}; }},
      variable_row("AssignVariableOp", &tf::Variable::assign),
      variable_row("AssignAddVariableOp", &tf::Variable::assign_add),
      variable_row("AssignSubVariableOp", &tf::Variable::assign_sub),
      reference_row("Assign", &tf::Variable::assign),
      reference_row("AssignAdd", &tf::Variable::assign_add),
      reference_row("AssignSub", &tf::Variable::assign_sub),
      graph_row("Placeholder", [](const Tensor& fed) { return fed; }),
      {"NoOp", {}},
      {"NextRandomKey", {}},
      {"PrintLine", {values({2})}, {{"texts", std::vector<std::string>{"PrintLine's row prints ", ""}}}},
      {"Call", {values({3}, 0.5, 2), values({3})}, {}, branch},
      {"Call", {values({3}, -2, -0.5), values({3})}, {}, branch},
      {"Call", {values({3}), values({3})}, {}, loop},
  };
});

}  // namespace
