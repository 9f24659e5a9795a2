// Rows for the ops of lib/ops/train/: clipping, replicas and updates. The update ops take variables, so their rows
// reach them through an optimizer.
#include "test/ops/table/rows.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/train/optimizers.hpp"

namespace {

/// One step of a new optimizer on a new variable, by a dense gradient or by values and indices.
template <class Optimizer, class Options>
Row step_row(const std::string& op, const Options& options, const tf::Tensors& gradient) {
  const auto take_step = [options, initial = values({3, 2})](const tf::Tensors& parts) {
    const auto [optimizer, variable] = [&] {
      const tf::ScopeGuard outside_any_trace = tf::init_scope();
      return std::pair(Optimizer(options), tf::Variable(initial));
    }();
    tf::Gradient step = parts[0];
    if (parts.size() == 2) step = tf::IndexedSlices{parts[0], parts[1], variable.shape()};
    optimizer.apply_gradients({step}, {variable});
    return tf::Tensors{variable.value()};
  };
  return {.op = op, .inputs = gradient, .call = take_step};
}

tf::Tensors assign_rows(const tf::Tensors& inputs) {
  const tf::Variable variable = [] {
    const tf::ScopeGuard outside_any_trace = tf::init_scope();
    return tf::Variable(tf::zeros({4, 2}, tf::float64));
  }();
  tf::train::assign_rows(variable, inputs[1], inputs[0]);
  return {variable.value()};
}

const RowFamily kClipping([] {
  return std::vector<Row>{
      {"GlobalNorm", {values({2, 3}), values({2})}},
      {"ClipToNorm", {values({2, 3}), tf::constant(3.0)}, {{"limit", 2.0}}},
      {"ClipToNorm", {values({3}), tf::constant(1.0)}, {{"limit", 2.0}}},
      {"GlobalNorm", {values({2, 3}), values({2})}, {{"batch_dims", 1}}},
      {"ClipToNorm", {values({2, 3}), tf::constant({3.0, 1.0})}, {{"limit", 2.0}}},
  };
});

const RowFamily kUpdates([] {
  using namespace tf::train;
  const tf::Tensors dense{values({3, 2})};
  const tf::Tensors sparse{values({3, 2}), ints({2, 0, 2})};
  std::vector<Row> rows{
      {"ReplicaSum", dense},
      {.op = "AssignRows", .inputs = sparse, .call = assign_rows},
      step_row<GradientDescent>("BeginStep", GradientDescentOptions{warm_up(4, 0.5)}, dense),
      step_row<GradientDescent>("CheckRowIndices", GradientDescentOptions{}, sparse),
      step_row<Adam>("AdvanceAdamPowers", AdamOptions{}, dense),
      step_row<AdamW>("UpdateAdam", AdamWOptions{}, dense),
  };
  for (const auto& [prefix, gradient] :
       {std::pair<std::string, tf::Tensors>{"Update", dense}, {"SparseUpdate", sparse}}) {
    rows.push_back(step_row<GradientDescent>(prefix + "GradientDescent", GradientDescentOptions{}, gradient));
    rows.push_back(step_row<Momentum>(prefix + "Momentum", MomentumOptions{}, gradient));
    rows.push_back(step_row<Adagrad>(prefix + "Adagrad", AdagradOptions{}, gradient));
    rows.push_back(step_row<RMSProp>(prefix + "RMSProp", RMSPropOptions{}, gradient));
    rows.push_back(step_row<RMSProp>(prefix + "CenteredRMSProp", RMSPropOptions{.centered = true}, gradient));
  }
  return rows;
});

}  // namespace
