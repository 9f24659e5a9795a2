#include "lib/train/scorer.hpp"

#include <set>

#include "tapeflow/comparison.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/reduction.hpp"

namespace tapeflow::train {

ForwardFunction forward_of(const std::string& caller, const nn::Module& model, const ForwardFunction& forward,
                           int64_t num_inputs) {
  if (num_inputs < 1) throw Error(caller + ": there are no inputs; the examples are the inputs, and last the labels");
  if (forward) return forward;
  if (num_inputs > 1) throw Error(caller + ": a model takes one input; for more, give the option .forward");
  return [&model](const Tensors& inputs) { return model(inputs[0]); };
}

void require_eager_mode(const std::string& caller) {
  if (!executing_eagerly()) throw Error(caller + ": call it outside any graph or trace; it traces its own steps");
}

Scorer::Scorer(const std::string& caller, ForwardFunction forward, BatchFunction loss, std::vector<BatchMetric> metrics)
    : forward_(std::move(forward)),
      metrics_(std::move(metrics)),
      traced_score_([this](const Tensors& batch) { score(batch); }) {
  metrics_.insert(metrics_.begin(), {"loss", std::move(loss)});
  std::set<std::string> names;
  for (const BatchMetric& metric : metrics_) {
    if (!metric.function) throw Error(caller + ": the function for \"" + metric.name + "\" is empty");
    if (metric.name.starts_with("validation_") || !names.insert(metric.name).second) {
      throw Error(caller + ": the name \"" + metric.name + "\" is taken; give the metric another");
    }
    means_.emplace_back();
  }
}

Tensor Scorer::score(const Tensors& batch) const {
  const Tensor& labels = batch.back();
  const Tensor outputs = forward_({batch.begin(), batch.end() - 1});
  const auto add = [&](size_t metric) {
    Tensor values = metrics_[metric].function(labels, outputs);
    means_[metric].add(values, values.rank() == 0 ? labels.shape()[0] : 1);  // A scalar stands for all the examples.
    return values;
  };

  Tensor losses = add(0);
  const ScopeGuard unrecorded = stop_recording();
  for (size_t metric = 1; metric < metrics_.size(); ++metric) add(metric);
  return losses;
}

Tensor Scorer::has_finite_loss() const { return reduce_all(is_finite(means_[0].state())); }

Metrics Scorer::results(const std::string& prefix) const {
  Metrics results;
  for (size_t i = 0; i < metrics_.size(); ++i) results.emplace_back(prefix + metrics_[i].name, means_[i].result());
  return results;
}

void Scorer::reset() const {
  for (const Mean& mean : means_) mean.reset();
}

Metrics Scorer::evaluate(const nn::Module& model, data::Batches batches, const std::string& prefix) const {
  const ScopeGuard evaluating = model.with_training(false);
  reset();
  for (const Tensors& batch : batches) traced_score_(batch);
  return results(prefix);
}

}  // namespace tapeflow::train
