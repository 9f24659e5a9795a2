#include "lib/trace/pullback.hpp"

#include <unordered_set>
#include <utility>

#include "lib/ops/support/extents.hpp"
#include "lib/trace/call.hpp"
#include "tape/rule_call.hpp"
#include "tapeflow/autodiff/tape.hpp"

namespace tapeflow {
namespace {

/// An input of the forward function whose gradient is asked for.
struct Wanted {
  int input;
  bool as_rows;  // Whether the gradient may be sparse in some run. It is then given as rows and indices in every run.
};

/// The vector-Jacobian product of a forward function. The `seeded` outputs are those that have an upstream gradient.
///
/// Its inputs are the forward function's inputs, then the upstream gradient of each seeded output, then a bool for each
/// seeded output that says whether its gradient is connected, and last the forward Call's history.
/// Its results, for each wanted input in turn, are a bool that says whether the gradient is connected, the gradient's
/// values, and, if it is given as rows, their indices.
class Pullback final : public Routine {
 public:
  Pullback(CallablePointer forward, std::vector<Wanted> wanted, std::vector<int> seeded)
      : forward_(std::move(forward)),
        routine_(as_routine(forward_)),
        wanted_(std::move(wanted)),
        seeded_(std::move(seeded)) {}

  // The forward function's effects come from the log, but its gradient rules may have effects of their own.
  bool has_effects() const override { return true; }
  bool is_captured(size_t input) const override { return routine_ != nullptr && routine_->is_captured(input); }
  bool may_gather_rows(size_t input) const override { return routine_ != nullptr && routine_->may_gather_rows(input); }
  Tensors call(const Tensors& inputs) const override { return call_watched(inputs, {}); }

  Tensors call_watched(const Tensors& inputs, const std::vector<int>& watched) const override {
    const Tensor& history = inputs.back();
    const auto conditions = inputs.end() - 1 - std::ssize(seeded_);
    const auto upstream_gradients = conditions - std::ssize(seeded_);
    Tensors arguments(inputs.begin(), upstream_gradients);

    Tensors sources;
    for (const Wanted& wanted : wanted_) {
      Tensor& argument = arguments[wanted.input];
      // One tensor may be passed at two positions. Each gets a copy, so that each has its own gradient.
      if (impl(argument).role == Role::value && !is_captured(wanted.input)) argument = identity(argument);
      sources.push_back(argument);
    }

    GradientTape tape({.watch_accessed_variables = false});
    tape.watch(sources);
    const Tensors outputs = run_forward_again(arguments, log_of(history), watched);

    Tensors targets;
    Tensors seeds;
    for (int i = 0; i < std::ssize(seeded_); ++i) {
      if (!conditions[i].item<bool>()) continue;
      targets.push_back(outputs[seeded_[i]]);
      seeds.push_back(upstream_gradients[i]);
    }
    return as_results(tape.gradient(targets, sources, {seeds}), sources);
  }

 private:
  Tensors run_forward_again(const Tensors& arguments, const EffectLog& log, std::vector<int> watched) const {
    const EffectScope effects = EffectScope::repeating(log);
    for (const Wanted& wanted : wanted_) watched.push_back(wanted.input);
    return routine_ != nullptr ? routine_->call_watched(arguments, watched) : forward_->call(arguments);
  }

  Tensors as_results(const Gradients& gradients, const Tensors& sources) const {
    Tensors results;
    std::unordered_set<uint64_t> seen;
    for (size_t i = 0; i < sources.size(); ++i) {
      const Tensor& source = sources[i];
      // A variable that is passed at two positions has its whole gradient at the first.
      const bool is_first_position = seen.insert(impl(source).id).second;
      const Gradient gradient = is_first_position ? gradients[i] : Gradient();

      results.push_back(scalar(gradient.connected(), boolean));
      if (wanted_[i].as_rows) {
        const IndexedSlices rows = as_rows(gradient, {source.dtype(), source.shape()});
        results.push_back(rows.values);
        results.push_back(widen_indices(rows.indices));
      } else {
        results.push_back(gradient.connected() ? gradient.dense() : zeros(source.shape(), source.dtype()));
      }
    }
    return results;
  }

