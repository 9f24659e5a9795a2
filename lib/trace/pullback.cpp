#include "lib/trace/pullback.hpp"

#include <unordered_set>

#include "lib/ops/support/extents.hpp"
#include "lib/trace/call.hpp"
#include "tape/rule_call.hpp"
#include "tapeflow/autodiff/tape.hpp"

namespace tapeflow {
namespace {

/// An input whose gradient is asked for.
struct Wanted {
  int input;
  bool as_rows;  // Whether it may be sparse in some run. It is then given as rows in every run.
};

/// Takes a function's inputs, the gradients of its `seeded` outputs, whether each of those is connected, and its
/// history. For each wanted input it gives whether the gradient is connected, its values, and the indices of rows.
class Pullback final : public Routine {
 public:
  Pullback(CallablePointer forward, std::vector<Wanted> wanted, std::vector<int> seeded)
      : forward_(std::move(forward)),
        routine_(dynamic_cast<const Routine*>(forward_.get())),
        wanted_(std::move(wanted)),
        seeded_(std::move(seeded)) {}

  // The function's effects are repeated from the log, but its gradient rules may have their own.
  bool has_effects() const override { return true; }
  bool holds(size_t input) const override { return routine_ != nullptr && routine_->holds(input); }
  bool may_gather_rows(size_t input) const override { return routine_ != nullptr && routine_->may_gather_rows(input); }
  Tensors call(const Tensors& inputs) const override { return call_watched(inputs, {}); }

  Tensors call_watched(const Tensors& inputs, const std::vector<int>& watched) const override {
    const auto first_condition = inputs.end() - 1 - std::ssize(seeded_);
    const auto first_seed = first_condition - std::ssize(seeded_);
    Tensors arguments(inputs.begin(), first_seed);
    Tensors sources;
    for (const Wanted& wanted : wanted_) {
      Tensor& argument = arguments[wanted.input];
      // The same tensor may come in twice, and each use has its own gradient.
      if (impl(argument).role == Role::value && !holds(wanted.input)) argument = identity(argument);
      sources.push_back(argument);
    }
    GradientTape tape({.watch_accessed_variables = false});
    tape.watch(sources);
    const Tensors outputs = run_again(arguments, log_of(inputs.back()), watched);
    Tensors targets;
    Tensors seeds;
    for (int i = 0; i < std::ssize(seeded_); ++i) {
      if (!first_condition[i].item<bool>()) continue;
      targets.push_back(outputs[seeded_[i]]);
      seeds.push_back(first_seed[i]);
    }
    return as_results(tape.gradient(targets, sources, {seeds}), sources);
  }

 private:
  Tensors run_again(const Tensors& arguments, const EffectLog& log, std::vector<int> watched) const {
    const EffectScope effects = EffectScope::repeating(log);
    for (const Wanted& wanted : wanted_) watched.push_back(wanted.input);
    return routine_ != nullptr ? routine_->call_watched(arguments, watched) : forward_->call(arguments);
  }

  Tensors as_results(const Gradients& gradients, const Tensors& sources) const {
    Tensors results;
    std::unordered_set<uint64_t> seen;  // A variable that comes in twice has all its gradient at the first place.
    for (size_t i = 0; i < sources.size(); ++i) {
      const Tensor& source = sources[i];
      const Gradient gradient = seen.insert(impl(source).id).second ? gradients[i] : Gradient();
      results.push_back(scalar(gradient.connected(), boolean));
      if (wanted_[i].as_rows) {
        const IndexedSlices rows = as_rows(gradient, {source.dtype(), source.shape()});
        results.insert(results.end(), {rows.values, widen_indices(rows.indices)});
      } else {
        results.push_back(gradient.connected() ? gradient.dense() : zeros(source.shape(), source.dtype()));
      }
    }
    return results;
  }

  CallablePointer forward_;
  const Routine* routine_;  // The same, unless it is a user's.
  std::vector<Wanted> wanted_;
  std::vector<int> seeded_;
};

// Some optimizers leave alone the rows that a sparse gradient lacks, so it must not become dense on the way.
std::vector<Wanted> wanted_inputs(const Backward& b, const Routine* routine) {
  std::unordered_set<uint64_t> gathered;
  for (int input = 0; routine != nullptr && input < b.num_inputs(); ++input) {
    if (routine->may_gather_rows(input)) gathered.insert(impl(b.input(input)).id);
  }
  std::vector<Wanted> wanted;
  for (int input = 0; input < b.num_inputs(); ++input) {
    if (!b.needs(input)) continue;
    const Shape& shape = b.input_shape(input);
    const bool has_rows = shape.rank() > 0 && shape.is_fully_defined() && shape.num_elements() > 0;
    wanted.push_back({input, has_rows && gathered.contains(impl(b.input(input)).id)});
  }
  return wanted;
}

std::vector<TensorSpec> result_specs(const Backward& b, const std::vector<Wanted>& wanted) {
  std::vector<TensorSpec> specs;
  for (const auto& [input, gives_rows] : wanted) {
    TensorSpec values{b.input_dtype(input), b.input_shape(input)};
    if (gives_rows) values.shape.set(0, kUnknown);
    specs.push_back({boolean, {}});
    specs.push_back(values);
    if (gives_rows) specs.push_back({int64, {kUnknown}});
  }
  return specs;
}

/// Dense if it can be seen that these are all the rows, in order.
Gradient from_rows(const IndexedSlices& rows) {
  if (rows.indices.is_symbolic() || rows.indices.size() != rows.dense_shape[0]) return rows;
  const Values<int64_t> indices = rows.indices.values<int64_t>();
  for (size_t i = 0; i < indices.size(); ++i) {
    if (std::cmp_not_equal(indices[i], i)) return rows;
  }
  return rows.values;
}

}  // namespace

void call_gradients(Backward& b) {
  const auto function = b.attr<CallablePointer>("function");
  const std::vector<Wanted> wanted = wanted_inputs(b, dynamic_cast<const Routine*>(function.get()));
  Tensors inputs;
  for (int input = 0; input < b.num_inputs(); ++input) inputs.push_back(b.input(input));
  std::vector<int> seeded;
  Tensors conditions;
  for (int output = 0; output < b.num_outputs(); ++output) {
    if (!b.has_upstream(output)) continue;
    seeded.push_back(output);
    inputs.push_back(b.upstream(output));
    const Tensor condition = static_cast<const RuleCall&>(b).upstream_condition(output);
    conditions.push_back(condition.defined() ? condition : scalar(true, boolean));
  }
  inputs = joined(inputs, conditions);
  inputs.push_back(b.output(b.num_outputs() - 1));

  const auto pullback = std::make_shared<Pullback>(function, wanted, seeded);
  const Tensors results = call_op(pullback, inputs, result_specs(b, wanted), "pullback");
  auto next = results.begin();
  for (const auto& [input, gives_rows] : wanted) {
    const Tensor& connected = *next++;
    const Tensor& values = *next++;
    const Gradient gradient = gives_rows ? from_rows({values, *next++, b.input_shape(input)}) : values;
    b.set(input, connected_when(connected, gradient));
  }
}

}  // namespace tapeflow
