// `evaluate` and `predict`, and `accuracy` and `cross_entropy`, which can ignore a padding label.
#include "lib/report/checked_hits.hpp"
#include "lib/train/scorer.hpp"
#include "tapeflow/array.hpp"
#include "tapeflow/comparison.hpp"
#include "tapeflow/context.hpp"
#include "tapeflow/identity.hpp"
#include "tapeflow/nn/softmax.hpp"

namespace tapeflow::train {
namespace {

int64_t count_rows(const Tensors& inputs, int64_t batch_size) {
  if (batch_size < 1) throw Error("predict: batch_size must be at least 1");
  for (const Tensor& input : inputs) {
    if (input.rank() == 0 || input.shape()[0] != inputs[0].shape()[0]) {
      throw Error("predict: each input needs a row for each example, but one has the shape " +
                  to_string(input.shape()));
    }
  }
  return inputs[0].shape()[0];
}

}  // namespace

BatchMetric accuracy(const AccuracyOptions& options) {
  const auto hits = [options](const Tensor& labels, const Tensor& outputs) {
    const Tensor is_hit = checked_hits(labels, outputs, options);
    return options.ignore_label ? boolean_mask(is_hit, cast(labels, int64) != *options.ignore_label) : is_hit;
  };
  return {"accuracy", hits};
}

BatchFunction cross_entropy(const nn::CrossEntropyOptions& options) {
  return [options](const Tensor& labels, const Tensor& logits) {
    const Tensor losses = nn::sparse_softmax_cross_entropy_with_logits(labels, logits, options);
    return options.ignore_label ? boolean_mask(losses, cast(labels, int64) != *options.ignore_label) : losses;
  };
}

io::NameMap<double> evaluate(const nn::Module& model, const BatchFunction& loss, const Tensors& examples,
                             const EvaluateOptions& options) {
  require_eager_mode("evaluate");
  const ScopeGuard unrecorded = stop_recording();
  const ForwardFunction forward = forward_of("evaluate", model, options.forward, std::ssize(examples) - 1);
  const Scorer scorer("evaluate", forward, loss, options.metrics);
  const data::Batches batches(examples, {.batch_size = options.batch_size, .shuffle = false});

  io::NameMap<double> results;
  for (const Metric& metric : scorer.evaluate(model, batches)) results[metric.name] = metric.value;
  return results;
}

Tensor predict(const nn::Module& model, const TensorList& inputs, const PredictOptions& options) {
  require_eager_mode("predict");
  const auto forward = function(forward_of("predict", model, options.forward, std::ssize(inputs)));
  const ScopeGuard evaluating = model.with_training(false);
  const int64_t rows = count_rows(inputs, options.batch_size);

  // Slices, unlike Batches, give every replica all the rows.
  Tensors outputs;
  for (int64_t first = 0; first < rows || outputs.empty(); first += options.batch_size) {
    Tensors batch;
    for (const Tensor& input : inputs) batch.push_back(input(Slice{first, first + options.batch_size}));
    outputs.push_back(forward(batch));
    if (outputs.back().rank() == 0 || outputs.back().shape()[0] != batch[0].shape()[0]) {
      throw Error("predict: the outputs " + to_string(outputs.back().shape()) + " lack a row for each of the inputs " +
                  to_string(batch[0].shape()));
    }
  }
  return concat(outputs, 0);
}

}  // namespace tapeflow::train