  CallablePointer forward_;
  const Routine* routine_;  // `forward_` as a Routine, or null if a user wrote it.
  std::vector<Wanted> wanted_;
  std::vector<int> seeded_;
};

/// The ids of the inputs of which the function may gather rows.
std::unordered_set<uint64_t> gathered_inputs(const Backward& b, const Routine* routine) {
  std::unordered_set<uint64_t> ids;
  if (routine == nullptr) return ids;
  for (int input = 0; input < b.num_inputs(); ++input) {
    if (routine->may_gather_rows(input)) ids.insert(impl(b.input(input)).id);
  }
  return ids;
}

// Some optimizers leave alone the rows that a sparse gradient lacks, so it must not become dense on its way through.
std::vector<Wanted> wanted_inputs(const Backward& b, const Routine* routine) {
  const std::unordered_set<uint64_t> gathered = gathered_inputs(b, routine);
  std::vector<Wanted> wanted;
  for (int input = 0; input < b.num_inputs(); ++input) {
    if (!b.needs(input)) continue;
    const Shape& shape = b.input_shape(input);
    const bool has_rows = shape.rank() > 0 && shape.is_fully_defined() && shape.num_elements() > 0;
    wanted.push_back({.input = input, .as_rows = has_rows && gathered.contains(impl(b.input(input)).id)});
  }
  return wanted;
}

std::vector<int> seeded_outputs(const Backward& b) {
  std::vector<int> seeded;
  for (int output = 0; output < b.num_outputs(); ++output) {
    if (b.has_upstream(output)) seeded.push_back(output);
  }
  return seeded;
}

Tensors pullback_inputs(const Backward& b, const std::vector<int>& seeded) {
  Tensors inputs;
  for (int input = 0; input < b.num_inputs(); ++input) inputs.push_back(b.input(input));
  Tensors conditions;
  for (const int output : seeded) {
    inputs.push_back(b.upstream(output));
    const Tensor condition = static_cast<const RuleCall&>(b).upstream_condition(output);
    conditions.push_back(condition.defined() ? condition : scalar(true, boolean));
  }
  inputs = joined(std::move(inputs), conditions);
  inputs.push_back(b.output(b.num_outputs() - 1));  // The history.
  return inputs;
}

std::vector<TensorSpec> pullback_result_specs(const Backward& b, const std::vector<Wanted>& wanted) {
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

/// A dense gradient if the indices are known to be all the rows in order, and otherwise a sparse one.
Gradient from_rows(const IndexedSlices& rows) {
  if (rows.indices.is_symbolic() || rows.indices.size() != rows.dense_shape[0]) return rows;
  const Values<int64_t> indices = rows.indices.values<int64_t>();
  for (size_t i = 0; i < indices.size(); ++i) {
    if (std::cmp_not_equal(indices[i], i)) return rows;
  }
  return rows.values;
}

}  // namespace

void gradients_of_call(Backward& b) {
  const auto function = b.attr<CallablePointer>("function");
  const std::vector<Wanted> wanted = wanted_inputs(b, as_routine(function));
  const std::vector<int> seeded = seeded_outputs(b);
  const Tensors inputs = pullback_inputs(b, seeded);
  const auto pullback = std::make_shared<Pullback>(function, wanted, seeded);
  const Tensors results = call_op(pullback, inputs, pullback_result_specs(b, wanted), "pullback");

  auto next = results.begin();
  for (const auto& [input, gives_rows] : wanted) {
    const Tensor& connected = *next++;
    const Tensor& values = *next++;
    if (gives_rows) {
      const Tensor& indices = *next++;
      b.set(input, connected_when(connected, from_rows({values, indices, b.input_shape(input)})));
    } else {
      b.set(input, connected_when(connected, values));
    }
  }
}

}  // namespace tapeflow
