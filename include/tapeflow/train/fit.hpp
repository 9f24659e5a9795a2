// Training, evaluating and applying a model, each in one call. The examples are tensors with a row for each example:
// the inputs, and last the labels. lib/train/ uses only the public API, so copy it to write a loop of your own.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tapeflow/io/name_map.hpp"
#include "tapeflow/nn/cross_entropy.hpp"
#include "tapeflow/nn/module.hpp"
#include "tapeflow/train/history.hpp"
#include "tapeflow/train/optimizer.hpp"

#pragma GCC visibility push(default)
namespace tapeflow::train {

/// A loss or a metric of a batch. It gives the batch's mean as a scalar, or values that are to be averaged.
using BatchFunction = std::function<Tensor(const Tensor& labels, const Tensor& outputs)>;

/// A metric for `fit` and `evaluate`, as in `{"error", tf::nn::mean_absolute_error}`.
struct BatchMetric {
  std::string name;        ///< Its name in the progress bar and the results.
  BatchFunction function;  ///< It is traced.
};

/// The metric "accuracy", for labels and outputs as `Accuracy::add` takes them. Labels equal to `ignore_label` do not
/// count.
BatchMetric accuracy(std::optional<int64_t> ignore_label = {});

/// The sparse softmax cross-entropy as a loss for `fit`. It leaves ignored labels out of the mean, too.
BatchFunction cross_entropy(const nn::CrossEntropyOptions& options = {});

/// Computes a model's outputs from a batch's inputs, for a model that takes more than one tensor.
using ForwardFunction = std::function<Tensor(const Tensors& inputs)>;

/// The options of `fit`.
struct FitOptions {
  int64_t epochs = 1;                     ///< The passes over the examples, with those before a resume.
  int64_t batch_size = 32;                ///< The examples in each step.
  Tensors validation = {};                ///< Examples that are evaluated after each epoch.
  std::vector<BatchMetric> metrics = {};  ///< What to record beside the loss.
  /// It stops after this many epochs without a lower validation loss. However it ends, the best weights are restored.
  std::optional<int64_t> patience = {};
  std::string checkpoint = {};       ///< A file to save after each epoch, and to resume from if it exists.
  bool shuffle = true;               ///< Whether each epoch has a random order of its own.
  bool drop_remainder = false;       ///< Whether to leave out a short last batch.
  bool progress = true;              ///< Whether to show a progress bar for each epoch.
  GradientTransform transform = {};  ///< Applied to the gradients before the updates, as for clipping.
  ForwardFunction forward = {};      ///< By default the model is applied to the only input.
  /// Called after each epoch, counted from 1, before the checkpoint is saved.
  std::function<void(int64_t epoch, const History& history)> on_epoch = {};
};

/// Trains the model's trainable variables with a traced step. The history has, for each epoch, "loss" and each metric,
/// and the same with "validation_" in front. If the loss or a gradient is not finite it throws, and leaves the model
/// and the optimizer as they were before that batch, apart from what `patience` restores.
History fit(const nn::Module& model, const Optimizer& optimizer, const BatchFunction& loss, const Tensors& examples,
            const FitOptions& options = {});

/// The options of `evaluate`.
struct EvaluateOptions {
  int64_t batch_size = 256;               ///< The examples that are computed at once.
  std::vector<BatchMetric> metrics = {};  ///< What to compute beside the loss.
  ForwardFunction forward = {};           ///< As for `fit`.
};

/// The means of "loss" and of each metric over the examples, with the model in evaluation mode.
io::NameMap<double> evaluate(const nn::Module& model, const BatchFunction& loss, const Tensors& examples,
                             const EvaluateOptions& options = {});

/// The options of `predict`.
struct PredictOptions {
  int64_t batch_size = 256;      ///< The examples that are computed at once.
  ForwardFunction forward = {};  ///< As for `fit`.
};

/// The outputs for all the inputs, with the model in evaluation mode.
Tensor predict(const nn::Module& model, const TensorList& inputs, const PredictOptions& options = {});

}  // namespace tapeflow::train
#pragma GCC visibility pop
